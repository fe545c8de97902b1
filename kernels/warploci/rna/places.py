"""Sequences and their constraints as the fills and the traceback read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel
from warploci.rna.cells import NO_BASE, row_start
from warploci.rna.energies import BASES

MARGIN = 32  # around all sequences, for what cells and vectors read past them
# The rows of `places`. A pair needs its first base's OPENS to equal its second's CLOSES.
# ROOM is how many bases just before this one may be unpaired.
BASE, OPENS, CLOSES, ROOM = range(4)
_CODES = np.array(
    [max(BASES.find(chr(letter).upper().replace("T", "U")), 0) for letter in range(128)], np.int32
)
_OPENING, _CLOSING, _UNPAIRED, _FORWARD, _BACKWARD, _FREE = b"()x<>."


class Model(NamedTuple):
    tables: Any
    sizes: Any
    hairpins: Any
    allows_lonely: bool


class Coded(NamedTuple):
    """Sequence k has lengths[k] places from firsts[k], and the cells cells[k]:cells[k + 1] of each matrix."""

    places: NDArray[np.int32]
    firsts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    spans: NDArray[np.int64]
    cells: NDArray[np.int64]


def matrix_cells(lengths: Any, spans: Any) -> Any:
    return row_start(lengths + 1, spans)


@kernel(_nrt=False)
def _code(letters: Any, marks: Any, starts: Any, coded: Any, opened: Any) -> None:
    places = coded.places
    for number, first in enumerate(coded.firsts):
        depth = 0
        for offset in range(coded.lengths[number]):
            at, mark = first + offset, marks[starts[number] + offset] if len(marks) else _FREE
            places[BASE, at] = _CODES[letters[starts[number] + offset]]
            places[ROOM, at + 1] = places[ROOM, at] + 1 if mark in (_FREE, _UNPAIRED) else 0
            if mark in (_UNPAIRED, _BACKWARD, _CLOSING):
                places[OPENS, at] = -1
            if mark in (_UNPAIRED, _FORWARD, _OPENING):
                places[CLOSES, at] = -2
            if mark == _OPENING:
                opened[depth], depth = at, depth + 1
            elif mark == _CLOSING:
                depth -= 1
                places[OPENS, opened[depth]] = places[CLOSES, at] = at


def code_sequences(letters: NDArray, marks: NDArray, starts: NDArray, lengths: NDArray, span: int) -> Coded:
    """Sequence k is lengths[k] letters from starts[k]. `marks` has balanced constraints, or is empty."""
    bounds, spans = np.cumulative_sum(lengths + 1, include_initial=True) + MARGIN, np.minimum(lengths, span)
    places = np.zeros((4, bounds[-1] + MARGIN), np.int32)
    places[BASE] = NO_BASE
    coded = Coded(
        places,
        bounds[:-1],
        lengths,
        spans,
        np.cumulative_sum(matrix_cells(lengths, spans), include_initial=True),
    )
    _code(letters, marks, starts, coded, np.empty(lengths.max(), np.int64))
    return coded
