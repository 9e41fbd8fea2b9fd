"""Series of jobs: the sweep loop, the scaling ladder, resuming."""
