"""Joint genotyping: a sample's prior comes from the alleles of all the others.

Allele frequencies have a Dirichlet prior, with weight 1 on the reference and the diversity theta on each
alternate allele. A lone diploid thus gets the neutral prior: theta for 0/1 and theta / 2 for 1/1.
"""

import math
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine

SNP_DIVERSITY, INDEL_DIVERSITY = 1e-3, 1.25e-4  # GATK's defaults
MOST_ALLELES = 8  # the reference, six alternates, and a gVCF's stand-in for all others
MOST_GQ = 99
MISSING = -1
_MOST_GENOTYPES = 1024
_MOST_ROUNDS, _SETTLED_COPIES = 50, 1e-3


class GenotypeTable(NamedTuple):
    """The genotypes of a ploidy are rows of `copies` from firsts[ploidy] on, in the order of VCF's PL.

    The first counts[ploidy, n] of them hold only the first n alleles. A site has up to `most_alleles`.
    """

    copies: NDArray[np.uint8]
    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]
    most_alleles: int


def genotype_table(ploidies: NDArray[np.int64]) -> GenotypeTable:
    highest, rows = int(ploidies.max()), []  # type: ignore[var-annotated]
    counts = [[math.comb(max(p + n - 1, 0), p) for n in range(MOST_ALLELES + 1)] for p in range(highest + 1)]
    most = max(n for n in range(MOST_ALLELES) if counts[highest][n] <= _MOST_GENOTYPES)
    firsts = np.zeros(highest + 1, np.int64)
    for ploidy in np.unique(ploidies).tolist():
        firsts[ploidy] = len(rows)
        ordered = sorted(combinations_with_replacement(range(most + 1), ploidy), key=lambda each: each[::-1])
        rows += [[each.count(allele) for allele in range(MOST_ALLELES)] for each in ordered]
    return GenotypeTable(np.array(rows, np.uint8), firsts, np.array(counts), most)


class Posterior(NamedTuple):
    """At one site, by sample: the row of its genotype in the table or MISSING, and the chance that this is
    wrong. The rest is scratch space.
    """

    genotypes: NDArray[np.int64]
    doubts: NDArray[np.float64]
    relative: NDArray[np.float64]
    expected: NDArray[np.float64]
    totals: NDArray[np.float64]
    rising: NDArray[np.float64]

    @staticmethod
    def room(samples: int, genotypes: int, ploidy: int) -> "Posterior":
        shapes: tuple[Any, ...] = (
            samples,
            (samples, genotypes),
            (samples, MOST_ALLELES),
            (3, MOST_ALLELES),
            (MOST_ALLELES, ploidy + 1),
        )
        return Posterior(np.empty(samples, np.int64), *map(np.empty, shapes))


@subroutine
def _update(sample: int, ploidy: int, alleles: int, diversity: float, table: Any, posterior: Any) -> float:
    """One sample's posterior given the others of the last round. Returns how far its copies moved."""
    rising, expected, totals = posterior.rising, posterior.expected[sample], posterior.totals
    scale = 1.0
    for allele in range(alleles):
        scale += totals[0, allele]
    # The Dirichlet-multinomial is a product of these over the alleles.
    for allele in range(alleles):
        weight = (diversity if allele else 1.0) + max(totals[0, allele] - expected[allele], 0.0)
        rising[allele, 0] = 1.0
        for n in range(ploidy):
            rising[allele, n + 1] = rising[allele, n] * (weight + n) / ((n + 1) * scale)
    first, best, rest, moved = table.firsts[ploidy], 0.0, 0.0, 0.0
    for allele in range(alleles):
        totals[2, allele] = 0.0
    for genotype in range(table.counts[ploidy, alleles]):
        chance = posterior.relative[sample, genotype]
        for allele in range(alleles):
            chance *= rising[allele, table.copies[first + genotype, allele]]
        for allele in range(alleles):
            totals[2, allele] += chance * table.copies[first + genotype, allele]
        rest += min(best, chance)
        if chance > best:
            best, posterior.genotypes[sample] = chance, first + genotype
    posterior.doubts[sample] = rest / (best + rest)
    for allele in range(alleles):
        copies = totals[2, allele] / (best + rest)
        moved, expected[allele] = max(moved, abs(copies - expected[allele])), copies
        totals[1, allele] += copies
    return moved


@subroutine
def _site_quality(
    likelihoods: Any, ploidies: Any, alleles: int, diversity: float, table: Any, posterior: Any
) -> float:
    """By P(data) = P(data | G) P(G) / P(G | data) at the best genotypes G (Chib 1995)."""
    odds, all_copies = 0.0, 0
    for allele in range(alleles):
        copies = 0
        for row in posterior.genotypes:
            if row != MISSING:
                copies += table.copies[row, allele]
                odds -= math.lgamma(table.copies[row, allele] + 1.0)
        weight = diversity if allele else 1.0
        odds, all_copies = odds + math.lgamma(weight + copies) - math.lgamma(weight), all_copies + copies
    for sample, row in enumerate(posterior.genotypes):
        if row != MISSING:
            gain = likelihoods[sample, row - table.firsts[ploidies[sample]]] - likelihoods[sample, 0]
            odds += (
                gain * math.log(10)
                + math.lgamma(ploidies[sample] + 1.0)
                - math.log1p(-posterior.doubts[sample])
            )
    return max(10 * (odds - math.lgamma(1.0 + all_copies)) / math.log(10), 0.0)


@subroutine
def genotype_jointly(
    likelihoods: Any,
    allele_depths: Any,
    ploidies: Any,
    alleles: int,
    diversity: float,
    table: Any,
    posterior: Any,
) -> float:
    """Fill `posterior` from log10 likelihoods [sample, genotype], and return QUAL.

    A sample is MISSING if none of its reads favours an allele.
    """
    for sample in range(len(ploidies)):
        posterior.genotypes[sample], top = MISSING, -np.inf
        for allele in range(alleles):
            posterior.expected[sample, allele] = posterior.totals[1, allele] = 0.0
            if allele_depths[sample, allele]:
                posterior.genotypes[sample] = 0
        count = table.counts[ploidies[sample], alleles] if posterior.genotypes[sample] != MISSING else 0
        for genotype in range(count):
            top = max(top, likelihoods[sample, genotype])
        for genotype in range(count):
            posterior.relative[sample, genotype] = math.exp(
                (likelihoods[sample, genotype] - top) * math.log(10)
            )
    for _ in range(_MOST_ROUNDS):
        moved = 0.0
        for allele in range(alleles):
            posterior.totals[0, allele], posterior.totals[1, allele] = posterior.totals[1, allele], 0.0
        for sample in range(len(ploidies)):
            if posterior.genotypes[sample] != MISSING:
                moved = max(moved, _update(sample, ploidies[sample], alleles, diversity, table, posterior))
        if moved < _SETTLED_COPIES:
            break
    return _site_quality(likelihoods, ploidies, alleles, diversity, table, posterior)
