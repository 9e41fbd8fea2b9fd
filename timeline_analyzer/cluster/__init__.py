"""Which hosts are bad, over many runs and checks."""
