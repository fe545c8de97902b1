"""The prior on branch lengths, and the constant that makes all the priors one density."""

import math
import re
from typing import NamedTuple

from warploci.errors import InputError
from warploci.phylo.models import Model

DEFAULT_BRANCH_PRIOR = "gamma_dirichlet(1, 0.1)"
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"


class LengthPrior(NamedTuple):
    """A gamma distribution of the tree's length, which a flat Dirichlet divides among the branches.

    See Rannala, Zhu and Yang, Mol Biol Evol 29:325 (2012). Independent exponential branches are the case
    where the shape is the number of branches.
    """

    shape: float
    rate: float


def parse_branch_prior(text: str, branches: int) -> LengthPrior:
    compact, prior = "".join(text.lower().split()), LengthPrior(0, 0)
    if found := re.fullmatch(rf"exponential\({_NUMBER}\)", compact):
        prior = LengthPrior(float(branches), float(found[1]))
    elif found := re.fullmatch(rf"gamma_dirichlet\({_NUMBER},{_NUMBER}\)", compact):
        prior = LengthPrior(float(found[1]), float(found[2]))
    if not all(0 < value < math.inf for value in prior):
        remedy = "Write exponential(RATE) or gamma_dirichlet(SHAPE, RATE), with numbers above 0."
        raise InputError(f"Branch prior {text!r}", "cannot be read", remedy)
    return prior


def log_prior_constant(model: Model, lengths: LengthPrior, taxa: int) -> float:
    constant = lengths.shape * math.log(lengths.rate) - math.lgamma(lengths.shape) + math.lgamma(2 * taxa - 3)
    constant -= sum(map(math.log, range(3, 2 * taxa - 3, 2)))  # the number of topologies
    constant += model.alpha or 0  # the kernel subtracts the shape even where it is fixed
    constant += math.lgamma(model.rate_classes.max() + 1) if model.rates is None else 0
    return constant + (math.lgamma(model.states) if model.frequencies is None else 0)
