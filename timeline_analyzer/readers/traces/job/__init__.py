"""All ranks' traces together, on one clock."""
