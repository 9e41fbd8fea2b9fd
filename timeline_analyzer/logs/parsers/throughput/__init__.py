"""The job's throughput: from a benchmark, from a training framework, or by the user's own pattern."""
