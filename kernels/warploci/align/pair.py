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
# Places count from 0.
PATH = np.dtype(
    [
        (name, np.int64)
        for name in (
            "query_start",
            "query_stop",
            "subject_start",
            "subject_stop",
            "length",
            "same",
            "mismatched",
            "gaps",
        )
    ]
)


class Profile(NamedTuple):
    scores: NDArray[np.int32]  # [the subject's code, row], padded to whole vectors
    gap_open: int
    gap_extend: int


@subroutine
def _profile(query: Any, matrix: Any, gap_open: int, gap_extend: int) -> Profile:
    scores = np.empty((len(matrix), len(query) + -len(query) % _LANES), np.int32)
    for code in range(len(matrix)):
        for row in range(scores.shape[1]):
            scores[code, row] = matrix[query[row], code] if row < len(query) else -128
    return Profile(scores, gap_open, gap_extend)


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


@subroutine
def _best_cell(profile: Any, subject: Any, known: int) -> tuple[int, int, int]:
    """The best score, and the first row and column that have it, counted from 1. Quicker if it is `known`."""
    best, best_row, best_column = max(known - 1, 0), 0, 0
    rows = profile.scores.shape[1]
    columns = np.zeros((2, 2, rows + 1), np.int32)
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


@kernel
def _score_each(query: Any, costs: Any, codes: Any, firsts: Any, lengths: Any, scores: Any) -> None:
    profile = _profile(query, *costs)
    for number, first in enumerate(firsts):
        scores[number] = _best_cell(profile, codes[first : first + lengths[number]], np.intp(0))[0]


def score_each(
    query: NDArray, codes: NDArray, firsts: NDArray, lengths: NDArray, scoring: Scoring
) -> NDArray[np.int32]:
    """Subject k is lengths[k] codes from firsts[k]."""
    scores = np.empty(len(firsts), np.int32)
    _score_each(query, (scoring.matrix, scoring.gap_open, scoring.gap_extend), codes, firsts, lengths, scores)
    return scores


@subroutine
def _fill(profile: Any, subject: Any, rows: int, block: Any) -> None:
    for number in range(len(subject)):
        block[number + 1, _SCORE, 0] = block[number + 1, _GAP, 0] = 0
        _advance(profile, subject[number], rows, block[number], block[number + 1])


@subroutine
def _copy(column: Any, target: Any) -> None:
    for row in range(column.shape[1]):
        target[_SCORE, row], target[_GAP, row] = column[_SCORE, row], column[_GAP, row]


@subroutine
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


@subroutine
def _trace(profile: Any, subject: Any, known: int, kept_cells: int) -> tuple[int, int, Any]:
    """Where a best alignment starts, and its steps from the last to the first.

    Only a block's first column is kept, and the rest is filled in again.
    """
    score, row, stop = _best_cell(profile, subject, known)
    # No alignment with so high a score is longer.
    start = max(stop - row - (row * profile.scores.max() - score) // profile.gap_extend, 0)
    size = max(min(kept_cells // (row + _LANES), stop - start), int(math.sqrt(stop - start)), 1)
    blocks = (stop - start + size - 1) // size
    block, kept = (
        np.empty((size + 1, 2, row + _LANES), np.int32),
        np.zeros((blocks, 2, row + _LANES), np.int32),
    )
    steps, count, is_in_gap = np.empty(row + stop - start, np.uint8), 0, False
    for turn in range(2 * blocks - 1):  # forward to the last block, then back
        number = min(turn, 2 * blocks - 2 - turn)
        first = start + number * size
        _copy(kept[number], block[0])
        _fill(profile, subject[first : min(first + size, stop)], row, block)
        if turn < blocks - 1:
            _copy(block[size], kept[number + 1])
            continue
        left, row, is_in_gap, count = _walk_back(
            profile, subject[first:stop], block, row, is_in_gap, steps, count
        )
        stop = first + left
        if left:
            break
    return row, stop, steps[:count]


@kernel
def _align_each(
    queries: Any, costs: Any, codes: Any, spans: Any, known: Any, kept_cells: int, paths: Any, all_steps: Any
) -> None:
    used = 0
    for number, path in enumerate(paths):
        query, subject = (
            queries[spans[0, number] : spans[1, number]],
            codes[spans[2, number] : spans[3, number]],
        )
        row, column, steps = _trace(_profile(query, *costs), subject, np.intp(known[number]), kept_cells)
        path.query_start, path.subject_start, path.length, last = row, column, len(steps), MATCHED
        for back in range(len(steps) - 1, -1, -1):
            step = steps[back]
            if step == MATCHED:
                path.same += query[row] == subject[column]
                path.mismatched += query[row] != subject[column]
            path.gaps += step != MATCHED and step != last
            row, column, last = row + (step != DELETED), column + (step != INSERTED), step
            if len(all_steps):
                all_steps[used], used = step, used + 1
        path.query_stop, path.subject_stop = row, column


def best_paths(
    queries: NDArray, codes: NDArray, spans: NDArray, known: NDArray, scoring: Scoring, keeps_steps: bool
) -> tuple[NDArray[np.void], list[NDArray[np.uint8]]]:
    """A best local alignment of each pair, whose score above 0 is `known`, and its steps if they are kept.

    The rows of `spans` are the starts and stops in `queries`, and those in `codes`.
    """
    paths, costs = np.zeros(len(known), PATH), (scoring.matrix, scoring.gap_open, scoring.gap_extend)
    steps = np.empty((spans[1::2] - spans[::2]).sum() * keeps_steps, np.uint8)
    _align_each(queries, costs, codes, spans, known, _KEPT_CELLS, paths, steps)
    return paths, np.split(steps, np.cumsum(paths["length"]))[:-1] if keeps_steps else []
