"""The active regions that candidates fall into, and the reads of each.

Every choice here looks only a short way along the contig, so neighbouring windows agree where they overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.candidates import Candidates
from warploci.calling.events import DELETES, INSERTS, KEY, SOURCE, START, is_indel, site_of
from warploci.calling.packed import starts_of
from warploci.device.jit import kernel, subroutine
from warploci.formats.genome import N, Spans, overlaps

MOST_EVENTS = 62  # a haplotype is a set of its region's events, in the bits of one integer
MOST_CANDIDATES_A_SITE = 12
_LONGEST_REPEAT = 150
# Events share a region if their reaches touch. Reads are scored over twice the reach.
_SNP_REACH, _INDEL_REACH = 8, 20
_GRID = 64  # a run of close events is cut at its widest gap in each such stretch


class Regions(NamedTuple):
    """Active regions, in order. Region k has the events event_starts[k]:event_starts[k + 1].

    Attributes
    ----------
    events, support
        Those of the candidates.
    spans
        For each event, what a read must cover to tell it apart: for an indel, its whole repeat.
    cores, scored
        For each region, the span of its events, and the wider one that reads are cut to.
    """

    events: NDArray[np.int64]
    support: NDArray[np.int64]
    spans: Spans
    event_starts: NDArray[np.int64]
    cores: Spans
    scored: Spans

    def chosen(self, is_chosen: NDArray[np.bool_]) -> "Regions":
        sizes = np.diff(self.event_starts)
        by_event = (column[np.repeat(is_chosen, sizes)] for column in self[:3])
        return Regions(*by_event, starts_of(sizes[is_chosen]), self.cores[is_chosen], self.scored[is_chosen])  # type: ignore[call-arg]


class Members(NamedTuple):
    """The reads of region k are reads[starts[k]:starts[k + 1]], in the order of their table."""

    reads: NDArray[np.int64]
    starts: NDArray[np.int64]

    def regions(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def find_members(reads: Spans, regions: Spans) -> Members:
    """The reads that touch each region."""
    numbers, homes = overlaps(reads, regions)
    return Members(
        numbers[np.argsort(homes, kind="stable")], starts_of(np.bincount(homes, minlength=len(regions)))
    )


@subroutine
def sample_stop(table: Any, reads: Any, first: int) -> int:
    """Where the run of reads ends that are of the same sample as reads[first]."""
    stop = first
    while stop < len(reads) and table[reads[stop]].sample == table[reads[first]].sample:
        stop += 1
    return stop


def _best_of_each(groups: NDArray[np.int64], support: NDArray[np.int64], most: int) -> NDArray[np.intp]:
    """The indexes, in order, of the `most` best supported items of each group. `groups` is sorted."""
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return np.sort(np.lexsort((-support, groups))[rank < most])


@kernel(_nrt=False)
def _measure_spans(events: Any, bases: Any, reference: Any, spans: Any) -> None:
    for n in range(len(events)):
        start, deletes, inserts = events[n, START], events[n, DELETES], events[n, INSERTS]
        end = start + deletes
        if deletes != inserts:
            for slid in range(min(_LONGEST_REPEAT, len(reference) - end - 1)):
                if reference[end] != (
                    bases[events[n, SOURCE] + slid % inserts] if inserts else reference[start + slid]
                ):
                    break
                end += 1
            start, end = start - 1, end + 1
        spans[n, 0], spans[n, 1] = start, end


@kernel(_nrt=False)
def stop_at_gaps(spans: Any, cores: Any, reference: Any) -> None:
    """End the spans around the cores at runs of N, which would fit any read."""
    for n in range(len(spans)):
        start, stop = cores[n, 0], cores[n, 1]
        while start > spans[n, 0] and not reference[start - 1] == reference[max(start - 2, 0)] == N:
            start -= 1
        while stop < spans[n, 1] and not reference[stop] == reference[min(stop + 1, len(reference) - 1)] == N:
            stop += 1
        spans[n, 0], spans[n, 1] = max(start, spans[n, 0]), min(stop, spans[n, 1])


def _region_numbers(spans: Spans, reach: NDArray[np.int64]) -> NDArray[np.int64]:
    reached = np.maximum.accumulate(spans[:, 1] + reach)[:-1]
    is_cut = np.minimum.accumulate((spans[:, 0] - reach)[::-1])[::-1][1:] >= reached
    gaps = spans[1:, 0] - np.maximum.accumulate(spans[:, 1])[:-1]
    widest = _best_of_each(spans[1:, 0] // _GRID, gaps, 1)
    # Only a long run is cut, as close events are best scored together.
    runs = np.cumulative_sum(is_cut, include_initial=True)
    run_starts = spans[np.searchsorted(runs, runs), 0]
    run_ends = spans[np.searchsorted(runs, runs, "right") - 1, 0]
    is_cut[widest] |= (gaps[widest] >= 0) & ((run_ends - run_starts)[widest] > 2 * _GRID)
    return np.cumulative_sum(is_cut, include_initial=True)


def find_regions(candidates: Candidates, bases: NDArray[np.uint8], reference: NDArray[np.uint8]) -> Regions:
    """The regions of at least one candidate. `reference` starts at a multiple of _GRID on the genome."""
    ranks = candidates.support + (candidates.is_assembled << 32)
    kept = _best_of_each(site_of(candidates.events[:, KEY]), ranks, MOST_CANDIDATES_A_SITE)
    events, ranks = candidates.events[kept], ranks[kept]
    spans = np.empty((len(events), 2), np.int64)
    _measure_spans(events, bases, reference, spans)
    reach = np.where(is_indel(events), _INDEL_REACH, _SNP_REACH)
    numbers = _region_numbers(spans, reach)
    best = _best_of_each(numbers, ranks, MOST_EVENTS)
    events, spans, reach, numbers = events[best], spans[best], reach[best], numbers[best]

    starts = np.searchsorted(numbers, np.arange(numbers[-1] + 2))
    cores = np.stack([spans[starts[:-1], 0], np.maximum.reduceat(spans[:, 1], starts[:-1])], axis=1)
    # Scoring stops short of a neighbour's events, which no haplotype here could explain.
    left = np.maximum(np.minimum.reduceat(spans[:, 0] - 2 * reach, starts[:-1]), np.append(0, cores[:-1, 1]))
    right = np.minimum(
        np.maximum.reduceat(spans[:, 1] + 2 * reach, starts[:-1]), np.append(cores[1:, 0], len(reference))
    )
    scored = np.stack([left, right], axis=1)
    stop_at_gaps(scored, cores, reference)
    return Regions(events, candidates.support[kept][best], spans, starts, cores, scored)
