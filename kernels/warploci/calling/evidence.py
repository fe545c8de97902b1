"""From the likelihoods of reads given haplotypes to those of each sample's genotypes at a site."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel

_MISMAPPING = 4.5  # no read counts for more than this, in log10, as it might belong elsewhere
_INFORMATIVE = 10**0.2  # how far ahead a read's best allele must be for AD


class Scores(NamedTuple):
    """A window's scored reads, by region. Read k has a weight for each haplotype from weight_starts[k] on."""

    weights: NDArray[np.float64]
    weight_starts: NDArray[np.int64]
    samples: NDArray[np.int64]
    spans: NDArray[np.int64]
    read_starts: NDArray[np.int64]
    masks: NDArray[np.int64]
    haplotype_starts: NDArray[np.int64]


class Evidence(NamedTuple):
    """Indexed [site, sample]: log10 likelihoods by genotype, informative reads by allele, and all reads."""

    likelihoods: NDArray[np.float64]
    allele_depths: NDArray[np.int64]
    depths: NDArray[np.int64]


def read_weights(
    likelihoods: NDArray[np.float64],
    starts: NDArray[np.int64],
    haplotype_lengths: NDArray[np.int64],
    read_lengths: NDArray[np.int64],
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each likelihood relative to its read's best, and whether any haplotype explains the read.

    Read k has the log10 likelihoods starts[k]:starts[k + 1], and `haplotype_lengths` runs beside them.
    """
    explained = np.maximum.reduceat(likelihoods, starts[:-1]) >= -4 * np.minimum(
        2, np.ceil(0.02 * read_lengths)
    )
    # The model spreads a read's start over the haplotype, which would make every read favour a deletion.
    likelihoods = likelihoods + np.log10(haplotype_lengths)
    best = np.repeat(np.maximum.reduceat(likelihoods, starts[:-1]), np.diff(starts))
    return 10 ** np.maximum(likelihoods - best, -_MISMAPPING), explained


@kernel
def _gather(scores: Any, regions: Any, bits: Any, spans: Any, shares: Any, evidence: Any) -> None:
    genotypes, alleles = shares.shape
    best = np.empty(alleles)
    for site in range(len(regions)):
        region = regions[site]
        first, stop = scores.haplotype_starts[region], scores.haplotype_starts[region + 1]
        allele_of = np.zeros(stop - first, np.int64)
        for haplotype in range(stop - first):
            for allele in range(1, alleles):
                if scores.masks[first + haplotype] >> bits[site, allele - 1] & 1:
                    allele_of[haplotype] = allele
        for read in range(scores.read_starts[region], scores.read_starts[region + 1]):
            if scores.spans[read, 1] <= spans[site, 0] or scores.spans[read, 0] >= spans[site, 1]:
                continue
            sample, top, second, leader = scores.samples[read], 0.0, 0.0, 0
            for allele in range(alleles):
                best[allele] = 0.0
            for haplotype in range(stop - first):
                weight = scores.weights[scores.weight_starts[read] + haplotype]
                best[allele_of[haplotype]] = max(best[allele_of[haplotype]], weight)
            for allele in range(alleles):
                second = max(second, min(top, best[allele]))
                if best[allele] > top:
                    top, leader = best[allele], allele
            evidence.depths[site, sample] += 1
            evidence.allele_depths[site, sample, leader] += top > _INFORMATIVE * second
            for genotype in range(genotypes):
                mixture = 0.0
                for allele in range(alleles):
                    mixture += shares[genotype, allele] * best[allele]
                evidence.likelihoods[site, sample, genotype] += math.log10(mixture)


def gather_evidence(
    scores: Scores,
    regions: NDArray[np.int64],
    bits: NDArray[np.int64],
    spans: NDArray[np.int64],
    shares: NDArray[np.float64],
    samples: int,
) -> Evidence:
    """The evidence at sites with equally many alleles. A read gives an allele its best haplotype's weight.

    Parameters
    ----------
    regions, bits, spans
        Each site's region, the bits of its alternate alleles in that region's masks, and its reference span.
    shares
        The share of each allele in each genotype.
    """
    shape = (len(regions), samples)
    evidence = Evidence(
        np.zeros((*shape, len(shares))),
        np.zeros((*shape, shares.shape[1]), np.int64),
        np.zeros(shape, np.int64),
    )
    _gather(scores, regions, bits, spans, shares, evidence)
    return evidence
