"""Markers' weights as sums of products of small integers, so that weighted sums run on tensor cores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BITS = 36  # of each weight: entries near zero are then right to six digits too
_LARGEST = 63  # twice this fits in int8
_PRODUCTS, _PLACES = np.unique(np.outer(np.arange(_LARGEST + 1), np.arange(_LARGEST + 1)), return_index=True)
_TOP = 2600  # above this the products lie too far apart to gain by


class Term(NamedTuple):
    """Adds place * left * right to the weights of `markers`. `left` is not negative."""

    markers: NDArray[np.intp]
    place: float
    left: NDArray[np.int8]
    right: NDArray[np.int8]


def integer_terms(weights: NDArray[np.float64]) -> list[Term]:
    """Terms that add up to the weights, about nine bits a term."""
    if (weights == 1).all():
        return [Term(np.arange(len(weights)), 1.0, *np.ones((2, len(weights)), np.int8))]
    terms, rest = [], weights.copy()
    while len(markers := np.flatnonzero(np.abs(rest) > weights * 2.0**-_BITS)):
        place = np.abs(rest[markers]).max() / _TOP
        nearest = np.searchsorted((_PRODUCTS[1:] + _PRODUCTS[:-1]) / 2, np.abs(rest[markers]) / place)
        markers, (left, right) = markers[nearest > 0], np.divmod(_PLACES[nearest[nearest > 0]], _LARGEST + 1)
        right = np.where(rest[markers] < 0, -right, right)
        terms.append(Term(markers, place, left.astype(np.int8), right.astype(np.int8)))
        rest[markers] -= place * (left * right)
    return terms
