"""What a timeline does not mark: steps, waits, the cycle, and when each rank was ready."""
