"""The probability that a residue stands at a position of a profile, under a Pair-HMM with two kinds of gap.

An overhang at either end is free. One recurrence serves the forward and the backward pass. The lanes share a
profile, and each has its own sequence.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.profiles import CLOSE, EXTEND, INSERT, INSERT_MORE, LONG, LONG_MORE, OPEN, STAY
from warploci.align.scoring import CODES, PADDING
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.exponents import binary_exponent, power_of_two
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import fma, vmax, vmin
from warploci.device.lookup import look_up
from warploci.device.masks import lane_bits, lowest_bit
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import load, splat, store

LANES = lanes_of(np.float32)
UNPLACED = -1
PAIRING = np.dtype([("position", "u2"), ("residue", "u2"), ("probability", "f4")])
# A residue's probabilities sum to at most 1, so it has no more than so many likely pairings.
MOST_PAIRINGS = 32
HEADROOM = 40  # a row's largest value is brought to 2 to this power, so that little underflows


class Pairs(NamedTuple):
    """Each pair's profile and sequence. Sequence k is codes[starts[k]:starts[k + 1]]."""

    profiles: NDArray[np.int64]
    sequences: NDArray[np.int64]
    codes: NDArray[np.uint8]
    starts: NDArray[np.int64]


class Room(NamedTuple):
    codes: NDArray[np.int32]  # [column, lane]
    edges: NDArray[np.float32]  # [pass, column, lane]: 1 where the pass may begin
    state: NDArray[np.float32]  # [column, 3, lane]
    exponents: NDArray[np.float32]  # [row, lane] of the forward pass
    chances: NDArray[np.float32]  # [cell, lane]: first the forward pass's matches
    cursors: NDArray[np.int64]  # [lane]


def make_room(rows: int, columns: int, cells: int) -> Room:
    edges, state, exponents, chances = (
        aligned_zeros((*shape, LANES), np.float32)
        for shape in ((2, columns), (columns, 3), (rows,), (cells,))
    )
    codes = aligned_zeros((columns, LANES), np.int32)
    return Room(codes, edges, state, exponents, chances, np.zeros(LANES, np.int64))


@cell
def posterior_cell(
    match: Any, short_down: Any, long_down: Any, short_right: Any, long_right: Any, moves: Any
) -> Any:
    """What goes on to the diagonal neighbour, and the four kinds of gap that go on."""
    gaps = fma(short_down, moves[CLOSE], (long_down + long_right) * moves[LONG])
    return (
        fma(match, moves[STAY], fma(short_right, moves[INSERT], gaps)),
        fma(short_down, moves[EXTEND], match * moves[OPEN]),
        fma(long_down, moves[LONG_MORE], match),
        fma(short_right, moves[INSERT_MORE], match),
        fma(long_right, moves[LONG_MORE], match),
    )


@cell
def bounded_power(exponent: Any) -> Any:
    return power_of_two(vmin(vmax(exponent, -127.0), 127.0))


@cell
def rescale(peak: Any, exponent: Any) -> Any:
    """The factor for the next row, and that row's exponent."""
    shift = binary_exponent(peak) - HEADROOM
    return bounded_power(-shift), exponent + shift


@cell
def chance_cell(forward: Any, inverse_total: Any, backward: Any, scale: Any) -> Any:
    return vmin(forward * inverse_total * (backward * scale), 1.0)


@cell
def is_likely(chance: Any) -> Any:
    return chance > 1 / MOST_PAIRINGS


@cell
def gain_cell(gain: Any, diagonal: Any, above: Any, left: Any) -> Any:
    """The most that matches up to a cell can gain. Gaps are free."""
    return vmax(left, vmax(above, diagonal + gain))


@subroutine
def trace_back(best: Any, names: Any, partners: Any) -> None:
    """Give each column of `best` the name of the row that it is matched with, or UNPLACED."""
    row, column = best.shape[0] - 1, best.shape[1] - 1
    for each in range(len(partners)):
        partners[each] = UNPLACED
    while row >= 0 and column >= 0 and best[row, column] > 0:
        if row and best[row - 1, column] == best[row, column]:
            row -= 1
        elif column and best[row, column - 1] == best[row, column]:
            column -= 1
        else:
            partners[column], row, column = names[row], row - 1, column - 1


@cell
def _advance(
    odds: Any, weights: Any, room: Any, chances: Any, is_backward: int, is_first: bool, scales: Any
) -> Any:
    """A row from the last, and its largest value, in which the columns beyond a lane's own have no part."""
    (factor, exponent, inverse_total, scale), state, edges = scales, room.state, room.edges[is_backward]
    moves = (splat(weights[0]), splat(weights[1]), splat(weights[2]), splat(weights[3]),
             splat(weights[4]), splat(weights[5]), splat(weights[6]), splat(weights[7]))  # fmt: skip
    diagonal = short_right = long_right = splat(np.float32(0))
    peak = unit = bounded_power(-exponent)
    for step in range(len(chances)):
        at = (len(chances) - 1 - step if is_backward else step) * LANES
        arriving = fma(vmax(load(edges, at), np.float32(is_first)), unit, diagonal)
        match = arriving * look_up(odds, 0, CODES, load(room.codes, at))
        diagonal = load(state, 3 * at) * factor
        short_down, long_down = load(state, 3 * at + LANES) * factor, load(state, 3 * at + 2 * LANES) * factor
        onward, short_down, long_down, short_right, long_right = posterior_cell(
            match, short_down, long_down, short_right, long_right, moves
        )
        store(
            chances,
            at,
            chance_cell(load(chances, at), inverse_total, arriving, scale) if is_backward else match,
        )
        store(state, 3 * at, onward)
        store(state, 3 * at + LANES, short_down)
        store(state, 3 * at + 2 * LANES, long_down)
        peak = vmax(peak, vmax(short_down, long_down))
    return peak


@subroutine
def _begin(room: Any, columns: int) -> tuple[Any, Any]:
    for at in range(0, 3 * columns * LANES, LANES):
        store(room.state, at, splat(np.float32(0)))
    return splat(np.float32(1)), splat(np.float32(-HEADROOM))


@subroutine
def _take(pairs: Any, members: Any, room: Any) -> tuple[int, int]:
    """Put each sequence in its lane. Returns the least and the greatest length."""
    starts, shortest, longest = pairs.starts, len(pairs.codes), 0
    for member in members:
        length = starts[member + 1] - starts[member]
        shortest, longest = min(shortest, length), max(longest, length)
    for lane in range(LANES):
        member = members[min(lane, len(members) - 1)]
        codes = pairs.codes[starts[member] : starts[member + 1]]
        for column in range(longest):
            room.codes[column, lane] = codes[column] if column < len(codes) else PADDING
            room.edges[0, column, lane], room.edges[1, column, lane] = column == 0, column == len(codes) - 1
    return shortest, longest


@subroutine
def _find_chances(profiles: Any, pairs: Any, first: int, stop: int, room: Any) -> tuple[int, int, int]:
    """Fill the room's chances for the pairs first:stop. Returns their shape [position, residue, lane]."""
    own = slice(profiles.starts[pairs.profiles[first]], profiles.starts[pairs.profiles[first] + 1])
    odds, moves, (shortest, columns) = (
        profiles.odds[own],
        profiles.moves[own],
        _take(pairs, pairs.sequences[first:stop], room),
    )
    chances, last = room.chances[: len(odds) * columns].reshape((len(odds), columns, LANES)), len(odds) - 1
    mode, (factor, exponent), total = flush_denormals(), _begin(room, columns), splat(np.float32(0))
    for row in range(last + 1):
        scales, total = (factor, exponent, factor, factor), total * factor
        peak = _advance(odds[row], moves[row, 0], room, chances[row], 0, row == 0, scales)
        for at in range(0 if row == last else (shortest - 1) * LANES, columns * LANES, LANES):
            total = fma(load(chances[row], at), vmax(load(room.edges[1], at), np.float32(row == last)), total)
        store(room.exponents, row * LANES, exponent)
        factor, exponent = rescale(vmax(peak, total), exponent)
    inverse_total, total_exponent = 1.0 / (total * factor), exponent
    factor, exponent = _begin(room, columns)
    for row in range(last, -1, -1):
        scale = bounded_power(load(room.exponents, row * LANES) + exponent - total_exponent)
        scales = factor, exponent, inverse_total, scale
        peak = _advance(odds[row], moves[row, 1], room, chances[row], 1, row == last, scales)
        factor, exponent = rescale(peak, exponent)
    restore_denormals(mode)
    return len(odds), columns, LANES


@kernel(_nrt=False)
def collect_pairings(profiles: Any, pairs: Any, groups: Any, room: Any, found: Any, counts: Any) -> int:
    """Write the likely pairings one pair after another, and return how many there are.

    Group g has the pairs groups[g]:groups[g + 1], of one profile. `found` has MOST_PAIRINGS a position.
    """
    used, cursors = 0, room.cursors
    for group in range(len(groups) - 1):
        first, size = groups[group], groups[group + 1] - groups[group]
        shape, wanted = _find_chances(profiles, pairs, first, first + size, room), np.uint64((1 << size) - 1)
        chances = room.chances[: shape[0] * shape[1]].reshape(shape)
        share = MOST_PAIRINGS * len(chances)
        staged = found[used : used + size * share].reshape((size, share))
        for lane in range(size):
            cursors[lane] = 0
        for position in range(len(chances)):
            row = chances[position]
            for residue in range(len(row)):
                lanes = lane_bits(is_likely(load(row, residue * LANES))) & wanted
                while lanes:
                    lane, lanes = lowest_bit(lanes), lanes & (lanes - np.uint64(1))
                    if cursors[lane] < share:
                        entry = staged[lane, cursors[lane]]
                        entry.position, entry.residue, entry.probability = (
                            position,
                            residue,
                            row[residue, lane],
                        )
                        cursors[lane] += 1
        for lane in range(size):
            for number in range(cursors[lane]):
                found[used + number] = staged[lane, number]
            counts[first + lane], used = cursors[lane], used + cursors[lane]
    return used


@kernel(_nrt=False)
def place_residues(profiles: Any, pairs: Any, groups: Any, room: Any, columns: Any) -> None:
    """Give each residue the column of a position, or UNPLACED, so that the probabilities' sum is largest."""
    for group in range(len(groups) - 1):
        first, stop, zero = groups[group], groups[group + 1], splat(np.float32(0))
        shape = _find_chances(profiles, pairs, first, stop, room)
        best = room.chances[: shape[0] * shape[1]].reshape(shape)
        for position in range(len(best)):
            row, before, left, diagonal = best[position], best[max(position - 1, 0)], zero, zero
            for at in range(0, row.size, LANES):
                above = load(before, at) if position else zero
                left, diagonal = gain_cell(load(row, at), diagonal, above, left), above
                store(row, at, left)
        names = profiles.columns[profiles.starts[pairs.profiles[first]] :]
        for lane, member in enumerate(pairs.sequences[first:stop]):
            own = columns[pairs.starts[member] : pairs.starts[member + 1]]
            trace_back(best[:, : len(own), lane], names, own)
