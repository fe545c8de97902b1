"""Weighted products of samples with samples in float64, by table look-up (the Method of Four Russians).

Four markers give a sample one of 256 patterns. For a strip of columns, what each pattern adds to a row is
worked out once, so that one vector addition does the work of four multiplications, missing calls included.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel
from warploci.device.lanes import where
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import lane_count, load, splat, store

_GROUPS = 8  # of four markers, whose tables stay in the first-level cache together
SET_MARKERS = 4 * _GROUPS
_ROWS = 8192  # whose sums stay in the second


@kernel(_nrt=False)
def _number(
    packed: NDArray, lanes: int, seen: NDArray, patterns: NDArray, starts: NDArray, places: NDArray
) -> None:
    """List the `patterns` in each group of a set, and each sample's `places` in the set's table."""
    last = len(packed) - 1
    for each in range(len(places)):
        found = 0
        for group in range(_GROUPS):
            first, starts[each, group] = each * SET_MARKERS + 4 * group, found
            a, b = packed[min(first, last)], packed[min(first + 1, last)]
            c, d = packed[min(first + 2, last)], packed[min(first + 3, last)]
            seen[:] = -1
            for sample in range(places.shape[1]):
                at, shift = sample >> 2, 2 * (sample & 3)
                low = (a[at] >> shift & 3) | (b[at] >> shift & 3) << 2
                pattern = low | (c[at] >> shift & 3) << 4 | (d[at] >> shift & 3) << 6
                if seen[pattern] < 0:
                    seen[pattern], patterns[each, found], found = found * lanes, pattern, found + 1
                places[each, sample, group] = seen[pattern]
        starts[each, _GROUPS] = found


@cell
def _decoded(words: NDArray, values: NDArray, marker: int, column: int, shift: Any) -> Any:
    codes = splat(words[min(marker, len(words) - 1), column >> 5]) >> shift & 3
    low = where(codes == 0, splat(values[marker, 0]), splat(values[marker, 1]))
    return where(codes < 2, low, where(codes == 2, splat(values[marker, 2]), splat(values[marker, 3])))


@kernel(_nrt=False)
def _add_strips(
    words: NDArray,
    values: NDArray,
    numbered: tuple[NDArray, NDArray, NDArray],
    columns: tuple[int, int],
    shifts: NDArray,
    room: tuple[NDArray, NDArray, NDArray],
    half: NDArray,
) -> None:
    (patterns, starts, places), (pairs, table, sums), lanes = numbered, room, lane_count(half)
    for column in range(columns[0], columns[1], lanes):
        shift = load(shifts, column % 32)
        for top in range(column, len(half), _ROWS):
            height = min(_ROWS, len(half) - top)
            sums[: height * lanes] = 0
            for each in range(len(places)):
                for group in range(_GROUPS):
                    for pair in range(2):
                        marker = each * SET_MARKERS + 4 * group + 2 * pair
                        first = _decoded(words, values, marker, column, shift)
                        second = _decoded(words, values, marker + 1, column, shift)
                        z0, z1 = first * values[marker, 0], first * values[marker, 1]
                        z2, z3 = first * values[marker, 2], first * values[marker, 3]
                        for code in range(4):
                            at, other = (16 * pair + 4 * code) * lanes, second * values[marker + 1, code]
                            store(pairs, at, z0 + other)
                            store(pairs, at + lanes, z1 + other)
                            store(pairs, at + 2 * lanes, z2 + other)
                            store(pairs, at + 3 * lanes, z3 + other)
                    for entry in range(starts[each, group], starts[each, group + 1]):
                        pattern = patterns[each, np.uintp(entry)]
                        both = load(pairs, (pattern & 15) * lanes) + load(
                            pairs, (16 + (pattern >> 4)) * lanes
                        )
                        store(table, entry * lanes, both)
                own = places[each, top:]
                for row in range(height):
                    total = load(sums, row * lanes)
                    for word in range(_GROUPS // 4):  # loads are the bound, so four places come in one
                        four = own[row, word]
                        a, b = load(table, np.uint16(four)), load(table, np.uint16(four >> 16))
                        c, d = load(table, np.uint16(four >> 32)), load(table, np.uint16(four >> 48))
                        total += (a + b) + (c + d)
                    store(sums, row * lanes, total)
            for row in range(top, top + height):
                for lane in range(min(lanes, row + 1 - column)):
                    share = 0.5 if column + lane == row else 1.0
                    half[row, column + lane] += share * sums[(row - top) * lanes + lane]


class PatternTables:
    """For packed calls in which code n of a marker stands for values[marker, n]. `number` all sets first."""

    def __init__(self, packed: NDArray[np.uint8], values: NDArray[np.float64], samples: int) -> None:
        self.sets = -(-len(packed) // SET_MARKERS)
        self._packed, self._values = packed, np.pad(values, ((0, -len(packed) % SET_MARKERS), (0, 0)))
        self._numbered = (
            np.empty((self.sets, 256 * _GROUPS), np.uint8),
            np.empty((self.sets, _GROUPS + 1), np.int32),
            np.empty((self.sets, samples, _GROUPS), np.uint16),
        )

    def number(self, sets: slice) -> None:
        parts, seen = (each[sets] for each in self._numbered), np.empty(256, np.int32)
        _number(self._packed[sets.start * SET_MARKERS :], lanes_of(float), seen, *parts)

    def add_columns(self, columns: slice, half: NDArray[np.float64]) -> None:
        """Add to a lower triangle whose diagonal is halved. The columns start at a multiple of eight."""
        room = tuple(aligned_zeros(size * lanes_of(float), float) for size in (32, 256 * _GROUPS, _ROWS))
        words, shifts = self._packed.view(np.uint64), np.arange(0, 64, 2, dtype=np.uint64)
        numbered = (*self._numbered[:2], self._numbered[2].view(np.uint64))
        _add_strips(words, self._values, numbered, (columns.start, columns.stop), shifts, room, half)
