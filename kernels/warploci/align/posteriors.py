"""The probability that two residues are aligned, under a Pair-HMM with short and long gaps.

The transitions are those of ProbCons (Do et al., Genome Res 15:330, 2005), and an overhang at either end is
free. The model reads the same backward, so one recurrence serves both passes. Each lane has its own pair.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.scores import Subjects
from warploci.align.scoring import CODES, PADDING
from warploci.align.statistics import match_odds
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.exponents import binary_exponent, power_of_two
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import fma, vmax, vmin
from warploci.device.lookup import look_up
from warploci.device.masks import lane_bits, lowest_bit
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import load, splat, store

LANES = lanes_of(np.float32)
_SHORT_OPEN, _SHORT_EXTEND, _LONG_OPEN, _LONG_EXTEND = 0.012, 0.4, 0.0076, 0.9
_SHORT_WEIGHT, _LONG_WEIGHT = _SHORT_OPEN * (1 - _SHORT_EXTEND), _LONG_OPEN * (1 - _LONG_EXTEND)
# Above 1, as a matrix is made for closer relatives than many that are aligned, which it would part.
_MATCH_WEIGHT = 1.05
_LEAST_PROBABILITY = 0.02
_HEADROOM = 40.0  # a row's largest value is brought to 2 to this power, so that little underflows
PAIRING = np.dtype([("first", "u2"), ("second", "u2"), ("probability", "f4")])


class _Room(NamedTuple):
    codes: NDArray[np.int32]  # [column, lane]
    edges: NDArray[np.float32]  # [pass, column, lane]: 1 where the pass may begin
    state: NDArray[np.float32]  # [column, 3, lane]
    matches: NDArray[np.float32]  # [row, column, lane] of the forward pass
    exponents: NDArray[np.float32]  # [row, lane], and those of the total
    row: NDArray[np.float32]
    found: NDArray[np.void]  # [lane, entry]
    counts: NDArray[np.int64]


@cell
def posterior_cell(match: Any, short_down: Any, long_down: Any, short_right: Any, long_right: Any) -> Any:
    """What goes on to the diagonal neighbour, and the four kinds of gap that go on."""
    return (
        fma(short_down + short_right, _SHORT_WEIGHT, fma(long_down + long_right, _LONG_WEIGHT, match)),
        fma(short_down, _SHORT_EXTEND, match),
        fma(long_down, _LONG_EXTEND, match),
        fma(short_right, _SHORT_EXTEND, match),
        fma(long_right, _LONG_EXTEND, match),
    )


@cell
def _power(exponent: Any) -> Any:
    return power_of_two(vmin(vmax(exponent, -127.0), 127.0))


@subroutine
def _advance(
    odds: Any,
    code: int,
    room: Any,
    is_backward: int,
    is_first: bool,
    factor: Any,
    exponent: Any,
    matches: Any,
) -> Any:
    """A row, from the last times `factor`. `matches` gets it before (backward) or after the emissions."""
    columns, state, edges, unit = len(room.codes), room.state, room.edges[is_backward], _power(-exponent)
    diagonal = short_right = long_right = peak = splat(np.float32(0))
    for step in range(columns):
        column = columns - 1 - step if is_backward else step
        at = 3 * column * LANES
        arriving = fma(vmax(load(edges, column * LANES), np.float32(is_first)), unit, diagonal)
        match = arriving * look_up(odds, code * CODES, CODES, load(room.codes, column * LANES))
        diagonal = load(state, at) * factor
        onward, short_down, long_down, short_right, long_right = posterior_cell(
            match,
            load(state, at + LANES) * factor,
            load(state, at + 2 * LANES) * factor,
            short_right,
            long_right,
        )
        store(matches, column * LANES, arriving if is_backward else match)
        store(state, at, onward)
        store(state, at + LANES, short_down)
        store(state, at + 2 * LANES, long_down)
        peak = vmax(peak, onward)
    return vmax(peak, unit)


@subroutine
def _begin(room: Any) -> tuple[Any, Any]:
    for at in range(0, room.state.size, LANES):
        store(room.state, at, splat(np.float32(0)))
    return splat(np.float32(1)), splat(np.float32(-_HEADROOM))


@subroutine
def _forward(odds: Any, first: Any, room: Any) -> tuple[Any, Any]:
    """The total over all alignments, and its exponent."""
    factor, exponent = _begin(room)
    total = splat(np.float32(0))
    for row in range(len(first)):
        matches, total = room.matches[row], total * factor
        peak = _advance(odds, first[row], room, 0, row == 0, factor, exponent, matches)
        for at in range(0, matches.size, LANES):
            total = fma(
                load(matches, at), vmax(load(room.edges[1], at), np.float32(row == len(first) - 1)), total
            )
        store(room.exponents, row * LANES, exponent)
        shift = binary_exponent(vmax(peak, total)) - _HEADROOM
        factor, exponent = _power(-shift), exponent + shift
    return total * factor, exponent


@kernel(_nrt=False)
def _pair_up(odds: Any, first: Any, room: Any) -> None:
    mode = flush_denormals()
    total, total_exponent = _forward(odds, first, room)
    factor, exponent = _begin(room)
    spare, chances = room.row[len(room.codes)], room.row[: len(room.codes)]
    for row in range(len(first) - 1, -1, -1):
        peak = _advance(odds, first[row], room, 1, row == len(first) - 1, factor, exponent, chances)
        scale = _power(load(room.exponents, row * LANES) + exponent - total_exponent)
        inverse, matches = 1.0 / total, room.matches[row]
        for column in range(len(chances)):
            chance = load(matches, column * LANES) * inverse * (load(chances, column * LANES) * scale)
            lanes = lane_bits(chance > _LEAST_PROBABILITY)
            if lanes:
                store(spare, 0, vmin(chance, 1.0))
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - np.uint64(1))
                entry = room.found[lane, min(room.counts[lane], room.found.shape[1] - 1)]
                entry.first, entry.second, entry.probability = row, column, spare[lane]
                room.counts[lane] += 1
        shift = binary_exponent(peak) - _HEADROOM
        factor, exponent = _power(-shift), exponent + shift
    restore_denormals(mode)


@kernel(_nrt=False)
def _pair_with_all(
    odds: Any, first: Any, codes: Any, starts: Any, others: Any, room: Any, found: Any, stops: Any
) -> None:
    used = 0
    for group in range(0, len(others), LANES):
        members, columns = others[group : group + LANES], 0
        for other in members:
            columns = max(columns, starts[other + 1] - starts[other])
        flat = room.matches.reshape(room.matches.size)[: len(first) * columns * LANES]
        matches = flat.reshape((len(first), columns, LANES))
        own = _Room(
            room.codes[:columns],
            room.edges,
            room.state[:columns],
            matches,
            room.exponents,
            room.row,
            room.found,
            room.counts,
        )
        for lane in range(LANES):
            other = members[min(lane, len(members) - 1)]
            length, room.counts[lane] = (starts[other + 1] - starts[other]) * (lane < len(members)), 0
            for column in range(columns):
                room.codes[column, lane] = codes[starts[other] + column] if column < length else PADDING
                room.edges[0, column, lane], room.edges[1, column, lane] = column == 0, column == length - 1
        _pair_up(odds, first, own)
        for lane in range(len(members)):
            for entry in range(min(room.counts[lane], room.found.shape[1])):
                found[used], used = room.found[lane, entry], used + 1
            stops[group + lane] = used


class Pairer:
    """Each thread gets its working memory once, as clearing new pages would take as long as the work."""

    def __init__(self, sequences: Subjects) -> None:
        self._sequences, self._own = sequences, threading.local()
        self._odds = (match_odds(sequences.scoring) * _MATCH_WEIGHT).astype(np.float32)

    def pair(self, first: int, others: NDArray[np.intp]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        """The likely pairings of one sequence with each of the others, until this thread calls again.

        Those of others[k] are from the k-th to the next of the bounds that come with them.
        """
        sequences, own = self._sequences, self._own
        if not hasattr(own, "room"):
            longest = int(sequences.lengths.max())
            shapes = (2, longest), (longest, 3), (longest, longest), (longest,), (longest + 1,)
            arrays = (aligned_zeros((*shape, LANES), np.float32) for shape in shapes)
            # A residue's probabilities sum to at most 1.
            found = np.empty((LANES, round(longest / _LEAST_PROBABILITY)), PAIRING)
            own.room = _Room(np.empty((longest, LANES), np.int32), *arrays, found, np.empty(LANES, np.int64))  # type: ignore[call-arg]
            own.found = np.empty(0, PAIRING)
        if len(own.found) < (most := len(others) * own.room.found.shape[1]):
            own.found = np.empty(most, PAIRING)
        bounds = np.zeros(len(others) + 1, np.int64)
        _pair_with_all(
            self._odds,
            sequences[first],
            sequences.codes,
            sequences.starts,
            others,
            own.room,
            own.found,
            bounds[1:],
        )
        return own.found[: bounds[-1]], bounds
