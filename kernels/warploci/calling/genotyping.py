"""Joint genotyping: a sample's prior comes from the alleles of all the others.

Allele frequencies have a Dirichlet prior, with weight 1 on the reference and the diversity theta on each
alternate allele. A lone diploid thus gets the neutral prior: theta for 0/1 and theta / 2 for 1/1.
"""

from functools import cache
from itertools import combinations_with_replacement
from math import factorial, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SNP_DIVERSITY, INDEL_DIVERSITY = 1e-3, 1.25e-4  # GATK's defaults
_MOST_ROUNDS, _SETTLED_COPIES = 50, 1e-3
_MOST_GQ = 99
_PHRED = 10 / np.log(10)


class Genotyped(NamedTuple):
    """Indexed [site, sample]: the genotype's number in VCF order, and GQ. `site_qualities` is QUAL."""

    genotypes: NDArray[np.int64]
    qualities: NDArray[np.int64]
    site_qualities: NDArray[np.float64]


@cache
def genotype_alleles(ploidy: int, alleles: int) -> NDArray[np.int64]:
    """Every genotype's alleles, shape (genotypes, ploidy), in the order of VCF's PL field."""
    return np.array(
        sorted(combinations_with_replacement(range(alleles), ploidy), key=lambda each: each[::-1])
    )


@cache
def genotype_copies(ploidy: int, alleles: int) -> NDArray[np.int64]:
    """The copies of each allele in each genotype, shape (genotypes, alleles)."""
    return (genotype_alleles(ploidy, alleles)[:, :, None] == np.arange(alleles)).sum(axis=1)


def _log_priors(weights: NDArray[np.float64], ploidy: int) -> NDArray[np.float64]:
    """The Dirichlet-multinomial over genotypes, up to a constant, from weights [..., allele]."""
    copies = genotype_copies(ploidy, weights.shape[-1])
    orders = np.array([factorial(ploidy) / prod(map(factorial, row)) for row in copies.tolist()])
    rising = np.cumulative_sum(np.log(weights[..., None] + np.arange(ploidy)), axis=-1, include_initial=True)
    return np.log(orders) + sum(rising[..., allele, column] for allele, column in enumerate(copies.T))


def _normalized(logs: NDArray[np.float64]) -> NDArray[np.float64]:
    logs = logs - logs.max(axis=-1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))


def genotype_jointly(
    likelihoods: NDArray[np.float64],
    has_reads: NDArray[np.bool_],
    diversities: NDArray[np.float64],
    ploidy: int,
    alleles: int,
) -> Genotyped:
    """The most probable genotypes, from log10 likelihoods [site, sample, genotype] and each site's theta."""
    copies = genotype_copies(ploidy, alleles)
    base_weights = np.where(np.arange(alleles) == 0, 1.0, diversities[:, None, None])
    likelihoods = likelihoods * np.log(10)
    posteriors = np.empty_like(likelihoods)
    expected = np.zeros((*has_reads.shape, alleles))
    # Each site stops by itself, so that its result does not depend on the sites beside it.
    unsettled = np.arange(len(likelihoods))
    for _ in range(_MOST_ROUNDS):
        before = expected[unsettled]
        in_others = np.maximum(before.sum(axis=1, keepdims=True) - before, 0)
        logs = _normalized(likelihoods[unsettled] + _log_priors(base_weights[unsettled] + in_others, ploidy))
        after = np.einsum("vsg,ga->vsa", np.exp(logs), copies) * has_reads[unsettled, :, None]
        posteriors[unsettled], expected[unsettled] = logs, after
        unsettled = unsettled[np.abs(after - before).max(axis=(1, 2)) > _SETTLED_COPIES]
        if not len(unsettled):
            break
    wrong = -np.expm1(posteriors.max(axis=2))
    qualities = np.rint(-10 * np.log10(np.maximum(wrong, 10 ** (-_MOST_GQ / 10)))).astype(np.int64)
    return Genotyped(
        posteriors.argmax(axis=2), qualities, -_PHRED * (posteriors[:, :, 0] * has_reads).sum(axis=1)
    )
