"""The public Python API. `timeline_analyzer` hands out its names."""
