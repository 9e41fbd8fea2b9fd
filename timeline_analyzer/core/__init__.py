"""The types, errors and units that every layer shares."""
