"""Amino-acid models in PAML's format."""

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

_STATES, _PAIRS = 20, 190


def read_paml(path: StrPath) -> tuple[NDArray, NDArray]:
    """Exchangeabilities [20, 20] and frequencies, in the order ARNDCQEGHILKMFPSTWYV. Notes may follow."""
    with open_text(path) as file:
        words = file.read().split()[: _PAIRS + _STATES]
    remedy = "A PAML file starts with 190 exchangeabilities (the lower triangle) and 20 frequencies."
    try:
        values = np.array(words, float)
    except ValueError as error:
        raise InputError(path, str(error), remedy) from None
    rates, frequencies = values[:_PAIRS], values[_PAIRS:]
    if len(frequencies) < _STATES or not (np.isfinite(values).all() and rates.min() >= 0 and rates.any()):
        raise InputError(path, "has too few numbers, or a negative one", remedy)
    if frequencies.min() <= 0 or abs(frequencies.sum() - 1) > 0.02:
        raise InputError(path, "has frequencies that are not all above 0 or do not sum to 1", remedy)
    lower = np.zeros((_STATES, _STATES))
    lower[np.tril_indices(_STATES, -1)] = rates
    return lower + lower.T, frequencies / frequencies.sum()
