"""Centring dosages on the CPU, each marker while it is in cache."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def _centre(dosages: NDArray, centred: NDArray, moments: NDArray) -> None:
    for marker in range(len(dosages)):
        row, out, called, total, squares = dosages[marker], centred[marker], 0, 0.0, 0.0
        for sample in range(len(row)):
            known = row[sample] == row[sample]
            called, total = called + known, total + (np.float64(row[sample]) if known else 0.0)
        moments[0, marker], moments[1, marker] = called, total / max(called, 1)
        mean = moments[1, marker]
        for sample in range(len(row)):
            out[sample] = difference = row[sample] - mean if row[sample] == row[sample] else 0.0
            squares += difference * difference
        moments[2, marker] = squares


def centre(dosages: NDArray) -> tuple[NDArray[np.float64], ...]:
    """The dosages less their marker's mean, and 0 for NaN; each marker's calls, mean and sum of squares."""
    centred, moments = np.empty(dosages.shape), np.empty((3, len(dosages)))
    _centre(dosages, centred, moments)
    return centred, *moments
