"""What the times of all steps show: pauses, slowdowns, and when each fault began."""
