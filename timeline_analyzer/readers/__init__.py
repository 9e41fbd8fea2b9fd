"""Users' files to a Recording. Each source has a folder."""
