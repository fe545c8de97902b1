"""From the scored reads of regions to the calls at their sites."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.annotations import RANKED, annotate
from warploci.calling.events import DELETES, INSERTS, KEY, SOURCE, START, position_of, site_of
from warploci.calling.evidence import LEFT_OUT, Alleles, Evidence, gather_evidence
from warploci.calling.genotyping import (
    MISSING,
    MOST_ALLELES,
    MOST_GQ,
    SNP_DIVERSITY,
    GenotypeTable,
    Posterior,
    genotype_jointly,
)
from warploci.calling.regions import MOST_CANDIDATES_A_SITE, Regions
from warploci.calling.repeats import repeat_at
from warploci.calling.scores import Scores
from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import AlignedReads
from warploci.formats.vcf_calls import SITE, UNSEEN_ALLELE, Calls

# A site has the events first:stop of its region.
_PLACE = np.dtype([(name, "i8") for name in ("position", "region", "first", "stop", "zone")], align=True)


class Genotyper(NamedTuple):
    """`ploidies` is [zone, sample]. `is_gvcf` asks for a flat prior, and an unseen allele's likelihoods."""

    ploidies: NDArray[np.int64]
    table: GenotypeTable
    min_quality: float
    is_gvcf: bool


class _Scratch(NamedTuple):
    evidence: Evidence
    posterior: Posterior
    of_haplotype: NDArray[np.int64]
    is_deleted: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    ranked: NDArray[np.int32]


@subroutine
def _needed_events(regions: Any, place: Any, scores: Any, most: int, events: Any) -> int:
    """List the site's best supported events that needed haplotypes have."""
    union, count = 0, 0
    for haplotype in range(scores.haplotype_starts[place.region], scores.haplotype_starts[place.region + 1]):
        union |= scores.masks[haplotype] * scores.is_needed[haplotype]
    union >>= place.first - regions.event_starts[place.region]
    for event in range(place.first, place.stop):
        better = 0
        for other in range(place.first, place.stop):
            is_better = (regions.support[other], event) > (regions.support[event], other)
            better += is_better and union >> (other - place.first) & 1
        if union >> (event - place.first) & 1 and better < most:
            events[count], count = event, count + 1
    return count


@subroutine
def _alleles_of(
    events: Any, place: Any, regions: Any, scores: Any, reference: Any, with_unseen: bool, scratch: Any
) -> Alleles:
    low, high = scores.haplotype_starts[place.region], scores.haplotype_starts[place.region + 1]
    first_bit, of_haplotype = regions.event_starts[place.region], scratch.of_haplotype[: high - low]
    start, stop, unit, diversity = regions.spans[place.first, 0], 0, 0, 0.0
    deletions = 0
    for event in range(first_bit, place.first):
        first, deletes = regions.events[event, START], regions.events[event, DELETES]
        deletions |= (
            not regions.events[event, INSERTS] and first <= place.position < first + deletes
        ) << event - first_bit
    for haplotype in range(high - low):
        scratch.is_deleted[haplotype] = scores.masks[low + haplotype] & deletions
        bits = (
            scores.masks[low + haplotype] >> (place.first - first_bit) & (1 << (place.stop - place.first)) - 1
        )
        of_haplotype[haplotype] = 0 if scores.is_needed[low + haplotype] and not bits else LEFT_OUT
    for n, event in enumerate(events):
        scratch.lengths[n + 1] = regions.events[event, INSERTS] - regions.events[event, DELETES]
        stop = max(stop, regions.spans[event, 1])
        own_unit, own_diversity = repeat_at(reference, start + 1, regions.spans[event, 1] - 1)
        if own_diversity > diversity:
            unit, diversity = own_unit, own_diversity if scratch.lengths[n + 1] else SNP_DIVERSITY
        for haplotype in range(high - low):
            if scores.is_needed[low + haplotype] and scores.masks[low + haplotype] >> (event - first_bit) & 1:
                of_haplotype[haplotype] = n + 1
    return Alleles(
        place.region,
        start,
        stop,
        len(events) + 1,
        with_unseen,
        of_haplotype,
        scratch.is_deleted,
        scratch.lengths,
        unit,
        diversity,
    )


@subroutine
def _keep_carried(events: Any, copies: Any, genotypes: Any) -> int:
    count = 0
    for n in range(len(events)):
        for row in genotypes:
            if row != MISSING and copies[row, n + 1]:
                events[count], count = events[n], count + 1
                break
    return count


@subroutine
def _record(evidence: Any, posterior: Any, ploidies: Any, table: Any, calls: Any, number: int) -> None:
    site, carriers_depth = calls.sites[number], 0
    for sample, row in enumerate(posterior.genotypes):
        at = number * len(ploidies) + sample
        first, count = (
            calls.likelihood_starts[at],
            table.counts[ploidies[sample], site.alleles] * (row != MISSING),
        )
        calls.likelihood_starts[at + 1], top = first + count, -np.inf
        calls.ploidies[number, sample], calls.depths[number, sample] = (
            ploidies[sample],
            evidence.depths[sample],
        )
        for allele in range(site.alleles if count else 0):
            calls.copies[number, sample, allele] = table.copies[row, allele]
            calls.allele_depths[number, sample, allele] = evidence.allele_depths[sample, allele]
            carriers_depth += evidence.allele_depths[sample, allele] * (
                table.copies[row, 0] < ploidies[sample]
            )
        for genotype in range(count):
            top = max(top, evidence.likelihoods[sample, genotype])
        for genotype in range(count):
            calls.likelihoods[first + genotype] = round(10 * (top - evidence.likelihoods[sample, genotype]))
        if count:
            calls.qualities[number, sample] = round(min(-10 * math.log10(posterior.doubts[sample]), MOST_GQ))
    site.QD = site.quality / carriers_depth


@kernel(_nrt=False)
def _call(
    places: Any,
    reads: Any,
    reference: Any,
    regions: Any,
    scores: Any,
    genotyper: Any,
    scratch: Any,
    calls: Any,
    chosen: Any,
) -> int:
    evidence, posterior, table, number = scratch.evidence, scratch.posterior, genotyper.table, 0
    for place in places:
        ploidies, events, quality = genotyper.ploidies[place.zone], chosen[number], 0.0
        count, tried = _needed_events(regions, place, scores, table.most_alleles - 1, events), 0
        # Alleles that nobody carries are taken out, and the site is genotyped again without them.
        while count and count != tried:
            alleles = _alleles_of(
                events[:count], place, regions, scores, reference, genotyper.is_gvcf, scratch
            )
            gather_evidence(scores, reads.table, alleles, ploidies, table, evidence)
            diversity = 1.0 if genotyper.is_gvcf else alleles.diversity
            quality = genotype_jointly(
                evidence.likelihoods,
                evidence.allele_depths,
                ploidies,
                alleles.size,
                diversity,
                table,
                posterior,
            )
            count, tried = _keep_carried(events[:count], table.copies, posterior.genotypes), count
        if count and quality >= genotyper.min_quality:
            site = calls.sites[number]
            site.position, site.quality, site.is_snp = place.position, quality, not scratch.lengths[1]
            site.alleles, site.may_stutter = count + 1 + genotyper.is_gvcf, alleles.unit > 0
            _record(evidence, posterior, ploidies, table, calls, number)
            first, stop = scores.read_starts[place.region], scores.read_starts[place.region + 1]
            annotate(
                reads,
                scores.reads[first:stop],
                evidence.favoured[first:stop],
                place.position,
                scratch.ranked,
                site,
            )
            number += 1
    return number


def _spell_alleles(
    events: list[list[int]], bases: memoryview, reference: memoryview, position: int
) -> list[str]:
    """REF and ALT for the events of one site, as short as they can be."""
    inserted = [str(bases[row[SOURCE] : row[SOURCE] + row[INSERTS]], "ascii") for row in events]
    if events[0][DELETES] == events[0][INSERTS]:
        return [chr(reference[position]), *inserted]
    allele = str(reference[position : position + 1 + max(row[DELETES] for row in events)], "ascii")
    changed = (
        allele[0] + new + allele[1 + row[DELETES] :] for row, new in zip(events, inserted, strict=True)
    )
    return [allele, *changed]


def find_sites(regions: Regions) -> NDArray[np.void]:
    """Their zones are left to fill in."""
    keys = regions.events[:, KEY]
    firsts = np.flatnonzero(np.diff(site_of(keys), prepend=-1))
    places = np.zeros(len(firsts), _PLACE)
    places["position"], places["first"], places["stop"] = (
        position_of(keys[firsts]),
        firsts,
        np.append(firsts[1:], len(keys)),
    )
    places["region"] = np.searchsorted(regions.event_starts, firsts, "right") - 1
    return places


def call_sites(
    places: NDArray[np.void],
    reads: AlignedReads,
    reference: NDArray[np.uint8],
    regions: Regions,
    scores: Scores,
    genotyper: Genotyper,
) -> tuple[Calls, list[list[str]]]:
    """The calls, and their alleles, at those of `places` where a sample differs from the reference."""
    table, samples = genotyper.table, genotyper.ploidies.shape[1]
    alleles = np.minimum(places["stop"] - places["first"] + 1, table.most_alleles) + genotyper.is_gvcf
    genotypes, shape = table.counts[-1, alleles], (len(places), samples)
    calls = Calls(
        np.zeros(len(places), SITE),
        np.zeros(shape, np.uint8),
        np.zeros((*shape, MOST_ALLELES), np.uint8),
        np.zeros((*shape, MOST_ALLELES), np.int32),
        np.zeros(shape, np.int32),
        np.zeros(shape, np.int32),
        np.empty(genotypes.sum() * samples, np.int32),
        np.zeros(len(places) * samples + 1, np.int64),
    )
    scratch = _Scratch(
        Evidence.room(samples, genotypes.max(initial=0), len(scores.reads)),
        Posterior.room(samples, genotypes.max(initial=0), len(table.firsts) - 1),
        np.empty(len(scores.masks), np.int64),
        np.empty(len(scores.masks), bool),
        np.zeros(MOST_ALLELES, np.int64),
        np.empty((RANKED + 1, len(scores.reads)), np.int32),
    )
    chosen = np.zeros((len(places), MOST_CANDIDATES_A_SITE), np.int64)
    calls = calls.first(_call(places, reads, reference, regions, scores, genotyper, scratch, calls, chosen))
    events, spelled, unseen = regions.events.tolist(), [], [UNSEEN_ALLELE] * genotyper.is_gvcf
    for numbers, (position, size) in zip(
        chosen.tolist(), calls.sites[["position", "alleles"]].tolist(), strict=False
    ):
        rows = [events[number] for number in numbers[: size - 1 - len(unseen)]]
        spelled.append(_spell_alleles(rows, reads.bases.data, reference.data, position) + unseen)
    return calls, spelled
