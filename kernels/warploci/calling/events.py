"""How each read differs from the reference: its substitutions, and its indels moved fully to the left."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import ALIGNED, CLIPPED, DELETED, INSERTED, SKIPPED, AlignedReads

_LONGEST_INDEL = 200
_LEAST_BASE_QUALITY = 13
N = ord("N")
_IS_BASE = np.isin(np.arange(256), list(b"ACGT"))

# An event is a row with these columns. It replaces DELETES reference bases from START on by INSERTS bases,
# found among the reads' bases at SOURCE. Equal events have equal keys, and keys sort by position.
KEY, READ, START, DELETES, INSERTS, SOURCE = range(6)
_POSITION_SHIFT, _INDEL_BIT = 40, 1 << 39


class Observed(NamedTuple):
    """The events in read order, and the reference span of each read with and without its soft clips."""

    events: NDArray[np.int64]
    aligned: NDArray[np.int64]
    unclipped: NDArray[np.int64]


def site_of(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Equal for the events of one VCF record: the substitutions at a base, or the indels that follow it."""
    return keys // _INDEL_BIT


def position_of(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The base that is substituted, or that an indel follows."""
    return keys >> _POSITION_SHIFT


@subroutine
def _note(
    events: Any, count: int, read: int, start: int, deletes: int, inserts: int, source: int, bases: Any
) -> int:
    digest = deletes
    for base in range(source, source + inserts):
        if not _IS_BASE[bases[base]]:
            return count
        digest = (digest * 1_000_003 + bases[base]) % (_INDEL_BIT - 7)
    if count < len(events):
        where = (
            (start << _POSITION_SHIFT)
            if deletes == inserts
            else ((start - 1) << _POSITION_SHIFT) + _INDEL_BIT
        )
        events[count, KEY], events[count, READ], events[count, START] = where + digest, read, start
        events[count, DELETES], events[count, INSERTS], events[count, SOURCE] = deletes, inserts, source
    return count + 1


@subroutine
def _room_to_left(
    bases: Any, base: int, reference: Any, position: int, operation: int, size: int, most: int
) -> int:
    """How far an indel at `base` of the reads and `position` of the reference can move at no cost."""
    for shift in range(most):
        last = size - shift - 1
        moved = reference[position + last] if operation == DELETED else bases[base + last]
        if moved != reference[position - shift - 1]:
            return shift
    return most


@kernel(_nrt=False)
def _walk(reads: Any, reference: Any, events: Any, aligned: Any, unclipped: Any) -> int:
    """Returns the number of events, which may be more than there was room for."""
    bases, operations, lengths, count = reads.bases, reads.operations, reads.operation_lengths, 0
    for read in range(len(reads.positions)):
        position, base = reads.positions[read], reads.base_starts[read]
        first, stop = reads.operation_starts[read], reads.operation_starts[read + 1]
        aligned[read, 0] = unclipped[read, 0] = position
        shift, clipped, anchored = 0, 0, False
        for step in range(first, stop):
            operation, length = operations[step], lengths[step]
            if operation == ALIGNED:
                length, shift = length + shift, 0
                after = operations[step + 1] if step + 2 < stop else ALIGNED
                anchored = after in (INSERTED, DELETED) and operations[step + 2] == ALIGNED
                if anchored:
                    size, end = lengths[step + 1], position + length
                    anchored = size <= _LONGEST_INDEL and length <= end < len(reference) - size
                if anchored:
                    shift = _room_to_left(bases, base + length, reference, end, after, size, length)
                    # In a repeat that the read starts in, the indel could be anywhere.
                    anchored = shift < length or position > max(reads.positions[read], 0)
                    length -= shift
                for at in range(max(position, 0), min(position + length, len(reference))):
                    source = base + at - position
                    differs = bases[source] != reference[at] and reference[at] != N
                    if differs and reads.qualities[source] >= _LEAST_BASE_QUALITY + 33:
                        count = _note(events, count, read, at, 1, 1, source, bases)
                position, base = position + length, base + length
            elif operation in (INSERTED, DELETED, SKIPPED):
                deletes, inserts = (0, length) if operation == INSERTED else (length, 0)
                if anchored:
                    count = _note(events, count, read, position, deletes, inserts, base, bases)
                position, base, anchored = position + deletes, base + inserts, False
            elif operation == CLIPPED:
                if base == reads.base_starts[read]:
                    unclipped[read, 0] -= length
                else:
                    clipped = length
                base += length
        aligned[read, 1], unclipped[read, 1] = position, position + clipped
    return count


def observe(reads: AlignedReads, reference: NDArray[np.uint8]) -> Observed:
    """The events of reads whose positions count from the start of `reference`."""
    aligned, unclipped = np.empty((2, len(reads.positions), 2), np.int64)
    events = np.empty((2 * len(reads.positions), 6), np.int64)
    while (count := _walk(reads, reference, events, aligned, unclipped)) > len(events):
        events = np.empty((count, 6), np.int64)
    return Observed(events[:count], aligned, unclipped)
