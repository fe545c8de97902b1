"""Scans of pairs of markers."""
