"""`--redact`: hides a site's names in a report."""
