"""The steps that a trainer prints: their formats, their numbers and their times."""
