"""Gradients that take a slower way than they could."""
