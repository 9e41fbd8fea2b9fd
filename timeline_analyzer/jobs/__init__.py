"""Start, watch, end and fetch from a job. Nothing here analyses."""
