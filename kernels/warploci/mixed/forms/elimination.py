"""The order in which to eliminate sparse equations, and where their factor's entries are kept."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# This many equations are solved densely in less time than it takes to load the sparse kernels.
SMALL_SYSTEM = 800
# BLAS does about 25 operations in the time of one sparse update, whose count is the degree squared.
_SPARSE_DEGREE_SHARE = 1 / 5
# A round of ordering costs this many dense operations for each entry that is left.
_ROUND_COST = 200
_MOST_FILL = 40_000_000  # entries, beyond which ordering takes longer than iterating would


@dataclass(frozen=True)
class Elimination:
    """The `head` of `order` is eliminated a supernode at a time. The rest, the tail, is dense.

    Supernode s holds the places `firsts[s]` to `firsts[s + 1]` of `order`, whose columns of the factor have
    one pattern: the ascending places `rows[starts[s]:starts[s + 1]]`, its own first. One array holds the
    values: each supernode's columns from `offsets[s]` on, then the tail, then a slot for what is dropped.
    """

    order: NDArray[np.int64]
    firsts: NDArray[np.int64]
    starts: NDArray[np.int64]
    rows: NDArray[np.int64]

    @property
    def head(self) -> int:
        return int(self.firsts[-1])

    @property
    def tail(self) -> int:
        return len(self.order) - self.head

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        return np.append(0, np.cumsum(np.diff(self.firsts) * np.diff(self.starts)))

    @cached_property
    def nodes(self) -> NDArray[np.int64]:
        """The supernode of each place in the head."""
        return np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))

    @cached_property
    def places(self) -> NDArray[np.int64]:
        """Of each unknown in `order`."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places

    @cached_property
    def unknowns(self) -> NDArray[np.uint32]:
        """Those that `rows` stands for."""
        return self.order[self.rows].astype(np.uint32)

    @cached_property
    def _keys(self) -> NDArray[np.int64]:
        nodes = np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.starts))
        return np.append(nodes * len(self.order) + self.rows, len(self.order) ** 2)

    @property
    def size(self) -> int:
        """Of the array of values."""
        return int(self.offsets[-1]) + self.tail**2 + 1

    def tail_of(self, values: NDArray) -> NDArray:
        return values[self.offsets[-1] : -1].reshape(self.tail, self.tail)

    def slots(self, rows: NDArray, columns: NDArray) -> NDArray[np.int64]:
        """Where the values hold some entries, given by their unknowns. An entry shares with its mirror."""
        rows, columns = self.places[rows], self.places[columns]
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        slots = self.offsets[-1] + (low - self.head) * self.tail + high - self.head
        own = np.flatnonzero(low < self.head)
        low, node = low[own], self.nodes[low[own]]
        at = np.searchsorted(self._keys, keys := node * len(self.order) + high[own])
        column = self.offsets[node] + (low - self.firsts[node]) * (self.starts[node + 1] - self.starts[node])
        slots[own] = np.where(self._keys[at] == keys, column + at - self.starts[node], self.size - 1)
        return slots


def _plan(order: NDArray, sizes: NDArray, counts: NDArray, unknowns: NDArray) -> Elimination:
    """From each supernode's size and count of `unknowns`."""
    starts, rows = np.append(0, np.cumsum(counts)), np.argsort(order)[unknowns]
    factor = sparse.csr_array((np.ones(len(rows), bool), rows, starts), shape=(len(sizes), len(order)))
    factor.sort_indices()
    return Elimination(order, np.append(0, np.cumsum(sizes)), starts, factor.indices.astype(np.int64))


def _unconnected(
    graph: sparse.csr_array, allowed: NDArray[np.bool_], marks: NDArray
) -> tuple[NDArray, NDArray]:
    """Unknowns of low degree, no two of which are neighbours unless they have the same pattern.

    Those come together, and the second array numbers the patterns.
    """
    degrees = np.diff(graph.indptr).astype(np.int64)
    most = min(2 * np.quantile(degrees[allowed], 0.25), _SPARSE_DEGREE_SHARE * len(degrees))
    low = np.flatnonzero(allowed & (degrees <= most))
    own, priority = graph[low], np.full(len(degrees), len(degrees) ** 2 + len(degrees))
    # Sums of random 64-bit marks are equal just when the patterns are.
    patterns = np.unique(np.add.reduceat(marks[own.indices], own.indptr[:-1]), return_inverse=True)[1]
    priority[low] = degrees[low] * len(degrees) + patterns
    chosen = np.flatnonzero(priority[low] == np.minimum.reduceat(priority[own.indices], own.indptr[:-1]))
    chosen = chosen[np.argsort(patterns[chosen], kind="stable")]
    return low[chosen], patterns[chosen]


def plan_elimination(graph: sparse.csr_array, in_tail: NDArray[np.bool_]) -> Elimination:
    """Minimum degree, many supernodes at a time, until dense algebra is faster for what is left.

    `graph` is symmetric and boolean, with a full diagonal. The unknowns `in_tail` stay there. The tail keeps
    its order.
    """
    size, most = len(in_tail), graph.nnz + _MOST_FILL
    left, marks = np.arange(size), np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
    eliminated, sizes, counts, neighbours = ([left[:0]] for _ in range(4))
    while size > SMALL_SYSTEM and not in_tail[left].all():
        chosen, patterns = _unconnected(graph, ~in_tail[left], marks[left])
        leaders = np.flatnonzero(np.diff(patterns, prepend=-1))
        links = graph[chosen[leaders]]
        fill = min(float(np.square(np.diff(links.indptr), dtype=float).sum()) / 4, len(left) ** 2 - graph.nnz)
        if float(len(chosen)) * len(left) ** 2 < _ROUND_COST * graph.nnz or graph.nnz + fill > most:
            break
        eliminated.append(left[chosen])
        sizes.append(np.diff(leaders, append=len(chosen)))
        counts.append(np.diff(links.indptr))
        neighbours.append(left[links.indices])
        stays = np.ones(len(left), bool)
        stays[chosen] = False
        links, left = links[:, stays], left[stays]
        graph = graph[stays][:, stays] + links.T.tocsr() @ links
    return _plan(*map(np.concatenate, ([*eliminated, left], sizes, counts, neighbours)))


def plan_without_fill(graph: sparse.csr_array, head: NDArray[np.intp]) -> Elimination:
    """For an incomplete factor, which has the entries of `graph` and no others."""
    rest = np.ones(graph.shape[0], bool)
    rest[head] = False
    order, own = np.append(head, np.flatnonzero(rest)), graph[head]
    rows = np.argsort(order)[own.indices]
    later = rows >= np.repeat(np.arange(len(head)), np.diff(own.indptr))
    counts = np.add.reduceat(later, own.indptr[:-1], dtype=np.int64)
    return _plan(order, np.ones(len(head), np.int64), counts, own.indices[later])
