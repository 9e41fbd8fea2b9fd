"""Finished runs to a ranking."""
