"""Programs that run on the ranks. Each is one plain file that imports nothing of this package."""
