"""The processes around a job: they start it, hand on its signals and output, and end it."""
