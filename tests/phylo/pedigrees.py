"""Genotypes of full-sib families."""

import numpy as np


def sibships(families, children, markers, seed):
    """Sample IDs such as f3_c1, and dosages [marker, sample]."""
    generator = np.random.default_rng(seed)
    frequencies = generator.uniform(0.2, 0.8, (markers, 1, 1, 1, 1))
    parents = generator.random((markers, families, 1, 2, 2)) < frequencies
    inherited = generator.integers(2, size=(markers, families, children, 2, 1))
    dosages = np.take_along_axis(parents, inherited, axis=-1).sum(axis=(-1, -2))
    names = [f"f{family}_c{child}" for family in range(families) for child in range(children)]
    return names, dosages.reshape(markers, -1).astype(np.float32)
