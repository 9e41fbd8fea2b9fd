"""One module for each library or program that writes to a log."""
