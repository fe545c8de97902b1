# From a scan's hits to thresholds, loci, a joint model and pictures.
