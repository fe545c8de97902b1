"""Bringing overlapping mates together, and trimming adapters and poor ends from reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import AlignedReads, base_at, find_places, set_alignment

# How Illumina's TruSeq and Nextera adapters begin, and MGI's two.
_ADAPTERS = np.frombuffer(b"AGATCGGAAGAGCTGTCTCTTATAAAGTCGGAGGCCAAGTCGGATCGT", np.uint8).reshape(4, -1)
_COMPLEMENT = np.frombuffer(bytes.maketrans(b"ACGT", b"TGCA"), np.uint8)
_LEAST_END_QUALITY = 10
_SHORTEST_ADAPTER = 6
_ADAPTER_IN_ALIGNMENT = 6  # so many of an adapter's bases may have been aligned by chance


def _mates_together(reads: AlignedReads) -> AlignedReads:
    table, spans = reads.table, reads.unclipped()
    # Across an intron, mates overlap however far apart they begin. They are paired exon by exon.
    fragments = table["fragment"]
    near = np.flatnonzero(table["has_mate_near"] | np.isin(fragments, fragments[table["is_spliced"]]))
    names = fragments[near] ^ table["sample"][near].astype(np.int64) << 40
    order = np.argsort(names + spans[near, 0])  # by name and then start, as hashes lie far apart
    one, other = near[order[:-1]], near[order[1:]]
    meets = np.pad((np.diff(names[order]) == 0) & (spans[other, 0] < spans[one, 1]), 1)
    is_pair = meets[1:-1] & ~meets[:-2] & ~meets[2:]
    first, second = np.minimum(one, other)[is_pair], np.maximum(one, other)[is_pair]
    keys = table["sample"].astype(np.int64) << 32 | 2 * np.arange(len(table))
    keys[second] = keys[first] + 1
    order = np.argsort(keys, kind="stable")
    reads = reads.chosen(order)
    reads.table["follows_mate"] = keys[order] & 1
    return reads


@subroutine
def _adapter_bases(read: Any, bases: Any) -> int:
    """How many of the read's last bases are adapter, if the mapper clipped some."""
    clipped = read.first_aligned - read.first_base if read.is_reverse else read.stop_base - read.stop_aligned
    most = min(clipped + _ADAPTER_IN_ALIGNMENT, read.stop_base - read.first_base) if clipped else 0
    for left in range(most, _SHORTEST_ADAPTER - 1, -1):
        compared = min(left, _ADAPTERS.shape[1])
        for adapter in range(len(_ADAPTERS)):
            allowed = compared // 10
            for n in range(compared):
                base = (
                    _COMPLEMENT[bases[read.first_base + left - 1 - n]]
                    if read.is_reverse
                    else bases[read.stop_base - left + n]
                )
                allowed -= base != _ADAPTERS[adapter, n]
                if allowed < 0:
                    break
            if allowed >= 0:
                return left
    return 0


@subroutine
def _keep(read: Any, gaps: Any, first: int, stop: int, places: Any) -> None:
    """Cut the read down to the bases first:stop."""
    if first > read.first_base or stop < read.stop_base:
        find_places(read, gaps, places)
        aligned = max(read.first_aligned - first, 0), min(read.stop_aligned, stop) - first
        skipped, read.first_base, read.stop_base = first - read.first_base, first, max(first, stop)
        set_alignment(read, gaps, read.first_gap, places[skipped:], aligned[0], aligned[1])


@kernel(_nrt=False)
def _trim(reads: Any, unclipped: Any, length: int, places: Any) -> None:
    table, gaps = reads.table, reads.gaps
    for number in range(len(table)):
        read, start, stop = table[number], 0, length
        mate = number - 1 if read.follows_mate else min(number + 1, len(table) - 1)
        adapter = _adapter_bases(read, reads.bases)
        # A fragment ends where the mate begins. What a read has beyond that is adapter, of whatever kind.
        if table[max(number, mate)].follows_mate and table[mate].is_reverse != read.is_reverse:
            if read.is_reverse:
                start = max(start, unclipped[mate, 0])
            else:
                stop = min(stop, unclipped[mate, 1])
        first = max(base_at(read, gaps, start), read.first_base + adapter * read.is_reverse)
        last = min(base_at(read, gaps, stop), read.stop_base - adapter * (not read.is_reverse))
        while first < last and reads.qualities[first] < _LEAST_END_QUALITY:
            first += 1
        while first < last and reads.qualities[last - 1] < _LEAST_END_QUALITY:
            last -= 1
        _keep(read, gaps, first, last, places)


def scratch_places(reads: AlignedReads) -> NDArray[np.int64]:
    """Room for `find_places` on any of the reads."""
    return np.empty((reads.table["stop_base"] - reads.table["first_base"]).max(initial=0) + 1, np.int64)


def prepare_fragments(reads: AlignedReads, offset: int, length: int) -> AlignedReads:
    """The reads by sample, each followed by a mate that it overlaps, and cut to `length` bases from `offset`.

    Their positions then count from `offset`.
    """
    reads = _mates_together(reads)
    table = reads.table
    table["start"] -= offset
    table["end"] -= offset
    _trim(reads, reads.unclipped(), length, scratch_places(reads))
    if (is_empty := table["start"] == table["end"]).any():
        table["follows_mate"][1:] &= ~is_empty[:-1]
        return reads.chosen(np.flatnonzero(~is_empty))
    return reads
