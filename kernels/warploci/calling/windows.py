"""Cutting the stream of a cohort's reads into windows of bounded size."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.formats.aligned_reads import AlignedReads, ReadBuffer
from warploci.formats.read_stream import BIN, STEP, ReadStream

# Read on each side of a window. No choice about a site looks this far, so windows agree where they overlap.
MARGIN = STEP
_LONGEST_WINDOW = 1024 * STEP
_BINS_A_READ = 5  # about as many as a read of 150 bases covers, on both strands
_LONGEST_SHORT_READ = MARGIN // 2


class Window(NamedTuple):
    """The reads that reach within MARGIN of start:stop. Nobody else uses their arrays."""

    start: int
    stop: int
    reads: AlignedReads


def _bins(reads: AlignedReads) -> NDArray[np.int64]:
    """By sample, strand and first sequenced base. An amplicon's alleles share that, but not their other end.

    A long read goes by its start, as its far end may lie where not all reads have been seen.
    """
    table, (starts, ends) = reads.table, reads.unclipped().T
    is_long, is_reverse = ends - starts > _LONGEST_SHORT_READ, table["is_reverse"] != 0
    places = np.where(is_long, table["start"], np.where(is_reverse, ends - 1, starts))
    return table["sample"].astype(np.int64) << 42 | places // BIN << 2 | np.where(is_long, 2, is_reverse)


def sampled(reads: AlignedReads, max_depth: int) -> AlignedReads:
    """Of the reads in one bin, those with the lowest hashes.

    Sampling a part first changes nothing, so it can be done whenever a buffer is full.
    """
    table, bins, most = reads.table, _bins(reads), int(-(-max_depth // _BINS_A_READ))
    ordered = np.sort(bins)
    if not (ordered[most:] == ordered[:-most]).any():
        return reads
    order = np.lexsort((table["fragment"], bins))
    firsts, counts = np.unique(ordered, return_index=True, return_counts=True)[1:]
    ranks = np.arange(len(order)) - np.repeat(firsts, counts)
    shares, rest = np.divmod(np.repeat(np.add.reduceat(table["stands_for"][order], firsts), counts), most)
    is_thinned = np.repeat(counts > most, counts)
    table["stands_for"][order[is_thinned]] = (shares + (ranks < rest))[is_thinned]
    return reads.chosen(np.sort(order[ranks < most]))


def deepest_window(samples: int, max_depth: int) -> int:
    """About how many bases the shortest window holds where all samples are sampled down."""
    return (STEP + 2 * MARGIN) * samples * max_depth


def read_windows(
    stream: ReadStream, start: int, stop: int, bases: int, max_depth: int, outgrow: Callable[[], object]
) -> Iterator[Window]:
    """Windows of about so many `bases` that tile start:stop, which are multiples of STEP.

    `outgrow` is called, and may wait, before deep data is given much more room than that.
    """
    room = bases + bases // 4
    buffer = ReadBuffer.holding(ReadBuffer(0, 0, 0).reads, room)
    while start < stop:
        horizon, limit = start + STEP + MARGIN, min(start + _LONGEST_WINDOW, stop) + MARGIN
        while True:
            horizon, is_full = stream.read_on(horizon, limit, bases, buffer)
            reads = sampled(buffer.reads, max_depth)
            if not is_full:
                break
            if len(reads.table) == buffer.used[0] < 1000:  # a very long read is waiting
                room *= 2
            if (reads.table["stop_base"] - reads.table["first_base"]).sum() > room:
                outgrow()
            buffer = ReadBuffer.holding(reads, room)
        end, ends = horizon - MARGIN, reads.table["end"]
        buffer = ReadBuffer.holding(reads.chosen(np.flatnonzero(ends > end - MARGIN)), room)
        is_near = (ends > start - MARGIN) & (reads.table["start"] < horizon)
        yield Window(start, end, reads if is_near.all() else reads.chosen(np.flatnonzero(is_near)))
        start = end
