"""How each read differs from the reference: its substitutions, and its indels moved fully to the left."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.device.masks import first_lane
from warploci.device.vectors import lane_count, load
from warploci.formats.aligned_reads import AlignedReads, block_end
from warploci.formats.genome import N

LONGEST_INDEL = 200
LEAST_BASE_QUALITY = 13
BREAK_BIN = 16
_SHORTEST_CLIP = 5  # good bases, for a clip to be a sign of more than errors
_AS_REFERENCE = ord("=")

# An event is a row with these columns. It replaces DELETES reference bases from START on by INSERTS bases,
# found among the reads' bases at SOURCE. Equal events have equal keys, and keys sort by position. One that
# neither deletes nor inserts is a break: a gap or a clip somewhere in the BREAK_BIN bases from START.
# IS_ECHO marks what the read's mate has shown already.
KEY, READ, START, DELETES, INSERTS, SOURCE, IS_ECHO = range(7)
_POSITION_SHIFT, _INDEL_BIT = 40, 1 << 39


class Observed(NamedTuple):
    """Read k has the events starts[k]:starts[k + 1]. `counted` is its aligned span less its mate's."""

    events: NDArray[np.int64]
    starts: NDArray[np.int64]
    counted: NDArray[np.int64]


def site_of(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Equal for the events of one VCF record: the substitutions at a base, or the indels that follow it."""
    return keys // _INDEL_BIT


def position_of(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The base that is substituted, or that an indel follows."""
    return keys >> _POSITION_SHIFT


def is_indel(events: NDArray[np.int64]) -> NDArray[np.bool_]:
    return events[:, DELETES] != events[:, INSERTS]


def is_break(events: NDArray[np.int64]) -> NDArray[np.bool_]:
    return events[:, DELETES] + events[:, INSERTS] == 0


@subroutine
def _note(observed: Any, reads: Any, read: int, start: int, deletes: int, inserts: int, source: int) -> None:
    digest, events, starts = deletes, observed.events, observed.starts
    for base in range(source, source + inserts):
        if reads.bases[base] == N or reads.bases[base] == _AS_REFERENCE:
            return
        digest = (digest * 1_000_003 + reads.bases[base]) % (_INDEL_BIT - 7)
    where = start << _POSITION_SHIFT if deletes == inserts else ((start - 1) << _POSITION_SHIFT) + _INDEL_BIT
    count, starts[read + 1] = starts[read + 1], starts[read + 1] + 1
    if count < len(events):
        events[count, KEY], events[count, READ], events[count, START] = where + digest, read, start
        events[count, DELETES], events[count, INSERTS], events[count, SOURCE] = deletes, inserts, source
        events[count, IS_ECHO] = count > starts[read] and events[count - 1, KEY] == where + digest
        if reads.table[read].follows_mate:
            for other in range(starts[read - 1], starts[read]):
                events[count, IS_ECHO] |= events[other, KEY] == where + digest


@subroutine
def _note_break(observed: Any, reads: Any, read: int, position: int) -> None:
    _note(observed, reads, read, position - position % BREAK_BIN, 0, 0, 0)


@subroutine
def _is_telling(qualities: Any) -> bool:
    good = 0
    for quality in qualities:
        good += quality >= LEAST_BASE_QUALITY
    return good >= _SHORTEST_CLIP


@subroutine
def _room_to_left(bases: Any, base: int, reference: Any, position: int, gap: Any, most: int) -> int:
    """How far an indel at `base` of the reads and `position` of the reference can move at no cost."""
    for shift in range(most):
        last = gap.deletes + gap.inserts - shift - 1
        moved = reference[position + last] if gap.deletes else bases[base + last]
        if moved != reference[position - shift - 1]:
            return shift
    return most


@subroutine
def _note_substitutions(
    observed: Any, reads: Any, read: int, reference: Any, base: int, position: int, length: int
) -> None:
    done, lanes = 0, lane_count(reference)
    while True:
        same = first_lane(load(reads.bases, base + done) != load(reference, position + done))
        done += same
        if done >= length:
            return
        if same < lanes:
            source, at, done = base + done, position + done, done + 1
            if reads.bases[source] == _AS_REFERENCE:
                reads.bases[source] = reference[at]
            elif reference[at] != N and reads.qualities[source] >= LEAST_BASE_QUALITY:
                _note(observed, reads, read, at, 1, 1, source)


@kernel(_nrt=False)
def _walk(reads: Any, reference: Any, observed: Any) -> None:
    """Counts the events in `starts`, even if there is no room for them."""
    for number in range(len(reads.table)):
        read, observed.starts[number + 1] = reads.table[number], observed.starts[number]
        position, base = read.start, read.first_aligned
        if _is_telling(reads.qualities[read.first_base : base]):
            _note_break(observed, reads, number, position)
        for index in range(read.first_gap, read.stop_gap + 1):
            length, is_event = block_end(read, reads.gaps, index) - base, False
            deletes = inserts = 0
            if index < read.stop_gap:
                gap = reads.gaps[index]
                deletes, inserts = gap.deletes, gap.inserts
                if not (deletes and inserts) and deletes + inserts <= LONGEST_INDEL:
                    shift = _room_to_left(
                        reads.bases, base + length, reference, position + length, gap, length
                    )
                    # In a repeat that the block starts in, the indel could lie anywhere before.
                    length, is_event = (length - shift, True) if shift < length else (length, False)
            _note_substitutions(observed, reads, number, reference, base, position, length)
            position, base = position + length, base + length
            if is_event and reference[position - 1] != N:
                _note(observed, reads, number, position, deletes, inserts, base)
            if index < read.stop_gap or _is_telling(reads.qualities[base : read.stop_base]):
                _note_break(observed, reads, number, position)
            position, base = position + deletes, base + inserts
        start, end = read.start, read.end
        if read.follows_mate:
            mate = reads.table[number - 1]
            start, end = (max(start, mate.end), end) if end > mate.end else (start, min(end, mate.start))
        observed.counted[number, 0], observed.counted[number, 1] = start, max(start, end)


def observe(reads: AlignedReads, reference: NDArray[np.uint8]) -> Observed:
    """The events of reads that end at least a vector before `reference` does."""
    count = len(reads.table)
    observed = Observed(
        np.empty((2 * count, 7), np.int64), np.zeros(count + 1, np.int64), np.empty((count, 2), np.int64)
    )
    _walk(reads, reference, observed)
    if observed.starts[-1] > len(observed.events):
        observed = observed._replace(events=np.empty((observed.starts[-1], 7), np.int64))
        _walk(reads, reference, observed)
    return observed._replace(events=observed.events[: observed.starts[-1]])
