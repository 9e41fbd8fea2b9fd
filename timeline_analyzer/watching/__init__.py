"""Follows a job while it runs. Nothing here holds more than the latest steps."""
