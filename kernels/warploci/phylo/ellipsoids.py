"""What a run has learnt of each partition's parameters: a normal law of their logs.

In place of the partition's share it has the share times the tree's length, on which its likelihood depends.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.parameters import ALPHA, GROUPS, MATRIX, SHARE

TINY = 1e-300  # so that a parameter that is fixed at 0 has a log
_MOST_SAMPLES = 1000
_WIDENING, _LEAST_VARIANCE = 0.05, 1e-6


class Ellipsoids(NamedTuple):
    """[run, partition]. The first `ranks` entries of whitening @ (logs - centres) are standard normal."""

    ranks: NDArray
    centres: NDArray
    whitening: NDArray
    colouring: NDArray  # its inverse, transposed


def _free_directions(sizes: NDArray, has_own_rate: bool, width: int) -> NDArray:
    """Orthonormal rows that span the changes of the logs. Shares matter only by their ratios."""
    rows, unit = [np.eye(width)[SHARE]] * has_own_rate, np.eye(width)
    for first, size in zip(GROUPS, sizes.tolist(), strict=True):
        if first == ALPHA and size:
            rows.append(unit[ALPHA])
        elif first not in (SHARE, MATRIX):
            rows += [
                (unit[first : first + n].sum(axis=0) - n * unit[first + n]) / np.sqrt(n * n + n)
                for n in range(1, size)
            ]
    return np.reshape(rows, (-1, width))


def fit_ellipsoids(parameters: NDArray, lengths: NDArray, group_sizes: NDArray) -> Ellipsoids:
    """From samples [run, sample, partition, parameter], and their branch lengths."""
    runs, samples, partitions, width = parameters.shape
    shape, chosen = (runs, partitions), slice(None, None, -(1 + samples // _MOST_SAMPLES))
    found = Ellipsoids(
        np.zeros(shape, np.int64), np.zeros((*shape, width)), *np.zeros((2, *shape, width, width))
    )
    totals = lengths[:, chosen].sum(axis=-1, dtype=float)
    for run, partition in np.ndindex(shape) if samples else ():
        sizes = group_sizes[partition]
        directions = _free_directions(sizes, bool(partitions == 1 or sizes[GROUPS.index(SHARE)]), width)
        logs, rank = np.log(parameters[run, chosen, partition].astype(float) + TINY), len(directions)
        logs[:, SHARE] += np.log(totals[run])
        deviations = (logs - logs.mean(axis=0)) @ directions.T
        covariance = deviations.T @ deviations / len(logs)
        lower = np.linalg.cholesky(covariance + np.diag(_WIDENING * covariance.diagonal() + _LEAST_VARIANCE))
        found.ranks[run, partition], found.centres[run, partition] = rank, logs.mean(axis=0)
        found.whitening[run, partition, :rank] = np.linalg.solve(lower, directions)
        found.colouring[run, partition, :rank] = lower.T @ directions
    return found
