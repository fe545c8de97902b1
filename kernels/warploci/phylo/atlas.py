"""What a run has learnt of the trees: how each clade divides, and how long the branches are where it does.

A clade is known by the exclusive or of random keys of its taxa. Lengths are square roots here, as on that
scale the posterior of every short branch is about equally wide.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.ellipsoids import Ellipsoids, fit_ellipsoids
from warploci.phylo.state import Samples

KEY_BITS = 62
_FLATTENING = 0.7  # rare divisions are proposed more often than they were seen
_SHRINKING = 2.0  # in samples, toward the clade's own mean
_MOST_BRANCHES = 1 << 19

# One way for a clade to divide. `lesser` is the part with the smaller key, and `means` are of the branches to
# it and to the other part. `own_shift` is what this way adds to the mean of the clade's own branch.
DIVISION = np.dtype(
    [
        ("clade", "i8"),
        ("lesser", "i8"),
        ("chance", "f8"),
        ("own_shift", "f8"),
        ("means", "f8", 2),
        ("spreads", "f8", 2),
    ]
)


class Atlas(NamedTuple):
    """Each run's divisions, in order. Those whose clade's key is n after `shift` begin at starts[run, n]."""

    keys: NDArray
    divisions: NDArray
    starts: NDArray
    shift: int
    ellipsoids: Ellipsoids


def taxon_keys(taxa: int) -> NDArray:
    """Zero for the inner nodes that follow."""
    return np.pad(np.random.default_rng(0).integers(1 << KEY_BITS, size=taxa), (0, taxa - 2))


def clade_keys(nodes: NDArray, sizes: NDArray) -> NDArray:
    """Of each branch of sampled trees."""
    keys = taxon_keys((nodes.shape[-1] + 3) // 2)[nodes]
    through = np.bitwise_xor.accumulate(keys, axis=-1)
    return np.take_along_axis(through, np.arange(-1, nodes.shape[-1] - 1) + sizes, axis=-1) ^ through ^ keys


def _divisions(nodes: NDArray, sizes: NDArray, lengths: NDArray) -> NDArray:
    clades, roots = clade_keys(nodes, sizes).ravel(), np.sqrt(lengths.ravel(), dtype=float)
    numbers = np.unique(clades, return_inverse=True)[1]
    means = (np.bincount(numbers, roots) / np.bincount(numbers))[numbers]
    inner = np.flatnonzero(sizes.ravel() > 1)
    parts = np.stack([inner + 1, inner + 1 + sizes.ravel()[inner + 1]])
    parts = np.where(clades[parts[0]] < clades[parts[1]], parts, parts[::-1])
    pairs = numbers[inner] * len(numbers) + numbers[parts[0]]
    _, firsts, kinds, counts = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)

    def shift(branches: NDArray) -> NDArray:
        return np.bincount(kinds, (roots - means)[branches]) / (counts + _SHRINKING)

    found = np.zeros(len(firsts), DIVISION)
    found["clade"], found["lesser"], found["own_shift"] = (
        clades[inner[firsts]],
        clades[parts[0, firsts]],
        shift(inner),
    )
    weights, homes = counts**_FLATTENING, numbers[inner[firsts]]
    found["chance"] = weights / np.bincount(homes, weights)[homes]
    misses = np.zeros(len(roots))
    misses[inner] = -found["own_shift"][kinds]
    for side, branches in enumerate(parts):
        found["means"][:, side] = means[branches[firsts]] + shift(branches)
        misses[branches] += roots[branches] - found["means"][kinds, side]
    typical = np.mean(misses[parts] ** 2)
    for side, branches in enumerate(parts):
        squares = np.bincount(kinds, misses[branches] ** 2) + 2 * _SHRINKING * typical
        found["spreads"][:, side] = np.sqrt(squares / (counts + _SHRINKING))
    return found


def chart(sampled: Samples, group_sizes: NDArray) -> Atlas:
    """Each run learns from its own samples alone, so that the runs stay independent."""
    runs, samples, branches = sampled.nodes.shape
    chosen = slice(None, None, -(1 + samples * branches // _MOST_BRANCHES))
    by_run = [
        _divisions(*(array[run, chosen] for array in sampled.trees)) if samples else np.zeros(0, DIVISION)
        for run in range(runs)
    ]
    shift = KEY_BITS - max(map(len, by_run)).bit_length()
    bounds, firsts = np.arange((1 << KEY_BITS - shift) + 1) << shift, np.cumsum([0, *map(len, by_run)])
    starts = np.array([np.searchsorted(own["clade"], bounds) for own in by_run]) + firsts[:-1, None]
    ellipsoids = fit_ellipsoids(sampled.parameters, sampled.lengths, group_sizes)
    return Atlas(taxon_keys((branches + 3) // 2), np.concatenate(by_run), starts, shift, ellipsoids)
