"""A region's candidate haplotypes: the combinations of its events that reads and contigs link together."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import DELETES, INSERTS, KEY, SOURCE, START, Observed
from warploci.calling.regions import MOST_EVENTS, Members, Regions, stop_at_gaps
from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import AlignedReads

_MOST_DRAFTS = 512
# How many haplotypes are taken on the word of one read, and of several. Each event gets one regardless.
_MOST_FROM_ONE_READ, _MOST_FROM_SEVERAL = 8, 48
_FLANK = 8
# Near a read's end a mapper clips rather than open a gap, so no indel there is no sign of the reference.
_INDEL_MARGIN = 10
_TELLING_BASES = 5


class Haplotypes(NamedTuple):
    """Bit n of a mask says that the haplotype has its region's event n. A region's first is the reference."""

    masks: NDArray[np.int64]
    region_starts: NDArray[np.int64]
    letters: NDArray[np.uint8]
    letter_starts: NDArray[np.int64]


@subroutine
def _ends_inside(read: Any, bases: Any, event: Any) -> bool:
    """Whether the read is clipped where the insertion is, and goes on as that does."""
    if read.end == event[START] and read.stop_base - read.stop_aligned >= _TELLING_BASES:
        own, inserted = read.stop_aligned, event[SOURCE]
    elif read.start == event[START] and read.first_aligned - read.first_base >= _TELLING_BASES:
        own, inserted = read.first_aligned - _TELLING_BASES, event[SOURCE] + event[INSERTS] - _TELLING_BASES
    else:
        return False
    same = 0
    for n in range(_TELLING_BASES):
        same += bases[own + n] == bases[inserted + n]
    return same == _TELLING_BASES


@kernel(_nrt=False)
def _read_patterns(reads: Any, observed: Any, regions: Any, members: Any, covered: Any, carried: Any) -> None:
    """For each member, the masks of the events that it can tell apart and of those that it has."""
    for region in range(len(regions.cores)):
        first, stop = regions.event_starts[region], regions.event_starts[region + 1]
        for member in range(members.starts[region], members.starts[region + 1]):
            read = members.reads[member]
            own, last = observed.starts[read], observed.starts[read + 1]
            for event in range(first, stop):
                key, bit = regions.events[event, KEY], 1 << (event - first)
                while own < last and observed.events[own, KEY] < key:
                    own += 1
                if (own < last and observed.events[own, KEY] == key) or (
                    regions.events[event, INSERTS] >= _TELLING_BASES
                    and _ends_inside(reads.table[read], reads.bases, regions.events[event])
                ):
                    carried[member] |= bit
                    covered[member] |= bit
                is_indel = regions.events[event, DELETES] != regions.events[event, INSERTS]
                margin = _INDEL_MARGIN if is_indel else 0
                start, end = regions.spans[event, 0] - margin, regions.spans[event, 1] + margin
                if reads.table[read].start <= start and end <= reads.table[read].end:
                    covered[member] |= bit


@subroutine
def _clashes(events: Any, first: int, mask: int) -> bool:
    """Whether two of the events overlap, or are indels at one place."""
    end, last_indel, event = 0, -1, first
    while mask:
        if mask & 1:
            start, is_indel = events[event, START], events[event, DELETES] != events[event, INSERTS]
            if start < end or (is_indel and start == last_indel):
                return True
            end, last_indel = start + events[event, DELETES], start if is_indel else last_indel
        mask, event = mask >> 1, event + 1
    return False


@kernel(_nrt=False)
def _link(
    regions: Any, starts: Any, covered: Any, carried: Any, drafts: Any, masks: Any, region_starts: Any
) -> None:
    """Merge each read, the most informative first, into the first draft that it agrees with."""
    known, has, support = drafts[0], drafts[1], drafts[2]
    total = 0
    for region in range(len(regions.cores)):
        first_event, count = regions.event_starts[region], 1
        known[0], has[0], support[0] = -1, 0, 0
        for member in range(starts[region], starts[region + 1]):
            draft = 0
            while draft < count and (
                (has[draft] ^ carried[member]) & known[draft] & covered[member]
                or (
                    carried[member] & ~has[draft]
                    and _clashes(regions.events, first_event, has[draft] | carried[member])
                )
            ):
                draft += 1
            if draft == count < _MOST_DRAFTS:
                known[draft], has[draft], support[draft], count = 0, 0, 0, count + 1
            if draft < count:
                known[draft] |= covered[member]
                has[draft] |= carried[member]
                support[draft] += 1

        masks[total], total, present = 0, total + 1, 0
        for _ in range(1, count):
            best = 1
            for draft in range(2, count):
                best = draft if support[draft] > support[best] else best
            room = _MOST_FROM_SEVERAL if support[best] > 1 else _MOST_FROM_ONE_READ
            if total - region_starts[region] < room or has[best] & ~present:
                masks[total], total, present = has[best], total + 1, present | has[best]
            support[best] = 0
        for event in range(regions.event_starts[region + 1] - first_event):
            if not present >> event & 1:
                masks[total], total = 1 << event, total + 1
        region_starts[region + 1] = total


@kernel(_nrt=False)
def _spell(regions: Any, extents: Any, haplotypes: Any, bases: Any, reference: Any) -> None:
    masks, region_starts, letters, letter_starts = haplotypes
    events, written = regions.events, 0
    for region in range(len(extents)):
        first, stop = regions.event_starts[region], regions.event_starts[region + 1]
        for haplotype in range(region_starts[region], region_starts[region + 1]):
            position = extents[region, 0]
            for event in range(first, stop + 1):
                if event < stop and not masks[haplotype] >> (event - first) & 1:
                    continue
                while position < (events[event, START] if event < stop else extents[region, 1]):
                    letters[written], written, position = reference[position], written + 1, position + 1
                if event < stop:
                    for base in range(events[event, INSERTS]):
                        letters[written], written = bases[events[event, SOURCE] + base], written + 1
                    position += events[event, DELETES]
            letter_starts[haplotype + 1] = written


def build_haplotypes(
    reads: AlignedReads, observed: Observed, regions: Regions, members: Members, reference: NDArray[np.uint8]
) -> Haplotypes:
    """Each region's haplotypes, pooled over all samples."""
    covered, carried = np.zeros((2, len(members.reads)), np.int64)
    _read_patterns(reads, observed, regions, members, covered, carried)
    # Ties are broken by the masks, so that the order of the samples does not matter.
    order = np.lexsort((carried, covered, ~np.bitwise_count(covered), members.regions()))
    masks = np.empty(len(regions.cores) * (_MOST_FROM_SEVERAL + MOST_EVENTS), np.int64)
    region_starts, drafts = np.zeros(len(regions.cores) + 1, np.int64), np.empty((3, _MOST_DRAFTS), np.int64)
    _link(regions, members.starts, covered[order], carried[order], drafts, masks, region_starts)

    # A read that was mapped without its indel runs on past where its alignment says, so flanks allow for one.
    inserts, firsts = regions.events[:, INSERTS], regions.event_starts[:-1]
    flanks = _FLANK + np.maximum.reduceat(np.abs(inserts - regions.events[:, DELETES]), firsts)
    extents = (regions.scored + flanks[:, None] * [-1, 1]).clip(0, len(reference))
    stop_at_gaps(extents, regions.cores, reference)
    longest = extents[:, 1] - extents[:, 0] + np.add.reduceat(inserts, firsts)
    letters = np.empty(longest @ np.diff(region_starts), np.uint8)
    haplotypes = Haplotypes(
        masks[: region_starts[-1]], region_starts, letters, np.zeros(region_starts[-1] + 1, np.int64)
    )
    _spell(regions, extents, haplotypes, reads.bases, reference)
    return haplotypes._replace(letters=letters[: haplotypes.letter_starts[-1]])
