"""What folding costs."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.costs import Ceiling, Cost

CELLS = Ceiling("loops", 4.2e7, 2.5e9)
LONGEST_SPAN = 200_000  # so that energies fit 32 bits
_BRANCHING = Ceiling("multiloops", 3e10, 3e12)  # cells times their mean span
_RESULTS = Ceiling("reading and writing", 1.5e7, is_serial=True)
_BYTES_A_BASE = 452  # the recent rows, and the coded sequence


def host_bytes(lengths: NDArray | int, span: int) -> NDArray:
    """Two matrices, and what goes by base."""
    spans = np.minimum(lengths, span) + 1
    return np.asarray(8 * spans * (lengths + 1) - 4 * spans * (spans - 1) + _BYTES_A_BASE * lengths)


def of_folding(lengths: NDArray[np.int64], span: int) -> Cost:
    spans = np.minimum(lengths, span)
    cells, letters = spans * (lengths - spans / 2), float(lengths.sum())
    operations = {CELLS: cells.sum(), _BRANCHING: cells @ spans / 3, _RESULTS: letters + 60 * len(lengths)}
    largest = float(host_bytes(int(lengths.max(initial=0)), span))
    # Threads wait for each other where their sequences do not fit together.
    return Cost(
        operations,
        largest + 8 * letters + 700 * len(lengths),
        min(largest, 2e8),
        min(max(len(lengths), 1), 16),
    )
