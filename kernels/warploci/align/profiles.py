"""What a sequence is aligned to: odds for each residue at each position, and weights for the gaps after it.

A sequence is a profile with the same gaps everywhere, of a short and a long kind as in ProbCons (Do et al.,
Genome Res 15:330, 2005).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.scoring import CODES, PADDING
from warploci.device.jit import kernel, subroutine

# The moves from a position to the next. The first four are of a short gap in the sequence.
STAY, OPEN, CLOSE, EXTEND, INSERT, INSERT_MORE, LONG, LONG_MORE = range(MOVES := 8)
_LEAST_FILLED = 0.3
_MATCH_WEIGHT = np.float32(0.9)
_PRIOR_ROWS, _PRIOR_GAPS = 1.0, 0.3  # how many rows the usual moves count for, after a residue and in a gap


class Model(NamedTuple):
    odds: NDArray[np.float32]  # [code, code]
    moves: NDArray[np.float32]


class Profiles(NamedTuple):
    """Profile k has the positions starts[k]:starts[k + 1]."""

    odds: NDArray[np.float32]  # [position, code]
    moves: NDArray[np.float32]  # [position, pass, move]: onward in the forward pass, and in the backward one
    columns: NDArray[np.int32]  # that the positions stand for
    starts: NDArray[np.int64]


def model_of(odds: NDArray, short: tuple[float, float], long: tuple[float, float]) -> Model:
    """Each kind of gap has a chance to open and a chance to go on."""
    moves = 1, short[0], 1 - short[1], short[1], short[0] * (1 - short[1]), short[1]
    return Model(odds.astype(np.float32), np.array([*moves, long[0] * (1 - long[1]), long[1]], np.float32))


def single_profiles(model: Model, codes: NDArray[np.uint8], starts: NDArray[np.int64]) -> Profiles:
    """Each sequence alone. Its columns are its residues' numbers."""
    columns = np.arange(len(codes)) - np.repeat(starts[:-1], np.diff(starts))
    moves = np.tile(model.moves, (len(codes), 2, 1))
    return Profiles(model.odds.take(codes, axis=0), moves, columns.astype(np.int32), starts)


@kernel(_nrt=False)
def _choose_columns(table: Any, passed: Any, weights: Any, is_kept: Any) -> None:
    for column, codes in enumerate(table):
        for row, own in enumerate(weights):
            filled = spanning = 0
            for other in range(len(codes)):
                filled += own[other] * (codes[other] != PADDING)
                spanning += own[other] * (
                    (passed[column + 1, other] > 0) & (passed[column, other] < passed[-1, other])
                )
            is_kept[row, column] = codes[row] != PADDING or filled >= _LEAST_FILLED * spanning


@subroutine
def _set_moves(table: Any, passed: Any, weights: Any, unit: int, here: int, there: int, moves: Any) -> None:
    """From the rows that have begun by one column and not ended before the next."""
    stay = insert = opened = closed = extended = 0
    for row in range(len(weights)):
        weight = weights[row] * (passed[here + 1, row] > 0) * (passed[there, row] < passed[-1, row])
        has, will_have = table[here, row] != PADDING, table[there, row] != PADDING
        has_more = passed[there, row] > passed[here + 1, row]
        stay += weight * (has & will_have & ~has_more)
        insert += weight * (has & will_have & has_more)
        opened += weight * (has & ~will_have)
        closed += weight * (~has & will_have)
        extended += weight * (~has & ~will_have)
    rows, gaps = _PRIOR_ROWS * unit, _PRIOR_GAPS * unit
    leaving, in_gap = stay + insert + opened + rows, closed + extended + gaps
    moves[STAY] = (stay + rows * moves[STAY]) / leaving
    moves[OPEN] = (opened + rows * moves[OPEN]) / leaving
    moves[INSERT] = (insert * (1 - moves[INSERT_MORE]) + rows * moves[INSERT]) / leaving
    moves[CLOSE] = (closed + gaps * moves[CLOSE]) / in_gap
    moves[EXTEND] = (extended + gaps * moves[EXTEND]) / in_gap


@kernel
def _fill(odds: Any, table: Any, passed: Any, weights: Any, unit: int, profiles: Any) -> None:
    counts = np.zeros(CODES, np.int64)
    for number, own in enumerate(weights):
        for position in range(profiles.starts[number], profiles.starts[number + 1]):
            column, mean, moves = (
                profiles.columns[position],
                profiles.odds[position],
                profiles.moves[position],
            )
            counts[:] = 0
            for row in range(len(own)):
                counts[table[column, row]] += own[row]
            total = counts[:PADDING].sum()
            for code in range(PADDING):
                if counts[code]:
                    share = np.float32(counts[code] / total)
                    for other in range(CODES):
                        mean[other] += share * odds[code, other]
            for other in range(CODES):  # a mean is flatter than what it stands for
                mean[other] *= _MATCH_WEIGHT * np.sqrt(mean[other])
            if position + 1 < profiles.starts[number + 1]:
                _set_moves(table, passed, own, unit, column, profiles.columns[position + 1], moves[0])
                back = profiles.moves[position + 1, 1]
                for move in range(MOVES):
                    back[move] = moves[0, CLOSE if move == OPEN else OPEN if move == CLOSE else move]


def neighbourhood_profiles(
    model: Model, table: NDArray[np.uint8], weights: NDArray, reaches: NDArray
) -> Profiles:
    """One for each row of an alignment, from all its rows by weights[that row], which are at most 1.

    `table` has the codes [column, row], with PADDING for gaps. A profile has the columns of its own row, and
    those that are filled by many of the rows that span them, up to reaches[its row] beyond either end.
    """
    unit = 1 << 16  # whole weights can be summed in any order, so in vectors
    whole, is_kept = np.ceil(weights * unit).astype(np.int32).clip(1), np.empty(table.shape[::-1], bool)
    passed = np.cumulative_sum(table != PADDING, axis=0, dtype=np.int32, include_initial=True)
    _choose_columns(table, passed, whole, is_kept)
    for kept, is_beyond in (is_kept[:, ::-1], passed[:0:-1].T == 0), (is_kept, (passed[:-1] == passed[-1]).T):
        kept &= np.cumsum(kept & is_beyond, axis=1) <= reaches[:, None]
    columns = np.nonzero(is_kept)[1].astype(np.int32)
    profiles = Profiles(
        np.zeros((len(columns), CODES), np.float32),
        np.tile(model.moves, (len(columns), 2, 1)),
        columns,
        np.cumulative_sum(is_kept.sum(axis=1), include_initial=True),
    )
    _fill(model.odds, table, passed, whole, unit, profiles)
    return profiles
