"""Summaries of sampled trees and parameters, and the verdict on whether the runs have converged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.diagnostics import effective_size, median, scale_reduction, shortest_interval
from warploci.phylo.newick import sampled_tree, summary_tree
from warploci.phylo.splits import Branch, Splits
from warploci.phylo.state import Trees

BURN_IN = 0.25
GENERATIONS_A_TAXON = 2000
_RAREST_SPLIT = 0.001
_COMMON_SPLIT = 0.1  # in at least one run; only these count toward agreement
_SETTLED_MATRIX = 0.05  # a matrix so nearly always or never chosen has too few changes to be judged by


class Check(NamedTuple):
    name: str
    value: float
    limit: float
    passed: bool


@dataclass(frozen=True)
class TreePosterior:
    """The samples of an analysis, burn-in included. Summaries leave out the first quarter.

    `traces` has [run, sample] for the likelihood, the prior and each sampled parameter, named as in MrBayes.
    """

    taxa: list[str]
    generations: NDArray
    samples: Trees
    traces: dict[str, NDArray]
    note: str = ""

    @property
    def burn_in(self) -> int:
        """In samples."""
        return int(BURN_IN * len(self.generations))

    @cached_property
    def parameters(self) -> dict[str, NDArray]:
        """A table with a row for each parameter."""
        names = [name for name in self.traces if name not in ("lnLike", "lnPrior")]
        draws = np.stack([self.traces[name][:, self.burn_in :] for name in names], axis=-1, dtype=float)
        lower, upper = np.transpose([shortest_interval(draws[..., column]) for column in range(len(names))])
        return {
            "parameter": np.array(names),
            "mean": draws.mean(axis=(0, 1)),
            "standard_deviation": draws.std(axis=(0, 1), ddof=1),
            "median": np.array([median(draws[..., column]) for column in range(len(names))]),
            "lower_95": lower,
            "upper_95": upper,
            "ess": effective_size(draws),
            "psrf": scale_reduction(draws),
        }

    @cached_property
    def all_splits(self) -> Splits:
        return Splits(Trees(*(array[:, self.burn_in :] for array in self.samples)))

    @cached_property
    def branches(self) -> list[Branch]:
        """The inner ones with a probability of at least 0.001, largest first."""
        found = self.all_splits.branches(np.flatnonzero(self.all_splits.probabilities >= _RAREST_SPLIT))
        inner = (branch for branch in found if 1 < len(branch.members) < len(self.taxa) - 1)
        return sorted(inner, key=lambda branch: (-branch.probability, branch.members))

    @cached_property
    def splits(self) -> dict[tuple[str, ...], float]:
        """The probabilities of `branches`, by the split's side without the first taxon."""
        return {tuple(self.taxa[n] for n in branch.members): branch.probability for branch in self.branches}

    @cached_property
    def checks(self) -> list[Check]:
        """What must all hold for the runs to count as converged."""
        frequencies, table = self.all_splits.frequencies, self.parameters
        common = (frequencies.max(axis=0) >= _COMMON_SPLIT) & (frequencies.min(axis=0) < 1)
        certain = max(0, np.sum(frequencies.min(axis=0) == 1) - len(self.taxa))
        spread = frequencies[:, common].std(axis=0, ddof=1).sum() / max(1, common.sum() + certain)
        error = self.all_splits.errors(np.flatnonzero(common)).max(initial=0)
        is_matrix = np.char.startswith(table["parameter"], "aamodel")
        judged = ~is_matrix | (table["standard_deviation"] ** 2 > _SETTLED_MATRIX)
        ess, psrf = table["ess"][judged].min(), table["psrf"][judged].max()
        return [
            Check("split_disagreement", float(spread), 0.01, bool(spread <= 0.01)),
            Check("largest_split_error", float(error), 0.008, bool(error <= 0.008)),
            Check("smallest_ess", float(ess), 200, bool(ess >= 200)),
            Check("largest_psrf", float(psrf), 1.01, bool(psrf <= 1.01)),
        ]

    @property
    def converged(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def least_generations(self) -> int:
        """Runs that agree any sooner may all be on a lesser peak, so sampling does not stop by itself."""
        return GENERATIONS_A_TAXON * len(self.taxa)

    @property
    def parameter_lag(self) -> float:
        """How many times more sampling the parameters lack than the splits do."""
        _, error, ess, _ = self.checks
        of_splits = max(self.least_generations / self.generations[-1], (error.value / error.limit) ** 2)
        # The limit on the PSRF takes about twice the least ESS.
        return float(np.nan_to_num(2 * ess.limit / ess.value / of_splits, nan=1))

    @cached_property
    def majority(self) -> list[Branch]:
        return self.all_splits.branches(np.flatnonzero(self.all_splits.probabilities > 0.5))

    def consensus(self) -> str:
        """The majority-rule tree in Newick, with tips numbered from 1 and comments that FigTree shows."""
        return summary_tree(self.majority)

    def most_credible(self) -> str:
        """Likewise, the sampled tree with the largest product of its splits' probabilities."""
        return summary_tree(self.all_splits.branches(self.all_splits.most_credible()))

    def topologies(self) -> Iterator[tuple[float, str]]:
        """Each sampled topology's probability, largest first, and its Newick."""
        for probability, run, sample in self.all_splits.topologies():
            yield probability, sampled_tree(self.all_splits.trees.nodes[run, sample])

    def trees(self, run: int) -> Iterator[str]:
        """Each sample of a run in Newick, with tips numbered from 1."""
        return map(sampled_tree, self.samples.nodes[run], self.samples.lengths[run])
