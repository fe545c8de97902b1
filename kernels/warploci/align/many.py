"""One query against many subjects, a subject in each lane (Rognes, BMC Bioinformatics 12:221, 2011).

A lane counts from its type's least value, where saturation stops it, so no step compares with zero.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.cells import UNFIT, local_cell
from warploci.align.scoring import CODES, PADDING, Scoring
from warploci.device.jit import cell, kernel
from warploci.device.lanes import vmax, where
from warploci.device.shuffles import pick_bytes
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import lane_count, load, load_as, splat, store

LANES = lanes_of(np.int8)
_COLUMNS = 4  # of a pass down the query, whose scores stay in registers
_HALF = CODES // 2


class Interleaved(NamedTuple):
    """Subjects in groups of LANES. Group g has the columns starts[g]:starts[g + 1] of `codes`."""

    subjects: NDArray[np.intp]
    codes: NDArray[np.int8]  # [column, lane]
    starts: NDArray[np.int64]


@kernel(_nrt=False)
def _interleave(codes: Any, firsts: Any, lengths: Any, groups: Any) -> None:
    for place, subject in enumerate(groups.subjects):
        target, own = groups.codes[groups.starts[place // LANES] :], codes[firsts[subject] :]
        for column in range(np.uintp(lengths[subject])):
            target[column, np.uintp(place % LANES)] = own[column]


def interleave(
    codes: NDArray[np.uint8], firsts: NDArray, lengths: NDArray, subjects: NDArray[np.intp]
) -> Interleaved:
    """Subject k is lengths[k] codes from firsts[k]. `subjects` has some of them, the longest first."""
    widths = -(-lengths[subjects[::LANES]] // _COLUMNS) * _COLUMNS
    starts = np.cumulative_sum(widths, dtype=np.int64, include_initial=True)
    groups = Interleaved(subjects, aligned_zeros((starts[-1], LANES), np.int8), starts)
    groups.codes[:] = PADDING
    _interleave(codes, firsts, lengths, groups)
    return groups


@cell
def _look_up_columns(tables: Any, codes: Any, column: int, profile: Any) -> None:
    for step in range(_COLUMNS):
        own = load(codes, (column + step) * LANES)
        is_low, high = own < np.int8(_HALF), own - np.int8(_HALF)
        for letter in range(len(tables)):
            low_half, high_half = load(tables, 2 * letter * LANES), load(tables, (2 * letter + 1) * LANES)
            scores = where(is_low, pick_bytes(low_half, own), pick_bytes(high_half, high))
            store(profile, (letter * _COLUMNS + step) * LANES, scores)


@kernel(_nrt=False)
def _sweep(query: Any, tables: Any, groups: Any, constants: Any, profile: Any, edge: Any, best: Any) -> None:
    """`edge` has, for each row, the score in the last column and that of a gap that goes on from it."""
    lanes, kind = lane_count(edge), edge.dtype.type
    empty, first_cost, next_cost = splat(constants[0]), splat(constants[1]), splat(constants[2])
    for place in range(0, len(groups.subjects), lanes):
        group, lane, top = place // LANES, place % LANES, empty
        for row in range(2 * len(query)):
            store(edge, row * lanes, empty)
        for column in range(groups.starts[group], groups.starts[group + 1], _COLUMNS):
            _look_up_columns(tables, groups.codes, column, profile)
            left = a = b = c = down_a = down_b = down_c = down_d = empty
            for row in range(len(query)):
                at, here = np.intp(query[row]) * _COLUMNS * LANES + lane, 2 * row * lanes
                to_a, to_b = left + load_as(profile, at, kind), a + load_as(profile, at + LANES, kind)
                to_c, to_d = (
                    b + load_as(profile, at + 2 * LANES, kind),
                    c + load_as(profile, at + 3 * LANES, kind),
                )
                left, gap = load(edge, here), load(edge, here + lanes)
                a, gap, down_a = local_cell(to_a, gap, down_a, first_cost, next_cost)
                b, gap, down_b = local_cell(to_b, gap, down_b, first_cost, next_cost)
                c, gap, down_c = local_cell(to_c, gap, down_c, first_cost, next_cost)
                d, gap, down_d = local_cell(to_d, gap, down_d, first_cost, next_cost)
                store(edge, here, d)
                store(edge, here + lanes, gap)
                top = vmax(top, vmax(vmax(a, b), vmax(c, d)))
        store(best, place, top)


def score_many(
    query: NDArray[np.uint8], groups: Interleaved, scoring: Scoring, dtype: type
) -> NDArray[np.int32]:
    """In lanes of np.int8 or np.int16. A score that does not fit them is UNFIT."""
    limits, letters = np.iinfo(dtype), int(query.max(initial=0)) + 1
    tables = np.tile(scoring.matrix[:letters].reshape(letters, 2, _HALF), LANES // _HALF)
    constants: NDArray = np.array(
        [limits.min, scoring.gap_open + scoring.gap_extend, scoring.gap_extend], dtype
    )
    profile, edge = (
        aligned_zeros(letters * _COLUMNS * LANES, np.int8),
        aligned_zeros(2 * len(query) * lanes_of(dtype), dtype),
    )
    best: NDArray = np.empty(len(groups.subjects) + LANES, dtype)
    _sweep(query, tables, groups, constants, profile, edge, best)
    return np.where(best == limits.max, UNFIT, best.astype(np.int32) - limits.min)[:-LANES]
