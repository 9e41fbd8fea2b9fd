"""Faults that lengthen a step."""
