"""The Pair-HMM's float32 schedule for one core.

A tape of reads goes down the haplotypes' heads and up their tails, and the two sides meet at the junction.
The backward recurrence is `forward_cell` too: a row takes the deletion coefficients of the row above it, and
holds its insertion divided by `close_insertion`, which changes `extend_insertion`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import PackedGroups
from warploci.calling.pairhmm_model import BASE_CODES, LEAST_TRUSTED_SUM, START, finish_likelihood
from warploci.calling.pairhmm_sharing import (
    BEGIN,
    END,
    HAPLOTYPE,
    HEADS,
    ORIGIN,
    TAILS,
    empty_plan,
    plan_columns,
)
from warploci.calling.pairhmm_strip import ROWS, load_rows, store_rows, strip_column
from warploci.calling.pairhmm_tape import (
    CLOSE_DELETION,
    CLOSE_INSERTION,
    ENDS,
    EXTEND_BACKWARD,
    EXTEND_DELETION,
    EXTEND_INSERTION,
    LANES,
    ROW,
    STRIP,
    empty_tape,
    fill_tape,
    queue_reads,
)
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import vmax, vmin, where
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import load, splat, store

# A strip's state between two columns is four diagonals, four deletions and the sum so far.
_DELETIONS, _TOTAL, _STATE = ROWS * LANES, 2 * ROWS * LANES, (2 * ROWS + 1) * LANES
_MOST_HAPLOTYPES = 128  # at a time, which bounds memory and sorting


@subroutine
def _sweep(
    codes: Any, segments: Any, side: int, rows: Any, strip: int, edge: Any, states: Any, finals: int
) -> None:
    """Move one strip over a side's columns. `edge` holds the strip before, and is left holding this one.

    `states` has one for each depth, and from `finals` on gets the one that each haplotype ends with.
    """
    direction, shift = 1 - 2 * side, side * ROW
    top, step = strip * STRIP + (ROWS - 1) * shift, direction * ROW
    transitions = (
        load_rows(rows, top + CLOSE_INSERTION, step),
        load_rows(rows, top - shift + CLOSE_DELETION, step),
        load_rows(rows, top + (EXTEND_BACKWARD if side == TAILS else EXTEND_INSERTION), step),
        load_rows(rows, top - shift + EXTEND_DELETION, step),
    )
    ends, at = load(rows, top - shift + (ROWS - 1) * step + ENDS) > 0, 0
    for segment in range(len(segments)):
        begin, end, haplotype = segments[segment, BEGIN], segments[segment, END], segments[segment, HAPLOTYPE]
        diagonals = load_rows(states, begin * _STATE, LANES)
        deletions = load_rows(states, begin * _STATE + _DELETIONS, LANES)
        total, column = splat(np.float32(0)), segments[segment, ORIGIN] + direction * begin
        stop = at + (end - begin) * 2 * LANES
        while at < stop:
            emissions = load_rows(rows, top + codes[np.uint64(column)] * LANES, step)
            below, insertion, diagonals, deletions = strip_column(
                emissions, transitions, load(edge, at), load(edge, at + LANES), diagonals, deletions
            )
            total = total + below
            # A lane whose read ends here leaves row 0 behind for its next one.
            store(edge, at, where(ends, START, below))
            store(edge, at + LANES, where(ends, START, insertion))
            at, column = at + 2 * LANES, column + direction
        saved = end * _STATE if haplotype < 0 else finals + haplotype * _STATE
        store(states, saved + _TOTAL, total + load(states, begin * _STATE + _TOTAL))
        store_rows(states, saved, LANES, diagonals)
        store_rows(states, saved + _DELETIONS, LANES, deletions)


@cell
def _product(x: Any, y: Any) -> Any:
    """x * y / START, with no overflow or underflow on the way. The order of the operands keeps a NaN."""
    return vmax(x, y) * (1 / START) * vmin(y, x)


@cell
def _join(rows: Any, strip: int, code: int, states: Any, head: int, stride: int, tail: int) -> None:
    """Add the paths that cross the junction in this strip to those below. The head's total gets the sum."""
    begins = load(rows, strip * STRIP - ROW + ENDS) > 0
    total = where(begins, load(states, tail + _TOTAL), 0.0)
    deletion = where(begins, 0.0, load(states, head - stride + _DELETIONS + (ROWS - 1) * LANES))
    for row in range(ROWS):
        at, mirrored = strip * STRIP + row * ROW, tail + (ROWS - 1 - row) * LANES
        match = load(rows, at + code * LANES) * load(states, head + row * LANES)
        closed = load(rows, at - ROW + CLOSE_DELETION) * deletion
        total += _product(match, load(states, mirrored)) + _product(
            closed, load(states, mirrored + _DELETIONS)
        )
        deletion = load(states, head + _DELETIONS + row * LANES)
    ends = load(rows, (strip + 1) * STRIP - ROW + ENDS) > 0
    below = where(ends, load(states, head + _TOTAL), load(states, head + stride + _TOTAL))
    store(states, head + _TOTAL, total + below)


@subroutine
def _sum_paths(
    codes: Any, starts: Any, plan: Any, rows: Any, strips: int, edge: Any, states: Any, finals: int
) -> None:
    """Leave each read's sums in the totals of its first strip, among [strip, haplotype] from `finals` on."""
    tail, first_segments = plan_columns(codes, starts, plan)
    stride = (len(starts) - 1) * _STATE
    for side in range(2):
        segments, columns = plan.segments[side][first_segments[side] :], 0
        for segment in range(len(segments)):
            columns += segments[segment, END] - segments[segment, BEGIN]
        for at in range(2 * columns):
            store(edge, at * LANES, splat(np.float32(START)))
        for n in range(1, strips):
            # The tails' states are used at once, so they borrow the room of the blank strip.
            strip, saved = (n, finals + n * stride) if side == HEADS else (strips - n, finals)
            _sweep(codes, segments, side, rows, strip, edge, states, saved)
            for haplotype in range(len(starts) - 1 if side == TAILS else 0):
                code, state = codes[starts[haplotype + 1] - tail], finals + haplotype * _STATE
                _join(rows, strip, code, states, state + strip * stride, stride, state)


@kernel(_nrt=False)
def _forward(
    batch: Any, codes: Any, tape: Any, plan: Any, edge: Any, states: Any, finals: int, out: Any
) -> None:
    bases, read_starts, _, haplotype_starts, group_reads, group_haplotypes = batch
    mode, first_result = flush_denormals(), 0
    tape.rows[STRIP - ROW + ENDS : STRIP] = 1
    for group in range(len(group_reads) - 1):
        first_read, read_stop = group_reads[group], group_reads[group + 1]
        first_haplotype = group_haplotypes[group]
        haplotypes = group_haplotypes[group + 1] - first_haplotype
        size = queue_reads(read_starts, first_read, read_stop, tape)
        while size:
            reads, strips, size = fill_tape(bases, read_starts, size, tape)
            for skipped in range(0, haplotypes, _MOST_HAPLOTYPES):
                count = min(haplotypes - skipped, _MOST_HAPLOTYPES)
                starts = haplotype_starts[first_haplotype + skipped :][: count + 1]
                _sum_paths(codes, starts, plan, tape.rows, strips, edge, states, finals)
                for haplotype in range(count):
                    columns = starts[haplotype + 1] - starts[haplotype]
                    for n in range(reads):
                        strip, lane = divmod(tape.places[n], LANES)
                        total = states[finals + (strip * count + haplotype) * _STATE + _TOTAL + lane]
                        result = (
                            first_result + (tape.reads[n] - first_read) * haplotypes + skipped + haplotype
                        )
                        out[result] = finish_likelihood(np.float64(total), columns, START, LEAST_TRUSTED_SUM)
        first_result += (read_stop - first_read) * haplotypes
    restore_denormals(mode)


def forward_on_cpu(batch: PackedGroups, out: NDArray[np.float64]) -> None:
    """Fill `out` with log10 likelihoods, which are not finite where float32 will not do."""
    starts, tape = batch.haplotype_starts, empty_tape(np.diff(batch.read_starts))
    haplotypes = min(np.diff(batch.group_haplotype_starts).max(), _MOST_HAPLOTYPES)
    longest = np.diff(starts).max()
    columns = min(np.diff(starts[batch.group_haplotype_starts]).max(), haplotypes * longest)
    edge = aligned_zeros(2 * columns * LANES, np.float32)
    finals = (longest + 1) * _STATE
    states = aligned_zeros(finals + (len(tape.rows) // STRIP + 1) * haplotypes * _STATE, np.float32)
    codes = np.zeros(len(batch.haplotypes) + 2, np.uint8)
    codes[1:-1] = BASE_CODES.take(batch.haplotypes)
    out.fill(np.nan)
    _forward(batch, codes, tape, empty_plan(haplotypes, columns), edge, states, finals, out)
