"""The order in which to eliminate sparse equations, and the fill that it causes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# This many equations are solved densely in less time than it takes to load the sparse kernels.
SMALL_SYSTEM = 800
# BLAS does about 25 operations in the time of one sparse update, whose count is the degree squared.
_SPARSE_DEGREE_SHARE = 1 / 5
# A round of ordering costs this many dense operations for each entry that is left.
_ROUND_COST = 200


@dataclass(frozen=True)
class Elimination:
    """The first `head` unknowns of `order` are eliminated one by one. The rest, the tail, are dense.

    Column j of the factor has entries in `rows[starts[j]:starts[j + 1]]`, ascending places in `order`.
    """

    order: NDArray[np.int64]
    starts: NDArray[np.int64]
    rows: NDArray[np.int64]

    @property
    def head(self) -> int:
        return len(self.starts) - 1

    @property
    def tail(self) -> int:
        return len(self.order) - self.head


def _unconnected(graph: sparse.csr_array, allowed: NDArray[np.bool_], ties: NDArray) -> NDArray[np.bool_]:
    """Unknowns of low degree, no two of which are neighbours."""
    degrees = np.diff(graph.indptr)
    most = min(2 * np.quantile(degrees[allowed], 0.25), _SPARSE_DEGREE_SHARE * len(degrees))
    priority = np.where(allowed & (degrees <= most), degrees + ties, np.inf)
    return (priority == np.minimum.reduceat(priority[graph.indices], graph.indptr[:-1])) & (priority < np.inf)


def plan_elimination(pattern: sparse.csr_array, in_tail: NDArray[np.bool_]) -> Elimination:
    """Minimum degree, many unknowns at a time, until dense algebra is faster for what is left.

    `pattern` is symmetric and boolean. The unknowns `in_tail` stay there. The tail keeps its order.
    """
    size = len(in_tail)
    graph = pattern + sparse.eye_array(size, dtype=bool, format="csr")
    left, ties = np.arange(size), np.random.default_rng(0).permutation(size) / max(size, 1)
    eliminated, neighbours, counts = [], [left[:0]], [np.zeros(1, np.int64)]
    while size > SMALL_SYSTEM and not in_tail[left].all():
        chosen = _unconnected(graph, ~in_tail[left], ties[left])
        if float(chosen.sum()) * len(left) ** 2 < _ROUND_COST * graph.nnz:
            break
        links = graph[chosen][:, ~chosen]
        graph = graph[~chosen][:, ~chosen] + links.T.tocsr() @ links
        eliminated.append(left[chosen])
        left = left[~chosen]
        neighbours.append(left[links.indices])
        counts.append(np.diff(links.indptr))
    order = np.concatenate([*eliminated, left])
    rows, starts = np.argsort(order)[np.concatenate(neighbours)], np.concatenate(counts).cumsum()
    factor = sparse.csr_array((np.ones(len(rows), bool), rows, starts), shape=(len(starts) - 1, size))
    return Elimination(order, starts, factor.sorted_indices().indices.astype(np.int64))
