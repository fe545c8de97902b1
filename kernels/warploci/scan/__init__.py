"""Association scans: single markers, marker by environment, and pairs of markers."""
