"""Facts to findings; one module per detector."""
