"""L D L' elimination of the sparse head of a symmetric system, whose tail is a dense block.

`starts` and `rows` are those of an `Elimination`. `lower` holds the entries that they list and `pivots` the
head's diagonal. Only the upper triangle of `tail` is used.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel


@cell
def _find(rows: NDArray, row: int, at: int, end: int) -> int:
    """Where `row` is in rows[at:end]. Elimination guarantees that it is there, and it is often first."""
    while rows[at] != row:
        middle = (at + end) // 2
        if rows[middle] <= row:
            at = middle
        else:
            at, end = at + 1, middle
    return at


@kernel
def eliminate(starts: NDArray, rows: NDArray, lower: NDArray, pivots: NDArray, tail: NDArray) -> None:
    """Overwrite the head with its factor, and the tail with its Schur complement."""
    head = len(pivots)
    for j in range(head):
        end = starts[j + 1]
        for a in range(starts[j], end):
            k, multiplier = rows[a], lower[a] / pivots[j]
            if k >= head:
                for b in range(a, end):
                    tail[k - head, np.uint64(rows[b] - head)] -= multiplier * lower[b]
            else:
                pivots[k] -= multiplier * lower[a]
                at = starts[k]
                for b in range(a + 1, end):
                    at = _find(rows, rows[b], at, starts[k + 1]) + 1
                    lower[at - 1] -= multiplier * lower[b]
            lower[a] = multiplier


@kernel
def substitute(starts: NDArray, rows: NDArray, lower: NDArray, vectors: NDArray, backward: bool) -> None:
    """Multiply `vectors` by the inverse of L, or of its transpose, in place."""
    head = len(starts) - 1
    for step in range(head):
        j = head - 1 - step if backward else step
        for a in range(starts[j], starts[j + 1]):
            target, source = (j, rows[a]) if backward else (rows[a], j)
            for column in range(vectors.shape[1]):
                vectors[target, column] -= lower[a] * vectors[source, column]


@kernel
def inverse_diagonal(
    starts: NDArray, rows: NDArray, lower: NDArray, pivots: NDArray, tail_inverse: NDArray
) -> NDArray:
    """The head's part, from the inverse's `entries` on the factor's pattern (Takahashi's recurrence)."""
    head = len(pivots)
    entries, diagonal = np.zeros(len(lower)), np.zeros(head)
    for j in range(head - 1, -1, -1):
        end = starts[j + 1]
        diagonal[j] = 1 / pivots[j]
        for a in range(starts[j], end):
            k, multiplier = rows[a], lower[a]
            if k >= head:
                total = tail_inverse[k - head, k - head] * multiplier
                for b in range(a + 1, end):
                    known = tail_inverse[k - head, np.uint64(rows[b] - head)]
                    total += known * lower[b]
                    entries[b] -= known * multiplier
            else:
                total, at = diagonal[k] * multiplier, starts[k]
                for b in range(a + 1, end):
                    at = _find(rows, rows[b], at, starts[k + 1]) + 1
                    total += entries[at - 1] * lower[b]
                    entries[b] -= entries[at - 1] * multiplier
            entries[a] -= total
            diagonal[j] -= multiplier * entries[a]
    return diagonal
