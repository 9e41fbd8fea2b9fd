"""Horovod timelines: bytes to events, events to collectives, and collectives to the step table."""
