"""One rank's trace to its steps and collectives. Each file is read alone."""
