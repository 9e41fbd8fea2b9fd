"""What all sources with a trace for each rank share. This folder is no source itself."""
