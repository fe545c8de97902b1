"""The Pair-HMM in float64 with rescaling, for the pairs that float32 cannot hold.

One pair fills the lanes: each takes a band of columns, one strip behind the lane on its left. Every tile of a
strip has its own power of two. One for a whole row would lose a long gap that only pays off further down.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import PackedGroups
from warploci.calling.pairhmm_model import BASE_CODES, ERROR_RATES
from warploci.calling.pairhmm_strip import (
    ROWS,
    load_rows,
    row_coefficients,
    store_rows,
    strip_column,
    strips_of,
)
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import vmax, where
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import load, reinterpret, splat, store

_LANES = lanes_of(np.float64)
# Neighbouring cells differ by about 1e10 at most, so a tile of this many columns fits the range of float64.
_TILE = 32
# A tile's inputs are scaled to about 2 ** _LEVEL. It leaves room for the 1e100 that `row_transitions` allows.
_LEVEL = 500
_BIAS, _MANTISSA_BITS = 1023, 52
_NO_SCALE = -(2**40)  # of zeros, which must never set a tile's scale
_BASE_BITS = np.array([1, 2, 4, 8, 15])[BASE_CODES]  # two letters agree if they share a bit
_COEFFICIENTS = 6
_HANDED = _LANES + 1  # stored from place 1 and loaded from place 0, a value moves over by one lane


class _Room(NamedTuple):
    """Working memory for one pair.

    Attributes
    ----------
    rows, read_bits
        [coefficient, row, strip] and [row, strip]: the last strip first, between blank ones.
    edge, column_bits
        [column, diagonal or insertion, lane] below the latest strip, and [column, lane].
    sums, scales, needs
        [tile, lane]: the sum of the edge's diagonals, its power of two, and the one that would level it.
    handed, handed_scales
        The diagonals and deletions that leave each band, and their power of two.
    """

    rows: NDArray[np.float64]
    edge: NDArray[np.float64]
    sums: NDArray[np.float64]
    handed: NDArray[np.float64]
    read_bits: NDArray[np.int64]
    column_bits: NDArray[np.int64]
    scales: NDArray[np.int64]
    needs: NDArray[np.int64]
    handed_scales: NDArray[np.int64]


def _empty_room(longest_read: int, longest_haplotype: int) -> _Room:
    rows, columns = ROWS * (strips_of(longest_read) + 2 * _LANES), longest_haplotype + _LANES
    tiles = columns // _TILE + _LANES
    float_sizes = _COEFFICIENTS * rows, 2 * columns, tiles, 2 * ROWS * _HANDED
    return _Room(
        *(aligned_zeros(size, np.float64) for size in float_sizes),
        *(aligned_zeros(size, np.int64) for size in (rows, columns, tiles, tiles, _HANDED)),
    )


@cell
def _needed_scale(size: Any, scale: Any) -> Any:
    """The scale at which values that sum to `size` at `scale` would be at the level."""
    exponent = (reinterpret(size, np.int64) >> _MANTISSA_BITS) - _BIAS
    return where(size > 0, scale + vmax(exponent - _LEVEL, -_BIAS), _NO_SCALE)


@cell
def _power_of_two(exponent: Any) -> Any:
    clipped = where(exponent > _BIAS, 0, vmax(exponent, -_BIAS))  # only zeros ask for more
    return reinterpret((clipped + _BIAS) << _MANTISSA_BITS, np.float64)


@cell
def _times(rows: Any, factor: Any) -> Any:
    return rows[0] * factor, rows[1] * factor, rows[2] * factor, rows[3] * factor


@cell
def _rates(read: Any, base: int) -> Any:
    return (
        ERROR_RATES[read[base, 1]],
        ERROR_RATES[read[base, 2]],
        ERROR_RATES[read[base, 3]],
        ERROR_RATES[read[base, 4]],
    )


@subroutine
def _set_rows(read: Any, span: int, room: Any) -> bool:
    """Returns whether all the qualities are valid."""
    last, total = len(read) - 1, 0.0
    for place in range(span):
        for row in range(ROWS):
            base = last - (place - _LANES + 1) * ROWS - (ROWS - 1 - row)
            here = min(max(base, 0), last)
            coefficients = row_coefficients(
                base != here, base == 0, base == last, _rates(read, here), _rates(read, min(here + 1, last))
            )
            for kind in range(_COEFFICIENTS):
                room.rows[(kind * ROWS + row) * span + place] = coefficients[kind]
            room.read_bits[row * span + place] = _BASE_BITS[read[here, 0]]
            total += coefficients[0]
    return not math.isnan(total)


@subroutine
def _set_columns(haplotype: Any, band: int, room: Any) -> None:
    """Deal the columns to the lanes, and set row 0. It is zero in the columns that pad the first lanes."""
    edge, column_bits = room.edge, room.column_bits
    for lane in range(_LANES):
        for n in range(band):
            column = len(haplotype) - (_LANES - lane) * band + n
            column_bits[n * _LANES + lane] = _BASE_BITS[haplotype[max(column, 0)]]
            edge[2 * n * _LANES + lane] = edge[(2 * n + 1) * _LANES + lane] = column >= -1
    for tile in range(((band - 1) // _TILE + 1) * _LANES):
        room.scales[tile], room.needs[tile] = 0, -_LEVEL
    room.handed[:] = 0


@subroutine
def _sweep(place: int, span: int, band: int, room: Any) -> None:
    """Move each lane's strip over its band. Each tile leaves its scale, and the sum of its last row."""
    rows, edge, sums, handed, read_bits, column_bits, scales, needs, handed_scales = room
    kind, bits = ROWS * span, load_rows(read_bits, place, span)
    match, mismatch = load_rows(rows, place, span), load_rows(rows, place + kind, span)
    transitions = (
        load_rows(rows, place + 2 * kind, span),
        load_rows(rows, place + 3 * kind, span),
        load_rows(rows, place + 4 * kind, span),
        load_rows(rows, place + 5 * kind, span),
    )
    t, d = load_rows(handed, 0, _HANDED), load_rows(handed, ROWS * _HANDED, _HANDED)
    scale = load(handed_scales, 0)
    for first in range(0, band, _TILE):
        tile = first // _TILE * _LANES
        size = (t[0] + t[1]) + (t[2] + t[3]) + ((d[0] + d[1]) + (d[2] + d[3]))
        old, scale = scale, vmax(_needed_scale(size, scale), load(needs, tile))
        from_left, from_above = _power_of_two(old - scale), _power_of_two(load(scales, tile) - scale)
        t, d, total, inserted = _times(t, from_left), _times(d, from_left), splat(0.0), splat(0.0)
        for n in range(first, min(first + _TILE, band)):
            letter, at = load(column_bits, n * _LANES), 2 * n * _LANES
            emissions = (
                where(bits[0] & letter != 0, match[0], mismatch[0]),
                where(bits[1] & letter != 0, match[1], mismatch[1]),
                where(bits[2] & letter != 0, match[2], mismatch[2]),
                where(bits[3] & letter != 0, match[3], mismatch[3]),
            )
            above, insertion = load(edge, at) * from_above, load(edge, at + _LANES) * from_above
            below, insertion, t, d = strip_column(emissions, transitions, above, insertion, t, d)
            store(edge, at, below)
            store(edge, at + _LANES, insertion)
            total, inserted = total + below, inserted + insertion
        store(sums, tile, total)
        store(scales, tile, scale)
        store(needs, tile, _needed_scale(total + inserted, scale))
    store_rows(handed, 1, _HANDED, t)
    store_rows(handed, ROWS * _HANDED + 1, _HANDED, d)
    store(handed_scales, 1, scale)


@kernel(_nrt=False)
def _redo(batch: Any, reads: Any, haplotypes: Any, room: Any, out: Any) -> int:
    mode, bad_read = flush_denormals(), -1
    for pair in range(len(out)):
        read = batch.reads[batch.read_starts[reads[pair]] : batch.read_starts[reads[pair] + 1]]
        starts = batch.haplotype_starts[haplotypes[pair] :]
        haplotype, span = batch.haplotypes[starts[0] : starts[1]], strips_of(len(read)) + 2 * (_LANES - 1)
        if (not pair or reads[pair] != reads[pair - 1]) and not _set_rows(read, span, room):
            bad_read = reads[pair]
            break
        band, log2_sum = len(haplotype) // _LANES + 1, -np.inf
        _set_columns(haplotype, band, room)
        for place in range(span - _LANES, -1, -1):
            _sweep(place, span, band, room)
            if place < _LANES:  # one lane has just passed the read's last strip
                for tile in range(_LANES - 1 - place, ((band - 1) // _TILE + 1) * _LANES, _LANES):
                    log2_sum = np.logaddexp2(log2_sum, np.log2(room.sums[tile]) + room.scales[tile])
        out[pair] = log2_sum * math.log10(2) - math.log10(len(haplotype))
    restore_denormals(mode)
    return bad_read


def redo_in_float64(batch: PackedGroups, out: NDArray[np.float64]) -> int:
    """Replace every likelihood that is not finite. Returns the first read with a bad quality, or -1."""
    pairs = np.flatnonzero(~np.isfinite(out))
    if not len(pairs):
        return -1
    result_starts = batch.result_starts()
    groups = np.searchsorted(result_starts, pairs, "right") - 1
    rows, columns = np.divmod(pairs - result_starts[groups], np.diff(batch.group_haplotype_starts)[groups])
    reads, haplotypes = batch.group_read_starts[groups] + rows, batch.group_haplotype_starts[groups] + columns
    room = _empty_room(np.diff(batch.read_starts).max(), np.diff(batch.haplotype_starts).max())
    redone = np.empty(len(pairs))
    bad_read = _redo(batch, reads, haplotypes, room, redone)
    out[pairs] = redone
    return int(bad_read)
