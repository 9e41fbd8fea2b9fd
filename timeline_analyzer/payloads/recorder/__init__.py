"""The PyTorch recorder. The wrapper copies it to each host, and puts its `sitecustomize.py` on PYTHONPATH.

It runs inside every rank, and must never harm the job. So it makes no collective, never waits for a GPU, prints
nothing, and turns itself off after any error of its own. It needs Python 3.8 and the standard library.
"""
