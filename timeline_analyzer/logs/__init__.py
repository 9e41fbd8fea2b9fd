"""A job's output to facts; one module per source."""
