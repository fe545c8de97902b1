"""The splits of sampled trees: how often each occurs, and how long its branch is."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.atlas import clade_keys
from warploci.phylo.diagnostics import effective_size, median, shortest_interval
from warploci.phylo.state import Trees


class Branch(NamedTuple):
    """`members` are the taxa on the side without the first. The lengths are over the trees that have it."""

    members: list[int]
    probability: float
    standard_deviation: float  # of the probability, between runs
    length_mean: float
    length_median: float
    length_lower_95: float
    length_upper_95: float


class Splits:
    """`numbers` is [run, sample, branch]: which split each branch is. `frequencies` is [run, split]."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self.taxa = trees, (trees.nodes.shape[-1] + 3) // 2
        self._keys = clade_keys(trees.nodes, trees.sizes)
        _, self._first, self.numbers = np.unique(self._keys, return_index=True, return_inverse=True)
        counts = [np.bincount(run.ravel(), minlength=len(self._first)) for run in self.numbers]
        self.frequencies = np.array(counts) / trees.nodes.shape[1]
        self.probabilities = self.frequencies.mean(axis=0)

    @cached_property
    def _lengths(self) -> tuple[NDArray, NDArray]:
        numbers = self.numbers.ravel()
        starts = np.cumulative_sum(np.bincount(numbers), include_initial=True)
        return self.trees.lengths.ravel()[np.argsort(numbers, kind="stable")], starts

    def branch(self, split: int) -> Branch:
        run, sample, start = np.unravel_index(self._first[split], self.numbers.shape)
        nodes = self.trees.nodes[run, sample, start : start + self.trees.sizes[run, sample, start]]
        ordered, starts = self._lengths
        lengths = ordered[starts[split] : starts[split + 1]].astype(float)
        figures = (
            self.probabilities[split],
            self.frequencies[:, split].std(ddof=1),
            lengths.mean(),
            median(lengths),
        )
        return Branch(
            sorted(nodes[nodes < self.taxa].tolist()), *map(float, figures), *shortest_interval(lengths)
        )  # type: ignore[call-arg]

    def branches(self, splits: Iterable[int]) -> list[Branch]:
        return list(map(self.branch, splits))

    def errors(self, splits: NDArray) -> NDArray:
        """The Monte Carlo standard errors of their probabilities."""
        column = np.full(len(self.probabilities), -1, np.int32)
        column[splits] = np.arange(len(splits))
        present = np.zeros((*self.numbers.shape[:2], len(splits) + 1), bool)
        np.put_along_axis(present, column[self.numbers], True, axis=-1)
        return np.sqrt(
            self.probabilities[splits] * (1 - self.probabilities[splits]) / effective_size(present[..., :-1])
        )

    def most_credible(self) -> NDArray:
        """The splits of the sampled tree for which the product of their probabilities is largest."""
        numbers = self.numbers.reshape(-1, self.numbers.shape[-1])
        return numbers[np.log(self.probabilities)[numbers].sum(axis=1).argmax()]

    def topologies(self) -> list[tuple[float, int, int]]:
        """Each topology's probability, largest first, and a run and a sample that have it."""
        _, first, counts = np.unique(self._keys.sum(axis=-1), return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        runs, samples = np.divmod(first[order], self.numbers.shape[1])
        return list(
            zip((counts[order] / counts.sum()).tolist(), runs.tolist(), samples.tolist(), strict=True)
        )
