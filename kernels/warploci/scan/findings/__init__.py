"""From the hits of a scan to thresholds, loci and a joint model."""
