"""Candidate events, pooled over the cohort, and the active regions that they fall into.

Every choice here looks only a short way along the contig, so neighbouring windows agree where they overlap.
"""

from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import DELETES, INSERTS, KEY, READ, SOURCE, START, Observed, position_of, site_of
from warploci.device.jit import kernel
from warploci.formats.aligned_reads import AlignedReads

MOST_EVENTS = 62  # a haplotype is a set of its region's events, in the bits of one integer
_LEAST_READS = 2
_LEAST_SHARE_OF_A_COPY = 0.2  # of the reads that one chromosome copy is expected to give
_LEAST_POOLED_READS, _LEAST_POOLED_SHARE = 3, 0.05
_MOST_ALTERNATES, _MOST_GENOTYPES = 6, 1024
_LONGEST_REPEAT = 150
# Events share a region if their reaches touch. Reads are scored over twice the reach.
_SNP_REACH, _INDEL_REACH = 8, 20
_GRID = 64  # a run of close events is cut at its widest gap in each such stretch


class Regions(NamedTuple):
    """Active regions, in order. Region k has the events event_starts[k]:event_starts[k + 1].

    Attributes
    ----------
    events
        One row of `Observed.events` for each candidate.
    spans
        For each event, what a read must cover to tell it apart: for an indel, its whole repeat.
    cores, scored
        For each region, the span of its events, and the wider one that reads are cut to.
    """

    events: NDArray[np.int64]
    spans: NDArray[np.int64]
    event_starts: NDArray[np.int64]
    cores: NDArray[np.int64]
    scored: NDArray[np.int64]


def _best_of_each(groups: NDArray[np.int64], support: NDArray[np.int64], most: int) -> NDArray[np.intp]:
    """The indexes, in order, of the `most` best supported items of each group. `groups` is sorted."""
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return np.sort(np.lexsort((-support, groups))[rank < most])


def _depths(aligned: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
    begun, ended = (np.searchsorted(np.sort(aligned[:, side]), positions, "right") for side in (0, 1))
    return begun - ended


def _candidates(
    reads: AlignedReads, observed: Observed, ploidy: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The events that one sample or the pooled cohort shows too often for errors, and their read counts."""
    events = observed.events[np.argsort(observed.events[:, KEY], kind="stable")]
    keys, samples = events[:, KEY], reads.samples[events[:, READ]]
    is_new = np.diff(keys, prepend=-1) != 0
    firsts, event_numbers = np.flatnonzero(is_new), np.cumsum(is_new) - 1
    pooled = np.diff(firsts, append=len(keys))
    pooled_depths = _depths(observed.aligned, position_of(keys[firsts]))
    chosen = pooled >= np.maximum(_LEAST_POOLED_READS, _LEAST_POOLED_SHARE * pooled_depths)

    runs = np.flatnonzero(is_new | (np.diff(samples, prepend=-1) != 0))
    counts = np.diff(runs, append=len(keys))
    runs, counts = runs[counts >= _LEAST_READS], counts[counts >= _LEAST_READS]
    # The samples are laid end to end on one axis, so that one search serves them all.
    depths = _depths(
        observed.aligned + (reads.samples[:, None] << 32), position_of(keys[runs]) + (samples[runs] << 32)
    )
    chosen[event_numbers[runs[counts >= _LEAST_SHARE_OF_A_COPY / max(ploidy, 2) * depths]]] = True

    firsts, pooled = firsts[chosen], pooled[chosen]
    most = sum(comb(ploidy + n, n) <= _MOST_GENOTYPES for n in range(1, _MOST_ALTERNATES + 1))
    kept = _best_of_each(site_of(keys[firsts]), pooled, most)
    return events[firsts[kept]], pooled[kept]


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


def _region_numbers(spans: NDArray[np.int64], reach: NDArray[np.int64], offset: int) -> NDArray[np.int64]:
    reached = np.maximum.accumulate(spans[:, 1] + reach)[:-1]
    is_cut = np.minimum.accumulate((spans[:, 0] - reach)[::-1])[::-1][1:] >= reached
    gaps = spans[1:, 0] - np.maximum.accumulate(spans[:, 1])[:-1]
    widest = _best_of_each((spans[1:, 0] + offset) // _GRID, gaps, 1)
    # Only a long run is cut, as close events are best scored together.
    runs = np.cumulative_sum(is_cut, include_initial=True)
    run_starts = spans[np.searchsorted(runs, runs), 0]
    run_ends = spans[np.searchsorted(runs, runs, "right") - 1, 0]
    is_cut[widest] |= (gaps[widest] >= 0) & ((run_ends - run_starts)[widest] > 2 * _GRID)
    return np.cumulative_sum(is_cut, include_initial=True)


def find_regions(
    reads: AlignedReads, observed: Observed, reference: NDArray[np.uint8], offset: int, ploidy: int
) -> Regions | None:
    """The active regions of a window that starts at `offset` on its contig, if it has any."""
    events, support = _candidates(reads, observed, ploidy)
    if not len(events):
        return None
    spans = np.empty((len(events), 2), np.int64)
    _measure_spans(events, reads.bases, reference, spans)
    reach = np.where(events[:, DELETES] == events[:, INSERTS], _SNP_REACH, _INDEL_REACH)
    numbers = _region_numbers(spans, reach, offset)
    kept = _best_of_each(numbers, support, MOST_EVENTS)
    events, spans, reach, numbers = events[kept], spans[kept], reach[kept], numbers[kept]

    starts = np.searchsorted(numbers, np.arange(numbers[-1] + 2))
    cores = np.stack([spans[starts[:-1], 0], np.maximum.reduceat(spans[:, 1], starts[:-1])], axis=1)
    # Scoring stops short of a neighbour's events, which no haplotype here could explain.
    left = np.maximum(np.minimum.reduceat(spans[:, 0] - 2 * reach, starts[:-1]), np.append(0, cores[:-1, 1]))
    right = np.minimum(
        np.maximum.reduceat(spans[:, 1] + 2 * reach, starts[:-1]), np.append(cores[1:, 0], len(reference))
    )
    return Regions(events, spans, starts, cores, np.stack([left, right], axis=1))
