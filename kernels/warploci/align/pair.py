"""One pair of sequences in 32-bit lanes that run down the query, and its alignment."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.cells import local_cell
from warploci.align.scoring import Scoring
from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import vmax
from warploci.device.shuffles import running_max
from warploci.device.simd import lanes_of
from warploci.device.vectors import any_lane, load, splat, store

_LANES = lanes_of(np.int32)
_RAMP = np.arange(_LANES, dtype=np.int32)
_SCORE, _GAP = range(2)  # of a column: by row from 1, the scores and those of a gap that goes on to the right
_KEPT_CELLS = 1 << 18  # so many are kept at once, or else the square root of the columns
MATCHED, INSERTED, DELETED = range(3)  # a residue of both, of the query alone, or of the subject alone


class Profile(NamedTuple):
    scores: NDArray[np.int32]  # [the subject's code, row], padded to whole vectors
    gap_open: int
    gap_extend: int


class Path(NamedTuple):
    """An alignment, from these places, counted from 0."""

    score: int
    query_start: int
    subject_start: int
    steps: NDArray[np.uint8]


def profile_of(query: NDArray[np.uint8], scoring: Scoring) -> Profile:
    scores = np.full((len(scoring.letters), len(query) + -len(query) % _LANES), -128, np.int32)
    scores[:, : len(query)] = scoring.matrix[query, : len(scoring.letters)].T
    return Profile(scores, scoring.gap_open, scoring.gap_extend)


@subroutine
def _advance(profile: Any, code: int, rows: int, last: Any, column: Any) -> Any:
    """Fill a column from the last, and return its lanes' best. A gap downward is a running maximum."""
    scores, width, opening, next_cost = (
        profile.scores[code],
        last.shape[1],
        np.int32(profile.gap_open),
        np.int32(profile.gap_extend),
    )
    zero = top = reach = splat(np.int32(0))
    ramp = load(_RAMP, 0) * next_cost
    for row in range(0, rows, _LANES):
        match, gap = vmax(load(last, row) + load(scores, row), zero), load(last, width + row + 1)
        reach = running_max(vmax(match, gap) + ramp, reach)
        score, gap, _ = local_cell(match, gap, reach - ramp - opening, splat(opening) + next_cost, next_cost)
        store(column, row + 1, score)
        store(column, width + row + 1, gap)
        top, ramp = vmax(top, score), ramp + np.int32(_LANES * next_cost)
    return top


@kernel(_nrt=False)
def _find_best(profile: Any, subject: Any, known: int, columns: Any) -> tuple[int, int, int]:
    """The best score, and the first row and column that have it, counted from 1."""
    best, best_row, best_column = max(known - 1, 0), 0, 0
    rows = profile.scores.shape[1]
    for number in range(1, len(subject) + 1):
        column = columns[number % 2]
        if any_lane(
            _advance(profile, subject[number - 1], rows, columns[1 - number % 2], column) > np.int32(best)
        ):
            best_column = number
            for row in range(rows + 1):
                best = max(best, column[_SCORE, row])
            best_row = 0
            while column[_SCORE, best_row] != best:
                best_row += 1
            if best == known:
                break
    return best, best_row, best_column


def best_cell(profile: Profile, subject: NDArray[np.uint8], known: int = 0) -> tuple[int, int, int]:
    """It ends sooner if the score is `known`."""
    return _find_best(profile, subject, known, np.zeros((2, 2, profile.scores.shape[1] + 1), np.int32))


@kernel(_nrt=False)
def _fill(profile: Any, subject: Any, rows: int, block: Any) -> None:
    for number in range(len(subject)):
        _advance(profile, subject[number], rows, block[number], block[number + 1])


@kernel(_nrt=False)
def _walk_back(
    profile: Any, subject: Any, block: Any, row: int, is_in_gap: bool, steps: Any, count: int
) -> Any:
    """From the block's last column to its first, or the alignment's start. Returns how things stand."""
    number, first_cost = len(subject), profile.gap_open + profile.gap_extend
    while number and (is_in_gap or block[number, _SCORE, row]):
        here, last = block[number, _SCORE], block[number - 1]
        if (
            not is_in_gap
            and here[row] == last[_SCORE, row - 1] + profile.scores[subject[number - 1], row - 1]
        ):
            steps[count], count, row, number = MATCHED, count + 1, row - 1, number - 1
        elif is_in_gap or here[row] == last[_GAP, row]:
            steps[count], count, number = DELETED, count + 1, number - 1
            is_in_gap = last[_GAP, row] != last[_SCORE, row] - first_cost
        else:
            needed = here[row] + profile.gap_open
            while True:
                steps[count], count, row, needed = INSERTED, count + 1, row - 1, needed + profile.gap_extend
                if here[row] == needed:
                    break
    return number, row, is_in_gap, count


def best_path(profile: Profile, subject: NDArray[np.uint8], known: int = 0) -> Path:
    """A best local alignment. Only a block's first column is kept, and the rest is filled in again."""
    score, row, stop = best_cell(profile, subject, known)
    # No alignment with so high a score is longer.
    start = max(stop - row - (row * int(profile.scores.max(initial=0)) - score) // profile.gap_extend, 0)
    width = row + _LANES
    size = max(min(_KEPT_CELLS // width, stop - start), math.isqrt(stop - start), 1)
    block, firsts = np.zeros((size + 1, 2, width), np.int32), range(start, stop, size)
    kept = np.zeros((len(firsts), 2, width), np.int32)
    for number, first in enumerate(firsts[:-1]):
        _fill(profile, subject[first : first + size], row, block)
        kept[number + 1] = block[0] = block[size]
    steps, count, is_in_gap = np.empty(row + stop - start, np.uint8), 0, False
    for first, column in zip(firsts[::-1], kept[::-1], strict=True):
        block[0] = column
        _fill(profile, subject[first:stop], row, block)
        left, row, is_in_gap, count = _walk_back(
            profile, subject[first:stop], block, row, is_in_gap, steps, count
        )
        stop = first + left
        if left:
            break
    return Path(score, row, stop, steps[:count][::-1])
