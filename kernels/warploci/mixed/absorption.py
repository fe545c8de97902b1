"""`sparse_kernels` for a head whose unknowns touch only a narrow tail, as in a trial of lines by sites.

The head is then one diagonal block, and each kernel is a matrix product that takes less than loading Numba.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.elimination import Elimination

_MOST_PRODUCTS = 2e7


def suits(plan: Elimination) -> bool:
    return bool((plan.rows >= plan.head).all() and len(plan.rows) * plan.tail < _MOST_PRODUCTS)


def _links(starts: NDArray, rows: NDArray, lower: NDArray, tail: int) -> sparse.csr_array:
    head = len(starts) - 1
    return sparse.csr_array((lower, rows - head, starts), (head, tail))


def eliminate(starts: NDArray, rows: NDArray, lower: NDArray, pivots: NDArray, tail: NDArray) -> None:
    links = _links(starts, rows, lower, len(tail)).toarray()
    lower /= np.repeat(pivots, np.diff(starts))
    tail -= _links(starts, rows, lower, len(tail)).T @ links


def substitute(starts: NDArray, rows: NDArray, lower: NDArray, vectors: NDArray, backward: bool) -> None:
    head, tail = np.split(vectors, [len(starts) - 1])
    if backward:
        head -= _links(starts, rows, lower, len(tail)) @ tail
    else:
        tail -= _links(starts, rows, lower, len(tail)).T @ head


def inverse_diagonal(
    starts: NDArray, rows: NDArray, lower: NDArray, pivots: NDArray, tail_inverse: NDArray
) -> NDArray:
    links = _links(starts, rows, lower, len(tail_inverse))
    return 1 / pivots + links.multiply(links @ tail_inverse).sum(axis=1)
