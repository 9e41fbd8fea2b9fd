"""Faults that the light record shows, in any step of a job. They need no profile."""
