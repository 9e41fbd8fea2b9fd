"""Jobs that died, or never formed."""
