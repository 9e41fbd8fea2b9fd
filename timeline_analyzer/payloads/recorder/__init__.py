"""The PyTorch recorder. The wrapper copies its two files to each host, and puts their folder on PYTHONPATH."""
