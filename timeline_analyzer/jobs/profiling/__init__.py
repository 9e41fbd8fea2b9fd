"""Profiles of a running job, beside the one that it was started with."""
