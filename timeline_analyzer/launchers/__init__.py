"""Read and rewrite a launcher's arguments; one module per launcher."""
