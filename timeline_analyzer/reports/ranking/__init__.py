"""The report of several runs that are compared."""
