"""How well each read of a region fits each haplotype, and which haplotypes the samples need."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import DELETES, INSERTS
from warploci.calling.haplotypes import Haplotypes
from warploci.calling.likelihoods import packed_read_likelihoods
from warploci.calling.packed import PackedGroups, starts_of
from warploci.calling.preparation import prepare_reads
from warploci.calling.regions import Members, Regions, sample_stop
from warploci.device.jit import kernel, subroutine
from warploci.device.select import Device
from warploci.formats.aligned_reads import AlignedReads

_MISMAPPING = 4.5  # no read counts for more than this, in log10, as it might belong elsewhere
# What a sample's reads must gain, in log10, from each further event and haplotype. It is far less than the
# prior asks, since this only removes haplotypes that others can stand in for.
_SNP_PRICE, _INDEL_PRICE, _HAPLOTYPE_PRICE, _PRICE_OF_RANK = 1.0, 1.3, 0.05, 1e-3
_SMALLEST_PRODUCT = 1e-200


class Scores(NamedTuple):
    """Region k has the reads read_starts[k]:read_starts[k + 1], by sample.

    Read n of them, number reads[n] of the table, has a weight for each haplotype from weight_starts[n] on.
    """

    weights: NDArray[np.float64]
    weight_starts: NDArray[np.int64]
    reads: NDArray[np.int64]
    read_starts: NDArray[np.int64]
    masks: NDArray[np.int64]
    haplotype_starts: NDArray[np.int64]
    is_needed: NDArray[np.bool_]


@kernel(_nrt=False)
def _to_weights(
    likelihoods: Any, starts: Any, first_haplotypes: Any, lengths: Any, read_lengths: Any, explained: Any
) -> None:
    """Make each log10 likelihood relative to its read's best, and note if any haplotype explains it."""
    for read in range(len(explained)):
        own, best, first = likelihoods[starts[read] : starts[read + 1]], -np.inf, first_haplotypes[read]
        for n in range(len(own)):
            explained[read] |= own[n] >= -4 * min(2, math.ceil(0.02 * read_lengths[read]))
            # The model spreads a read's start over the haplotype, which would make all favour a deletion.
            own[n] += lengths[first + n]
            best = max(best, own[n])
        for n in range(len(own)):
            own[n] = max(own[n] - best, -_MISMAPPING)


@subroutine
def times(product: float, logarithm: float, factor: float) -> tuple[float, float]:
    """A long product, as a number and a log10 that takes it over before it underflows."""
    product *= factor
    return (product, logarithm) if product > _SMALLEST_PRODUCT else (1.0, logarithm + math.log10(product))


@subroutine
def _price(copies: Any, masks: Any, events: Any) -> float:
    union, price = 0, 0.0
    for haplotype in range(len(masks)):
        if copies[haplotype]:
            union, price = union | masks[haplotype], price + _HAPLOTYPE_PRICE + _PRICE_OF_RANK * haplotype
    for event in range(len(events)):
        if union >> event & 1:
            price += _SNP_PRICE if events[event, DELETES] == events[event, INSERTS] else _INDEL_PRICE
    return price


@subroutine
def _fit_copies(
    weights: Any, starts: Any, masks: Any, events: Any, ploidy: int, copies: Any, sums: Any
) -> None:
    """One sample's best genotype of haplotypes, found by exchanging one copy at a time."""
    for haplotype in range(len(masks)):
        copies[haplotype] = ploidy * (haplotype == 0)
    is_plain = True
    for read in range(len(starts)):
        sums[read], is_plain = ploidy * weights[starts[read]], is_plain and weights[starts[read]] > 0.5
    best = -np.inf
    while not is_plain:
        best_old = best_new = 0
        for old in range(len(masks)):
            for new in range(len(masks) if copies[old] else 0):
                product, score = 1.0, 0.0
                for read in range(len(starts)):
                    mixture = sums[read] - weights[starts[read] + old] + weights[starts[read] + new]
                    product, score = times(product, score, mixture / ploidy)
                copies[old] -= 1
                copies[new] += 1
                score += math.log10(product) - _price(copies, masks, events)
                copies[old] += 1
                copies[new] -= 1
                if score > best + _PRICE_OF_RANK / 10:
                    best, best_old, best_new = score, old, new
        if best_old == best_new:
            return
        copies[best_old] -= 1
        copies[best_new] += 1
        for read in range(len(starts)):
            sums[read] += weights[starts[read] + best_new] - weights[starts[read] + best_old]


@kernel(_nrt=False)
def _select(scores: Any, table: Any, regions: Any, zones: Any, ploidies: Any, copies: Any, sums: Any) -> None:
    for region in range(len(zones)):
        low, high = scores.haplotype_starts[region], scores.haplotype_starts[region + 1]
        events = regions.events[regions.event_starts[region] : regions.event_starts[region + 1]]
        first, reads = scores.read_starts[region], scores.reads[: scores.read_starts[region + 1]]
        scores.is_needed[high - 1], scores.is_needed[low] = high - low <= 2, True
        while high - low > 2 and first < len(reads):
            stop, sample = sample_stop(table, reads, first), table[reads[first]].sample
            ploidy = max(ploidies[zones[region, 0], sample], ploidies[zones[region, 1], sample])
            if ploidy:
                starts = scores.weight_starts[first:stop]
                _fit_copies(scores.weights, starts, scores.masks[low:high], events, ploidy, copies, sums)
                for haplotype in range(high - low):
                    scores.is_needed[low + haplotype] |= copies[haplotype] > 0
            first = stop


def score_reads(
    reads: AlignedReads,
    regions: Regions,
    members: Members,
    haplotypes: Haplotypes,
    zones: NDArray[np.intp],
    ploidies: NDArray[np.int64],
    device: Device,
) -> Scores:
    """Run each region's reads against its haplotypes. `zones` are the rows of `ploidies` at its two ends.

    A haplotype is needed if it is the reference or in some sample's best genotype.
    """
    homes = members.regions()
    packed = PackedGroups(
        *prepare_reads(reads, members.reads, regions.scored[homes]),
        haplotypes.letters,
        haplotypes.letter_starts,
        members.starts,
        haplotypes.region_starts,
    )
    likelihoods, counts = packed_read_likelihoods(packed, device=device), np.diff(haplotypes.region_starts)
    starts, explained = starts_of(counts[homes]), np.zeros(len(homes), bool)
    read_lengths = reads.table["stop_base"][members.reads] - reads.table["first_base"][members.reads]
    lengths = np.log10(np.diff(haplotypes.letter_starts))
    _to_weights(likelihoods, starts, haplotypes.region_starts[homes], lengths, read_lengths, explained)
    scores = Scores(
        np.exp(likelihoods * np.log(10)),
        starts[:-1][explained],
        members.reads[explained],
        starts_of(explained)[members.starts],
        haplotypes.masks,
        haplotypes.region_starts,
        np.zeros(len(haplotypes.masks), bool),
    )
    _select(
        scores, reads.table, regions, zones, ploidies, np.empty(counts.max(), np.int64), np.empty(len(homes))
    )
    return scores
