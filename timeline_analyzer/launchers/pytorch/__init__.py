"""The launchers of PyTorch jobs."""
