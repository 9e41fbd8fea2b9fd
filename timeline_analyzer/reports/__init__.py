"""Results as text, JSON, Markdown, CSV, HTML and pictures."""
