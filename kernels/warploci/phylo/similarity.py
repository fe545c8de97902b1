"""A cohort's SNPs as data for a tree.

A genotype is a pair of alleles that each flip at the same rate. That makes four states, so the DNA kernels
serve: A and T stand for the homozygotes, and a heterozygote is C or G, whose order is unknown.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.pruning import prune_by_ld
from warploci.phylo.models import parse_model
from warploci.phylo.patterns import DNA, unique_patterns
from warploci.phylo.problem import Partition, Problem, check_size

logger = logging.getLogger(__name__)

SIMILARITY_NOTE = (
    "A similarity tree of SNP genotypes, not a genealogy: a recombining cohort has no single one"
)
_MAX_R2 = 0.2
_BATCH_CALLS = 1 << 22
_ONE_FLIP_AT_A_TIME = "GTR{1,1,0,0,1}+FQ"
# Sites were left out if they lack one homozygote or the other. Those that lack both would count twice.
_LEFT_OUT = {"V": 1, "B": 1, "S": -1}


def _has_both_homozygotes(dosages: NDArray) -> NDArray:
    return np.logical_and((dosages < 0.5).any(axis=1), (dosages >= 1.5).any(axis=1))


def _batches(genotypes: Genotypes) -> Iterator[NDArray]:
    markers, samples = genotypes.shape
    step = max(1, _BATCH_CALLS // samples)
    return (genotypes.dosages(start, min(start + step, markers)) for start in range(0, markers, step))


def chosen_calls(genotypes: Genotypes, threads: int | None = None) -> NDArray[np.uint8]:
    """[marker, sample] of those that show both homozygotes, pruned for linkage. 3 is a missing call."""
    usable = np.concatenate([_has_both_homozygotes(batch) for batch in _batches(genotypes)])
    if len(genotypes.samples) < 3 or not usable.any():
        problem = f"has {len(genotypes.samples)} samples, and {usable.sum()} markers with both homozygotes"
        raise InputError(genotypes.source, problem, "A tree needs at least 3 samples and one such marker.")
    check_size(genotypes.source, len(genotypes.samples))
    genotypes = genotypes.subset(markers=usable)
    genotypes = genotypes.subset(
        markers=prune_by_ld(genotypes, max_r2=_MAX_R2, device="cpu", threads=threads)
    )
    logger.info(
        "%s. Of %d markers, %d show both homozygotes, and %d of those remain after pruning to r2 <= %g",
        SIMILARITY_NOTE, len(usable), usable.sum(), genotypes.shape[0], _MAX_R2,
    )  # fmt: skip
    return np.concatenate(
        [np.nan_to_num(batch + 0.5, nan=3).astype(np.uint8) for batch in _batches(genotypes)]
    )


def similarity_problem(samples: Iterable[str], calls: NDArray[np.uint8]) -> Problem:
    patterns = unique_patterns(list(samples), DNA, DNA.encode("AST?")[calls.T])
    left_out = {int(DNA.encode(code)[0]): sign for code, sign in _LEFT_OUT.items()}
    return Problem(
        [Partition(replace(patterns, left_out=left_out), parse_model(_ONE_FLIP_AT_A_TIME))], SIMILARITY_NOTE
    )
