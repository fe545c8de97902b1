"""The Pair-HMM's float32 schedule for one core.

Each lane works down its own reads, one after another, so uneven lengths waste little. A strip of four rows
stays in registers while all the haplotypes pass, and a prefix that haplotypes share passes once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import PackedGroups
from warploci.calling.pairhmm_model import (
    ANY_BASE,
    BASE_CODES,
    ERROR_RATES,
    LEAST_TRUSTED_SUM,
    LONGEST_FLOAT32_READ,
    START,
    finish_likelihood,
    forward_cell,
    row_emissions,
    row_transitions,
)
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import where
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import load, store

_LANES = lanes_of(np.float32)
_ROWS = 4
_STRIP = _ROWS * _LANES
# A strip's coefficients are [kind, row, lane]. The emissions for the five base codes come first.
_CLOSE_INSERTION, _CLOSE_DELETION, _EXTEND_INSERTION, _EXTEND_DELETION, _ENDS = range(5, 10)
# A checkpoint is [slot, lane]: four diagonals, four deletions and the sum so far.
_DELETIONS, _TOTAL, _CHECKPOINT = _STRIP, 2 * _STRIP, 2 * _STRIP + _LANES
# A segment is a stretch of columns: a row of a table with these columns. Only a last one has a haplotype.
_BEGIN, _END, _FIRST_CODE, _HAPLOTYPE = range(4)
_FARTHEST_SORTED = 128


@subroutine
def _shared_prefix(codes: Any, starts: Any, first: int, second: int) -> int:
    most, shared = min(starts[first + 1] - starts[first], starts[second + 1] - starts[second]), 0
    while shared < most and codes[starts[first] + shared] == codes[starts[second] + shared]:
        shared += 1
    return shared


@subroutine
def _sort_haplotypes(codes: Any, starts: Any, first: int, count: int, order: Any) -> None:
    """Bring common prefixes together. Any order gives the same results, so the effort is capped."""
    for n in range(count):
        place, new = n, first + n
        while place > max(0, n - _FARTHEST_SORTED):
            old = order[place - 1]
            shared = _shared_prefix(codes, starts, old, new)
            if starts[old] + shared == starts[old + 1] or (
                starts[new] + shared < starts[new + 1]
                and codes[starts[old] + shared] < codes[starts[new] + shared]
            ):
                break
            order[place] = old
            place -= 1
        order[place] = new


@subroutine
def _cut_segments(codes: Any, starts: Any, order: Any, count: int, forks: Any, segments: Any) -> int:
    """Cut each haplotype's own columns wherever a later one forks off. Fills `segments` from its end."""
    free, pending = len(segments), 0
    for n in range(count - 1, -1, -1):
        haplotype = order[n]
        shared = _shared_prefix(codes, starts, order[n - 1], haplotype) if n else 0
        end, finishes = starts[haplotype + 1] - starts[haplotype], haplotype
        while True:
            begin = shared
            if pending and forks[pending - 1] >= shared:
                pending -= 1
                begin = forks[pending]
            free -= 1
            segments[free, _BEGIN], segments[free, _END] = begin, end
            segments[free, _FIRST_CODE], segments[free, _HAPLOTYPE] = starts[haplotype], finishes
            end, finishes = begin, -1
            if begin == shared:
                break
        forks[pending] = shared
        pending += 1
    return free


@subroutine
def _set_row(reads: Any, first: int, stop: int, base: int, slot: int, strip: Any, checkpoints: Any) -> None:
    """One lane of one row, for a read that spans first:stop. Rows before `first` just pass row 0 on."""
    match = mismatch = close_insertion = extend_insertion = 0.0
    close_deletion = g = 1.0
    code = ANY_BASE
    if base >= first:
        after = min(base + 1, stop - 1)
        code = BASE_CODES[reads[base, 0]]
        a, d, g = ERROR_RATES[reads[base, 2]], ERROR_RATES[reads[base, 3]], ERROR_RATES[reads[base, 4]]
        match, mismatch = row_emissions(base == first, ERROR_RATES[reads[base, 1]], a, d, g)
        close_insertion, close_deletion, extend_insertion = row_transitions(
            base == after,
            a,
            d,
            ERROR_RATES[reads[after, 2]],
            ERROR_RATES[reads[after, 3]],
            ERROR_RATES[reads[after, 4]],
        )
    for other in range(ANY_BASE):
        strip[other * _STRIP + slot] = match if code == ANY_BASE else mismatch
    strip[code * _STRIP + slot] = strip[ANY_BASE * _STRIP + slot] = match
    strip[_CLOSE_INSERTION * _STRIP + slot] = close_insertion
    strip[_CLOSE_DELETION * _STRIP + slot] = close_deletion
    strip[_EXTEND_INSERTION * _STRIP + slot] = extend_insertion
    strip[_EXTEND_DELETION * _STRIP + slot] = g
    checkpoints[slot] = START if base == first else 0.0
    checkpoints[_DELETIONS + slot] = START if base < first else 0.0


@subroutine
def _load_rows(array: Any, at: int) -> Any:
    return (
        load(array, at),
        load(array, at + _LANES),
        load(array, at + 2 * _LANES),
        load(array, at + 3 * _LANES),
    )


@subroutine
def _sweep(
    codes: Any, segments: Any, first_segment: int, strip: Any, checkpoints: Any, edge: Any, sums: Any
) -> None:
    """Move one strip over all the columns. `edge` holds the row above, and is left holding the last row."""
    a0, a1, a2, a3 = _load_rows(strip, _CLOSE_INSERTION * _STRIP)
    b0, b1, b2, b3 = _load_rows(strip, _CLOSE_DELETION * _STRIP)
    c0, c1, c2, c3 = _load_rows(strip, _EXTEND_INSERTION * _STRIP)
    g0, g1, g2, g3 = _load_rows(strip, _EXTEND_DELETION * _STRIP)
    ends, at = load(strip, _ENDS * _STRIP) > 0, 0
    for segment in range(first_segment, len(segments)):
        begin, end, first_code = (
            segments[segment, _BEGIN],
            segments[segment, _END],
            segments[segment, _FIRST_CODE],
        )
        t0, t1, t2, t3 = _load_rows(checkpoints, begin * _CHECKPOINT)
        d0, d1, d2, d3 = _load_rows(checkpoints, begin * _CHECKPOINT + _DELETIONS)
        total = load(checkpoints, begin * _CHECKPOINT + _TOTAL)
        for column in range(np.uint64(first_code + begin), np.uint64(first_code + end)):
            p0, p1, p2, p3 = _load_rows(strip, codes[column] * _STRIP)
            u1, insertion, d0 = forward_cell(p0, t0, load(edge, at + _LANES), d0, a0, b0, c0, g0)
            u2, insertion, d1 = forward_cell(p1, t1, insertion, d1, a1, b1, c1, g1)
            u3, insertion, d2 = forward_cell(p2, t2, insertion, d2, a2, b2, c2, g2)
            last, insertion, d3 = forward_cell(p3, t3, insertion, d3, a3, b3, c3, g3)
            t0, t1, t2, t3 = load(edge, at), u1, u2, u3
            total = total + last
            # A lane whose read ends here leaves row 0 behind for its next one.
            store(edge, at, where(ends, START, last))
            store(edge, at + _LANES, where(ends, 0.0, insertion))
            at += 2 * _LANES
        for slot, value in enumerate((t0, t1, t2, t3, d0, d1, d2, d3, total)):
            store(checkpoints, end * _CHECKPOINT + slot * _LANES, value)
        store(sums, segment * _LANES, total)


@kernel(_nrt=False)
def _forward(batch: Any, codes: Any, queue: Any, indexes: Any, floats: Any, out: Any) -> None:
    reads, read_starts, _, starts, group_reads, group_haplotypes = batch
    order, forks, segments, lane_reads, lane_bases = indexes
    strip, checkpoints, edge, sums = floats
    mode, first_result = flush_denormals(), 0
    for group in range(len(group_reads) - 1):
        first_read, read_stop = group_reads[group], group_reads[group + 1]
        first_haplotype = group_haplotypes[group]
        count = group_haplotypes[group + 1] - first_haplotype
        _sort_haplotypes(codes, starts, first_haplotype, count, order)
        first_segment = _cut_segments(codes, starts, order, count, forks, segments)
        for column in range(starts[first_haplotype + count] - starts[first_haplotype]):
            for lane in range(_LANES):
                edge[2 * column * _LANES + lane], edge[(2 * column + 1) * _LANES + lane] = START, 0.0
        waiting, busy = first_read, 0
        while busy or waiting < read_stop:
            for lane in range(_LANES):
                while lane_reads[lane] < 0 and waiting < read_stop:
                    read = queue[waiting]
                    length = read_starts[read + 1] - read_starts[read]
                    waiting += 1
                    if length <= LONGEST_FLOAT32_READ:
                        lane_reads[lane], lane_bases[lane] = read, read_starts[read] - -length % _ROWS
                        busy += 1
                read, ends = lane_reads[lane], True
                if read >= 0:
                    first, stop = read_starts[read], read_starts[read + 1]
                    for row in range(_ROWS):
                        _set_row(
                            reads,
                            first,
                            stop,
                            lane_bases[lane] + row,
                            row * _LANES + lane,
                            strip,
                            checkpoints,
                        )
                    lane_bases[lane] += _ROWS
                    ends = lane_bases[lane] == stop
                strip[_ENDS * _STRIP + lane] = ends
            _sweep(codes, segments, first_segment, strip, checkpoints, edge, sums)
            for lane in range(_LANES):
                if lane_reads[lane] < 0 or not strip[_ENDS * _STRIP + lane]:
                    continue
                result = first_result + (lane_reads[lane] - first_read) * count - first_haplotype
                for segment in range(first_segment, len(segments)):
                    haplotype = segments[segment, _HAPLOTYPE]
                    if haplotype >= 0:
                        total = np.float64(sums[segment * _LANES + lane])
                        out[result + haplotype] = finish_likelihood(
                            total, segments[segment, _END], START, LEAST_TRUSTED_SUM
                        )
                lane_reads[lane] = -1
                busy -= 1
        first_result += (read_stop - first_read) * count
    restore_denormals(mode)


def forward_on_cpu(batch: PackedGroups, out: NDArray[np.float64]) -> None:
    """Fill `out` with log10 likelihoods, which are not finite where float32 will not do."""
    starts = batch.haplotype_starts
    longest_first = np.argsort((batch.group_of_reads() << 32) - np.diff(batch.read_starts), kind="stable")
    most = np.diff(batch.group_haplotype_starts).max()
    indexes = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty((2 * most, 4), np.int64),
        np.full(_LANES, -1),
        np.empty(_LANES, np.int64),
    )
    sizes = (
        (_ENDS + 1) * _STRIP,
        (np.diff(starts).max() + 1) * _CHECKPOINT,
        np.diff(starts[batch.group_haplotype_starts]).max() * 2 * _LANES,
        2 * most * _LANES,
    )
    floats = tuple(aligned_zeros(size, np.float32) for size in sizes)
    out.fill(np.nan)
    _forward(batch, BASE_CODES.take(batch.haplotypes), longest_first, indexes, floats, out)
