"""Looks at a running job's ranks when it stops moving."""
