"""Which configurations a sweep has, and which of them may and should run."""
