"""What is kept of a job, whatever its source: its steps and its collectives."""
