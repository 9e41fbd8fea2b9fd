"""Bytes to events, spans, collectives and steps, as columns."""
