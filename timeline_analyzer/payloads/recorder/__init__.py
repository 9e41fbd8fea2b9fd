"""The recorders for PyTorch and JAX, and the responder. The wrapper copies them to each host, with `sitecustomize.py`.

It runs inside every rank, and must never harm the job. So it makes no collective, never waits for a GPU, prints
nothing, and turns itself off after any error of its own. It needs Python 3.8 and the standard library.
"""
