"""Folding RNA to its structure of least free energy."""
