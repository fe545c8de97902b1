"""Designs, which turn records into coefficient matrices for the engine."""
