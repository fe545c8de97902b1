"""Laying a group's reads on a tape, as the float32 coefficients of its rows.

Each lane holds its own reads, one after another, so uneven lengths waste little.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import BASE, BASE_QUALITY
from warploci.calling.pairhmm_model import ANY_BASE, BASE_CODES, ERROR_RATES, LONGEST_FLOAT32_READ
from warploci.calling.pairhmm_strip import ROWS, row_coefficients, strips_of
from warploci.device.jit import cell, subroutine
from warploci.device.lanes import where
from warploci.device.lookup import look_up_wide
from warploci.device.masks import lowest_bit
from warploci.device.simd import INSTRUCTION_SET, aligned_zeros, lanes_of
from warploci.device.vectors import convert, load, load_word, splat, store

LANES, _WIDE_LANES = lanes_of(np.float32), lanes_of(np.float64)
# Where a row keeps each coefficient. The emissions for the five base codes come first.
CLOSE_INSERTION, CLOSE_DELETION, EXTEND_INSERTION, EXTEND_DELETION, EXTEND_BACKWARD, ENDS, ROW = range(
    5 * LANES, 12 * LANES, LANES
)
STRIP = ROWS * ROW
_FULL_TAPE = 64  # strips: enough to even out the lanes, and few enough for the cache
# A word holds a base's four qualities, a byte each, then its code and these flags. A blank row has no flag.
_CODE_SHIFT, _FILLED, _FIRST, _LAST = 32, 1 << 40, 1 << 41, 1 << 42
_MARKS = BASE_CODES.astype(np.int64) << _CODE_SHIFT | _FILLED
# AVX-512 looks 16 values up at once, so it takes an error rate as the product of two from short tables.
_PERMUTES = INSTRUCTION_SET == "avx512"
_PHRED_ZERO, _QUALITIES = ord("!"), ord("~") + 1 - ord("!")
_FINE_RATES, _COARSE_RATES = (
    ERROR_RATES[_PHRED_ZERO:][:16].copy(),
    np.resize(ERROR_RATES[_PHRED_ZERO::16], 16),
)


class Tape(NamedTuple):
    """Strip 0 stays blank, so that every read has a row above it.

    Attributes
    ----------
    rows, words
        [row, coefficient, lane] and [row, lane].
    free
        For each strip, a bit for each lane that is free from there on.
    reads, places
        The reads on the tape, and the first strip and the lane of each, as strip * LANES + lane.
    waiting, behind
        For each number of strips the next read of that size, and for each read the one after it, or -1.
    """

    rows: NDArray[np.float32]
    words: NDArray[np.int64]
    free: NDArray[np.int64]
    reads: NDArray[np.int64]
    places: NDArray[np.int64]
    waiting: NDArray[np.int64]
    behind: NDArray[np.int64]


def empty_tape(read_lengths: NDArray[np.int64]) -> Tape:
    largest = strips_of(min(read_lengths.max(), LONGEST_FLOAT32_READ))
    strips = _FULL_TAPE + largest + 1
    return Tape(
        aligned_zeros(strips * STRIP, np.float32),
        aligned_zeros((strips * ROWS + 1) * LANES, np.int64),
        np.zeros(strips + 1, np.int64),
        np.empty(strips * LANES, np.int64),
        np.empty(strips * LANES, np.int64),
        np.full(largest + 1, -1),
        np.empty(len(read_lengths), np.int64),
    )


@subroutine
def queue_reads(read_starts: Any, first: int, stop: int, tape: Any) -> int:
    """Queue the reads that are short enough, by size. Returns the largest size, or 0."""
    largest = 0
    for read in range(stop - 1, first - 1, -1):
        size = strips_of(read_starts[read + 1] - read_starts[read])
        if size < len(tape.waiting):
            tape.behind[read], tape.waiting[size], largest = tape.waiting[size], read, max(largest, size)
    return largest


@cell
def _lay_read(letters: Any, first: int, stop: int, at: int, words: Any) -> None:
    """Write the words of a read into a lane, so that the last is one row before `at`."""
    begin = at = at - (stop - first) * LANES
    for base in range(np.uint64(first), np.uint64(stop)):
        qualities = load_word(letters, base * np.uint64(letters.shape[1]) + np.uint64(BASE_QUALITY))
        words[np.uint64(at)], at = _MARKS[letters[base, BASE]] | qualities, at + LANES
    words[begin] |= _FIRST
    words[at - LANES] |= _LAST


@cell
def _rate(word: Any, byte: int) -> Any:
    if not _PERMUTES:
        return look_up_wide(ERROR_RATES, 256, (word >> 8 * byte) & 255)
    quality = ((word >> 8 * byte) - _PHRED_ZERO) & 255
    rate = look_up_wide(_FINE_RATES, 16, quality & 15) * look_up_wide(_COARSE_RATES, 16, quality >> 4)
    return where(quality < _QUALITIES, rate, np.nan)


@cell
def _rates(word: Any) -> Any:
    return _rate(word, 0), _rate(word, 1), _rate(word, 2), _rate(word, 3)


@subroutine
def _set_rows(words: Any, strips: int, rows: Any) -> None:
    """Turn the words into coefficients, in float64 so that each is rounded once, and clear them."""
    for lane in range(0, LANES, _WIDE_LANES):
        next_rates, extend_per_close = _rates(load(words, ROWS * LANES + lane)), splat(0.0)
        for row in range(ROWS, strips * ROWS):
            word, at = load(words, row * LANES + lane), row * ROW + lane
            store(words, row * LANES + lane, splat(np.int64(0)))
            rates, next_rates = next_rates, _rates(load(words, (row + 1) * LANES + lane))
            is_blank, is_first, is_last = word == 0, word & _FIRST != 0, word & _LAST != 0
            match, mismatch, close_insertion, close_deletion, extend_insertion, g = row_coefficients(
                is_blank, is_first, is_last, rates, next_rates
            )
            code = word >> _CODE_SHIFT & 7
            match, mismatch = (
                convert(match, np.float32),
                convert(where(code == ANY_BASE, match, mismatch), np.float32),
            )
            for other in range(ANY_BASE):
                store(rows, at + other * LANES, where(code == other, match, mismatch))
            store(rows, at + ANY_BASE * LANES, match)
            store(rows, at + CLOSE_INSERTION, close_insertion)
            store(rows, at + CLOSE_DELETION, close_deletion)
            store(rows, at + EXTEND_INSERTION, extend_insertion)
            store(rows, at + EXTEND_DELETION, g)
            backward = where(is_first, 0.0, extend_per_close * close_insertion)
            store(rows, at + EXTEND_BACKWARD, where(is_blank, 1.0, backward))
            store(rows, at + ENDS, where(is_last, splat(1.0), 0.0))
            extend_per_close = where(is_first, 0.0, extend_insertion / close_insertion)


@subroutine
def fill_tape(letters: Any, read_starts: Any, size: int, tape: Any) -> tuple[int, int, int]:
    """Give the waiting reads, largest first, to the emptiest lanes.

    Returns the number of reads and of strips on the tape, and the size of the next read, or 0.
    """
    free, waiting = tape.free, tape.waiting
    free[1], count, strip, strips = (1 << LANES) - 1, 0, 1, 1
    while size and (count % LANES or strips <= _FULL_TAPE):
        while not free[strip]:
            strip += 1
        read, lane, end = waiting[size], np.int64(lowest_bit(free[strip])), strip + size
        _lay_read(letters, read_starts[read], read_starts[read + 1], end * ROWS * LANES + lane, tape.words)
        free[strip] ^= 1 << lane
        free[end] |= 1 << lane
        tape.reads[count], tape.places[count] = read, strip * LANES + lane
        count, strips, waiting[size] = count + 1, max(strips, end), tape.behind[read]
        while size and waiting[size] < 0:
            size -= 1
    for unused in range(strip, strips + 1):
        free[unused] = 0
    _set_rows(tape.words, strips, tape.rows)
    return count, strips, size
