"""`sparse_kernels` for a head whose unknowns touch only a narrow tail, as in a trial of lines by sites.

The head is then one diagonal block, and each kernel is a matrix product that takes less than loading Numba.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.forms.elimination import Elimination

_MOST_PRODUCTS = 2e7


def suits(plan: Elimination) -> bool:
    is_diagonal = np.count_nonzero(plan.rows < plan.head) == len(plan.firsts) - 1
    return bool(is_diagonal and len(plan.rows) * plan.tail < _MOST_PRODUCTS)


def _links(plan: Elimination, values: NDArray) -> tuple[NDArray, NDArray, sparse.csr_array]:
    """The pivots; the slots of the entries between head and tail; and those entries."""
    slots = np.flatnonzero(plan.rows >= plan.head)
    entries = values[slots], plan.rows[slots] - plan.head, plan.starts - np.arange(plan.head + 1)
    return values[plan.starts[:-1]], slots, sparse.csr_array(entries, (plan.head, plan.tail))


def eliminate(plan: Elimination, values: NDArray) -> bool:
    pivots, slots, links = _links(plan, values)
    values[slots] /= np.repeat(pivots, np.diff(links.indptr))
    plan.tail_of(values)[:] -= _links(plan, values)[2].T @ links.toarray()
    return bool((pivots > 0).all())


def substitute(plan: Elimination, values: NDArray, vectors: NDArray, backward: bool) -> None:
    (pivots, _, links), (head, tail) = _links(plan, values), np.split(plan.order, [plan.head])
    if backward:
        vectors[head] = vectors[head] / pivots[:, None] - links @ vectors[tail]
    else:
        vectors[tail] -= links.T @ vectors[head]


def invert(plan: Elimination, values: NDArray, inverse: NDArray) -> None:
    pivots, slots, links = _links(plan, values)
    owners = np.repeat(np.arange(plan.head), np.diff(links.indptr))
    inverse[slots] = -(links @ plan.tail_of(inverse))[owners, links.indices]
    inverse[plan.starts[:-1]] = 1 / pivots - np.bincount(owners, inverse[slots] * links.data, plan.head)
