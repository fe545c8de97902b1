"""The priors, as they are written and as the sampler reads them. The defaults are those of MrBayes."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, suggest

DEFAULT_BRANCH_PRIOR = "gamma_dirichlet(1, 0.1)"
SHORTEST, LONGEST = 1e-8, 100.0
SMALLEST_ALPHA, LARGEST_ALPHA = 1e-3, 100.0
SMALLEST_SHARE = 1e-6

# Each prior's default, and the laws that it may have, with how many numbers each takes.
_CHOICES: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "branch_prior": (DEFAULT_BRANCH_PRIOR, {"gamma_dirichlet": (2, 4), "exponential": (1,), "uniform": (2,)}),
    "alpha": ("exponential(1)", {"exponential": (1,), "gamma": (2,), "uniform": (2,)}),
    "pinvar": ("uniform(0, 1)", {"uniform": (2,), "beta": (2,)}),
    "kappa": ("beta(1, 1)", {"beta": (2,)}),
    "rates": ("dirichlet(1)", {"dirichlet": (1, 6)}),
    "frequencies": ("dirichlet(1)", {"dirichlet": (1, 4, 20)}),
    "partition_rates": ("dirichlet(1)", {"dirichlet": (1,), "fixed": (0,)}),
}
_NUMBER_NAMES = {
    "gamma_dirichlet": "(SHAPE, RATE)", "exponential": "(RATE)", "uniform": "(LOW, HIGH)", "fixed": "",
    "gamma": "(SHAPE, RATE)", "beta": "(A, B)", "dirichlet": "(WEIGHT)",
}  # fmt: skip
_RANGES = {"branch_prior": (SHORTEST, LONGEST), "alpha": (SMALLEST_ALPHA, LARGEST_ALPHA), "pinvar": (0, 1)}


class Law(NamedTuple):
    name: str
    numbers: tuple[float, ...]


class LengthPrior(NamedTuple):
    """A gamma distribution of the tree's length, which a Dirichlet divides among the branches.

    See Rannala, Zhu and Yang, Mol Biol Evol 29:325 (2012). Independent branches are the case where the shape
    is the number of branches.
    """

    shape: float
    rate: float
    tip_weight: float = 1.0
    inner_weight: float = 1.0
    shortest: float = SHORTEST
    longest: float = LONGEST

    def log_constant(self, taxa: int) -> float:
        """With that of the uniform prior on topologies."""
        weights = [self.tip_weight] * taxa + [self.inner_weight] * (taxa - 3)
        constant = -len(weights) * math.log(self.longest - self.shortest)
        if self.rate:
            constant = _gamma_constant(self.shape, self.rate) + _dirichlet_constant(np.array(weights))
        return constant - sum(map(math.log, range(3, 2 * taxa - 3, 2)))


class Density(NamedTuple):
    """Of some parameters: the product of x ** power * exp(-rate * x), between `lower` and `upper`."""

    powers: NDArray
    rate: float
    lower: float
    upper: float
    log_constant: float


def _gamma_constant(shape: float, rate: float) -> float:
    return shape * math.log(rate) - math.lgamma(shape)


def _dirichlet_constant(weights: NDArray) -> float:
    return math.lgamma(weights.sum()) - sum(map(math.lgamma, weights))


def _parse(key: str, text: str) -> Law:
    laws, (least, most) = _CHOICES[key][1], _RANGES.get(key, (0, 1))
    name, _, inside = "".join(str(text).lower().split()).removesuffix(")").partition("(")
    is_written = re.fullmatch(r"((\d+\.?\d*|\.\d+)(e[-+]?\d+)?(,(?=.)|$))*", inside)
    numbers = tuple(map(float, filter(None, inside.split(",")))) if is_written else (math.nan,)
    is_right = len(numbers) in laws.get(name, ()) and all(number < math.inf for number in numbers)
    if is_right and name == "uniform":
        if numbers[0] >= most or numbers[1] <= least:
            remedy = f"Choose a range within {least:g} to {most:g}."
            raise InputError(f"The prior {text!r}", "leaves no value that is allowed", remedy, key)
        numbers = max(numbers[0], least), min(numbers[1], most)
    if not is_right or not (numbers[0] < numbers[1] if name == "uniform" else all(numbers)):
        forms = " or ".join(law + _NUMBER_NAMES[law] for law in laws)
        counts = " or ".join(map(str, laws[name])) + " " if len(laws.get(name, ())) > 1 else ""
        remedy = f"Write {forms}, with {counts}numbers above 0."
        raise InputError(f"The prior {text!r}", "cannot be read", remedy, key)
    return Law(name, numbers)


def parse_priors(
    branch_prior: str = DEFAULT_BRANCH_PRIOR, others: Mapping[str, str] | None = None
) -> dict[str, Law]:
    given = {"branch_prior": branch_prior, **(others or {})}
    for key in given.keys() - _CHOICES.keys():
        raise InputError("priors", f"there is none for {key!r}", suggest(key, _CHOICES))
    return {key: _parse(key, given.get(key, default)) for key, (default, _) in _CHOICES.items()}


def length_prior(law: Law, taxa: int) -> LengthPrior:
    branches = 2.0 * taxa - 3
    if law.name == "uniform":
        return LengthPrior(branches, 0.0, 1.0, 1.0, *map(float, law.numbers))
    if law.name == "exponential":
        return LengthPrior(branches, *law.numbers)
    shape, rate, weight, ratio = (*law.numbers, 1.0, 1.0)[:4]
    return LengthPrior(shape, rate, weight, weight * ratio)


def scalar_density(law: Law) -> Density:
    """Of the gamma distribution's shape."""
    if law.name == "uniform":
        return Density(
            np.zeros(1), 0, law.numbers[0], law.numbers[1], -math.log(law.numbers[1] - law.numbers[0])
        )
    shape, rate = (1.0, *law.numbers)[-2:]
    return Density(np.array([shape - 1]), rate, SMALLEST_ALPHA, LARGEST_ALPHA, _gamma_constant(shape, rate))


def share_density(weights: NDArray) -> Density:
    return Density(weights - 1, 0, SMALLEST_SHARE, 1, _dirichlet_constant(weights))
