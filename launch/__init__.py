"""Launch scripts and ready sweep files, installed as package data."""
