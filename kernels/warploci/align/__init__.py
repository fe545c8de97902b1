"""Aligning sequences, and searching databases of them."""
