"""Faults of the hosts and of their software."""
