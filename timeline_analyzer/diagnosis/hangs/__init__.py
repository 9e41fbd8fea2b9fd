"""A job that has stopped moving: who waits for whom, and what the culprits do."""
