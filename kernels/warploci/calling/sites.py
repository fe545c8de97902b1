"""From a window's scored reads to its VCF records."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import DELETES, INSERTS, KEY, SOURCE, position_of, site_of
from warploci.calling.evidence import Evidence, Scores, gather_evidence
from warploci.calling.genotyping import (
    INDEL_DIVERSITY,
    SNP_DIVERSITY,
    genotype_alleles,
    genotype_copies,
    genotype_jointly,
)
from warploci.calling.regions import Regions
from warploci.formats.vcf_calls import Call


def _spell_alleles(
    events: NDArray[np.int64], bases: NDArray[np.uint8], reference: NDArray[np.uint8]
) -> list[str]:
    """REF and ALT for the events of one site, as short as they can be."""
    position, rows = position_of(events[:, KEY])[0], events.tolist()
    inserted = [bases[row[SOURCE] : row[SOURCE] + row[INSERTS]].tobytes().decode() for row in rows]
    if rows[0][DELETES] == rows[0][INSERTS]:
        return [chr(reference[position]), *inserted]
    allele = reference[position : position + 1 + max(row[DELETES] for row in rows)].tobytes().decode()
    return [
        allele,
        *(allele[0] + new + allele[1 + row[DELETES] :] for row, new in zip(rows, inserted, strict=True)),
    ]


def _narrowed(evidence: Evidence, sites: NDArray[np.intp], kept: NDArray[np.bool_], ploidy: int) -> Evidence:
    """Some sites with only the `kept` alleles, of which each has equally many."""
    alleles = kept.shape[1]
    possible = (genotype_copies(ploidy, alleles) * kept[:, None]).sum(axis=2) == ploidy
    genotypes, columns = (np.nonzero(mask)[1].reshape(len(sites), 1, -1) for mask in (possible, kept))
    return Evidence(
        np.take_along_axis(evidence.likelihoods[sites], genotypes, axis=2),
        np.take_along_axis(evidence.allele_depths[sites], columns, axis=2),
        evidence.depths[sites],
    )


def _genotype_sites(
    evidence: Evidence, events: NDArray[np.int64], ploidy: int, min_quality: float
) -> Iterator[tuple[NDArray[np.int64], Call]]:
    """The events and record, still unplaced, of each site to report. `events` is [site, allele, column]."""
    alleles, has_reads = events.shape[1] + 1, evidence.allele_depths.sum(axis=2) > 0
    diversities = np.where(events[:, 0, DELETES] == events[:, 0, INSERTS], SNP_DIVERSITY, INDEL_DIVERSITY)
    genotyped = genotype_jointly(evidence.likelihoods, has_reads, diversities, ploidy, alleles)
    genotypes = np.where(has_reads[:, :, None], genotype_alleles(ploidy, alleles)[genotyped.genotypes], -1)
    is_carried = np.stack([(genotypes == allele).any(axis=(1, 2)) for allele in range(alleles)], axis=1)
    is_carried[:, 0] = True
    carried = np.where(genotyped.site_qualities >= min_quality, is_carried.sum(axis=1), 1)
    # Alleles that nobody carries are taken out, and the site is genotyped again without them.
    for fewer in range(2, alleles):
        if len(sites := np.flatnonzero(carried == fewer)):
            left = events[sites][is_carried[sites, 1:]].reshape(len(sites), fewer - 1, -1)
            yield from _genotype_sites(
                _narrowed(evidence, sites, is_carried[sites], ploidy), left, ploidy, min_quality
            )
    phreds = np.rint(10 * (evidence.likelihoods.max(axis=2, keepdims=True) - evidence.likelihoods)).astype(
        np.int64
    )
    fields = (genotypes, evidence.allele_depths, evidence.depths, genotyped.qualities, phreds)
    for site in np.flatnonzero(carried == alleles):
        yield events[site], Call(0, [], genotyped.site_qualities[site], *(field[site] for field in fields))


def call_sites(
    scores: Scores,
    regions: Regions,
    bases: NDArray[np.uint8],
    reference: NDArray[np.uint8],
    owned: range,
    *,
    samples: int,
    ploidy: int,
    min_quality: float,
) -> list[Call]:
    """The records whose positions in the window are in `owned`, in order."""
    keys = regions.events[:, KEY]
    _, firsts, sizes = np.unique(site_of(keys), return_index=True, return_counts=True)
    is_owned = (position_of(keys[firsts]) >= owned.start) & (position_of(keys[firsts]) < owned.stop)
    calls = {}
    for alternates in np.unique(sizes[is_owned]).tolist():
        shares = genotype_copies(ploidy, alternates + 1) / ploidy
        numbers = firsts[is_owned & (sizes == alternates), None] + np.arange(alternates)
        homes = np.searchsorted(regions.event_starts, numbers[:, 0], "right") - 1
        spans = np.stack([regions.spans[numbers[:, 0], 0], regions.spans[numbers, 1].max(axis=1)], axis=1)
        evidence = gather_evidence(
            scores, homes, numbers - regions.event_starts[homes, None], spans, shares, samples
        )
        for events, call in _genotype_sites(evidence, regions.events[numbers], ploidy, min_quality):
            position = int(position_of(events[:, KEY])[0])
            calls[events[0, KEY]] = call._replace(
                position=position, alleles=_spell_alleles(events, bases, reference)
            )
    return [calls[key] for key in sorted(calls)]
