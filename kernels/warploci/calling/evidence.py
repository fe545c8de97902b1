"""From the weights of reads given haplotypes to the likelihoods of each sample's genotypes at a site."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.genotyping import MOST_ALLELES
from warploci.calling.regions import sample_stop
from warploci.calling.repeats import STUTTER_AGAINST_DIVERSITY, STUTTER_SHARE
from warploci.calling.scores import times
from warploci.device.jit import subroutine

_INFORMATIVE = 10**0.2  # how far ahead a read's best allele must be to count for it
ELSEWHERE, UNDECIDED = -2, -1  # in place of the allele that a read favours
LEFT_OUT = -1  # in place of a haplotype's allele


class Alleles(NamedTuple):
    """Those of a site, which the reads of `region` that touch start:stop bear on.

    `lengths` are relative to the reference, and `unit` is that of a tandem repeat here, or 0.
    `with_unseen` adds an allele that fits each read as badly as any.
    """

    region: int
    start: int
    stop: int
    size: int
    with_unseen: bool
    of_haplotype: NDArray[np.int64]
    is_deleted: NDArray[np.bool_]  # by haplotype
    lengths: NDArray[np.int64]
    unit: int
    diversity: float


class Evidence(NamedTuple):
    """At one site. By sample: log10 likelihoods of genotypes, fragments that favour each allele, and all
    fragments. By read of the region: the allele that it favours. The rest is scratch space.
    """

    likelihoods: NDArray[np.float64]
    allele_depths: NDArray[np.int32]
    depths: NDArray[np.int32]
    favoured: NDArray[np.int64]
    weights: NDArray[np.float64]
    shares: NDArray[np.float64]

    @staticmethod
    def room(samples: int, genotypes: int, reads: int) -> "Evidence":
        return Evidence(
            np.empty((samples, genotypes)),
            np.empty((samples, MOST_ALLELES), np.int32),
            np.empty(samples, np.int32),
            np.empty(reads, np.int64),
            np.empty((reads, MOST_ALLELES)),
            np.empty(MOST_ALLELES),
        )


@subroutine
def _lead(weights: Any) -> tuple[int, float]:
    """The best allele, or UNDECIDED, and how many times better it is than the next."""
    top, second, leader = 0.0, 0.0, 0
    for allele in range(len(weights)):
        second = max(second, min(top, weights[allele]))
        if weights[allele] > top:
            top, leader = weights[allele], allele
    return leader if top > _INFORMATIVE * second else UNDECIDED, top / second


@subroutine
def _join_mates(weights: Any, mate: Any) -> None:
    """Mates that agree may share an error of PCR, so only the surer one counts. Others cancel out."""
    (own_allele, own_lead), (mate_allele, mate_lead) = _lead(weights), _lead(mate)
    for allele in range(len(weights)):
        if own_allele != mate_allele:
            weights[allele] *= mate[allele]
        elif mate_lead > own_lead:
            weights[allele] = mate[allele]


@subroutine
def _weigh_fragments(
    scores: Any, table: Any, first: int, stop: int, alleles: Any, is_present: bool, evidence: Any
) -> int:
    """Fill `evidence.weights` for one sample's reads. An allele gets the weight of its best haplotype.

    Returns the fragments, or 0 if all of them fit a deletion of the site.
    """
    count, last, has_site = 0, -2, False
    for n in range(first, stop):
        number, weights = scores.reads[n], evidence.weights[count, : alleles.size]
        read, evidence.favoured[n] = table[number], ELSEWHERE
        start, end = (
            read.start - read.first_aligned + read.first_base,
            read.end + read.stop_base - read.stop_aligned,
        )
        if end <= alleles.start or start >= alleles.stop or not is_present:
            continue
        for allele in range(alleles.size):
            weights[allele] = 0.0
        with_site = without_site = 0.0
        for haplotype, allele in enumerate(alleles.of_haplotype):
            if allele != LEFT_OUT:
                weight = scores.weights[scores.weight_starts[n] + haplotype]
                weights[allele] = max(weights[allele], weight)
                with_site = max(with_site, weight * (not alleles.is_deleted[haplotype]))
                without_site = max(without_site, weight * alleles.is_deleted[haplotype])
        has_site |= with_site > _INFORMATIVE * without_site
        evidence.favoured[n] = _lead(weights)[0]
        if read.follows_mate and last == number - 1:
            _join_mates(evidence.weights[count - 1, : alleles.size], weights)
        else:
            count, last = count + 1, number
    return count * has_site


@subroutine
def _log_likelihood(weights: Any, shares: Any) -> float:
    product, total = 1.0, 0.0
    for fragment in range(len(weights)):
        mixture = 0.0
        for allele in range(len(shares)):
            mixture += shares[allele] * weights[fragment, allele]
        product, total = times(product, total, mixture)
    return total + math.log10(product)


@subroutine
def _genotype_likelihood(weights: Any, copies: Any, ploidy: int, alleles: Any, shares: Any) -> float:
    """A mixture of a clean sample, and in a repeat one in which some molecules have slipped by a unit."""
    for allele in range(len(shares)):
        shares[allele] = copies[allele] / ploidy
    clean, has_slipped = _log_likelihood(weights, shares), False
    for allele in range(alleles.size if alleles.unit else 0):
        for other in range(alleles.size):
            if copies[allele] and abs(alleles.lengths[allele] - alleles.lengths[other]) == alleles.unit:
                moved, has_slipped = STUTTER_SHARE * copies[allele] / ploidy, True
                shares[allele], shares[other] = max(shares[allele] - moved, 0.0), shares[other] + moved
    if not has_slipped:
        return clean
    slipped = _log_likelihood(weights, shares) + math.log10(STUTTER_AGAINST_DIVERSITY * alleles.diversity)
    return max(clean, slipped) + math.log10(1 + 10 ** -abs(clean - slipped))


@subroutine
def gather_evidence(
    scores: Any, table: Any, alleles: Any, ploidies: Any, genotypes: Any, evidence: Any
) -> None:
    for sample in range(len(ploidies)):
        evidence.depths[sample] = 0
        for allele in range(MOST_ALLELES):
            evidence.allele_depths[sample, allele] = 0
    first, reads = scores.read_starts[alleles.region], scores.reads[: scores.read_starts[alleles.region + 1]]
    seen, shares = alleles.size, evidence.shares[: alleles.size + alleles.with_unseen]
    while first < len(reads):
        stop, sample = sample_stop(table, reads, first), table[reads[first]].sample
        ploidy = ploidies[sample]
        count = _weigh_fragments(scores, table, first, stop, alleles, ploidy > 0, evidence)
        evidence.depths[sample], first = count, stop
        for fragment in range(count):
            weights = evidence.weights[fragment]
            allele, weights[seen] = _lead(weights[:seen])[0], 1.0
            if allele != UNDECIDED:
                evidence.allele_depths[sample, allele] += 1
            for allele in range(seen):
                weights[seen] = min(weights[seen], weights[allele])
        for genotype in range(genotypes.counts[ploidy, len(shares)] if count else 0):
            copies = genotypes.copies[genotypes.firsts[ploidy] + genotype]
            evidence.likelihoods[sample, genotype] = _genotype_likelihood(
                evidence.weights[:count], copies, ploidy, alleles, shares
            )
