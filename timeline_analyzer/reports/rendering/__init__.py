"""A document, and its forms: text, Markdown, HTML and pictures."""
