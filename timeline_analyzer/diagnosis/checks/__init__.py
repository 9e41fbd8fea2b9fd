"""Judges what the probe measured on the hosts and their links."""
