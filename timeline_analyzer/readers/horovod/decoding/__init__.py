"""A timeline's bytes to events, and events to collectives."""
