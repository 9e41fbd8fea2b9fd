"""What the recording and the log could not show."""
