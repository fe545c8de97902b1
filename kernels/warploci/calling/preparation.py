"""Cutting reads to their regions, and giving them the qualities that HaplotypeCaller gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import (
    BASE,
    BASE_QUALITY,
    DELETION_QUALITY,
    GAP_QUALITY,
    INSERTION_QUALITY,
    starts_of,
)
from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import AlignedReads, base_at

_GAP_OPEN, _GAP_CONTINUATION = 45, 10
_LEAST_TRUSTED_QUALITY, _UNTRUSTED_QUALITY = 18, 6
_LONGEST_UNIT, _MOST_UNITS = 8, 20
# The "conservative" PCR model: polymerase slips more often the more units a repeat has.
_GAP_OPEN_IN_REPEAT = np.round(41 - np.exp(np.arange(_MOST_UNITS + 1) / (3 * np.pi))).astype(np.uint8)


@subroutine
def _repeat_units(bases: Any, at: int, first: int, stop: int) -> int:
    """The copies, on both sides, of the shortest unit that repeats from `at` on, or else of that base."""
    unit, ahead = 1, 1
    for size in range(1, min(_LONGEST_UNIT, (stop - at) // 2) + 1):
        run = 0
        while (
            at + size + run < stop and run < _MOST_UNITS * size and bases[at + run] == bases[at + size + run]
        ):
            run += 1
        if run >= size:
            unit, ahead = size, 1 + run // size
            break
    run = 0
    while at - run > first and run < _MOST_UNITS * unit and bases[at - run - 1] == bases[at - run - 1 + unit]:
        run += 1
    return min(ahead + run // unit, _MOST_UNITS)


@kernel(_nrt=False)
def _cut(reads: Any, chosen: Any, spans: Any, cuts: Any) -> None:
    for n in range(len(chosen)):
        read = reads.table[chosen[n]]
        # A read whose deletion spans the whole stretch keeps one base, as the Pair-HMM takes no empty read.
        cuts[n, 0] = min(base_at(read, reads.gaps, spans[n, 0]), read.stop_base - 1)
        cuts[n, 1] = max(base_at(read, reads.gaps, spans[n, 1]), cuts[n, 0] + 1)


@kernel(_nrt=False)
def _fill(reads: Any, chosen: Any, cuts: Any, rows: Any) -> None:
    bases, row = reads.bases, 0
    for n in range(len(chosen)):
        read = reads.table[chosen[n]]
        first, stop = read.first_base, read.stop_base
        for base in range(cuts[n, 0], cuts[n, 1]):
            quality = min(reads.qualities[base], read.mapping_quality, 93)
            gap = (
                _GAP_OPEN_IN_REPEAT[_repeat_units(bases, base + 1, first, stop)]
                if base + 1 < stop
                else _GAP_OPEN
            )
            rows[row, BASE] = bases[base]
            rows[row, BASE_QUALITY] = 33 + (
                quality if quality >= _LEAST_TRUSTED_QUALITY else _UNTRUSTED_QUALITY
            )
            rows[row, INSERTION_QUALITY] = rows[row, DELETION_QUALITY] = 33 + gap
            rows[row, GAP_QUALITY] = 33 + _GAP_CONTINUATION
            row += 1


def prepare_reads(
    reads: AlignedReads,
    chosen: NDArray[np.int64],
    spans: NDArray[np.int64],
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """`reads` and `read_starts` of `PackedGroups`: each chosen read, cut to its span of the reference."""
    cuts = np.empty((len(chosen), 2), np.int64)
    _cut(reads, chosen, spans, cuts)
    starts = starts_of(cuts[:, 1] - cuts[:, 0])
    rows = np.empty((starts[-1], 5), np.uint8)
    _fill(reads, chosen, cuts, rows)
    return rows, starts
