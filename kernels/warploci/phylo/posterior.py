"""Summaries of sampled trees and parameters, and the verdict on whether the runs have converged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo import spectrum, state
from warploci.phylo.diagnostics import effective_size, scale_reduction, shortest_interval
from warploci.phylo.problem import Problem
from warploci.phylo.state import Samples

BURN_IN = 0.25
_RAREST_SPLIT = 0.001
_COMMON_SPLIT = 0.1  # in at least one run; only these count toward agreement
_SPLITS_AT_ONCE = 64


class Check(NamedTuple):
    name: str
    value: float
    limit: float
    passed: bool


class _Splits(NamedTuple):
    numbers: NDArray  # [run, sample, branch]: which split each branch is
    first: NDArray  # [split]: where in `numbers`, flattened, it first occurs
    frequencies: NDArray  # [run, split]


@dataclass(frozen=True)
class TreePosterior:
    """The samples of an analysis, burn-in included. Summaries leave out the first quarter."""

    problem: Problem
    samples: Samples
    interval: int  # generations between samples

    @property
    def taxa(self) -> list[str]:
        return self.problem.patterns.taxa

    @property
    def generations(self) -> NDArray:
        """The generation of each sample."""
        return self.interval * np.arange(self.samples.nodes.shape[1])

    def _kept(self, array: NDArray) -> NDArray:
        return array[:, int(BURN_IN * array.shape[1]) :]

    @cached_property
    def traces(self) -> dict[str, NDArray]:
        """[run, sample] for the likelihood, the prior and each sampled parameter, named as in MrBayes."""
        model, letters, values = (
            self.problem.model,
            self.problem.patterns.alphabet.letters,
            self.samples.values,
        )
        parameters = np.moveaxis(values[..., state.PARAMETERS :], -1, 0)
        traces = {"lnLike": values[..., state.LOG_LIKELIHOOD], "lnPrior": values[..., state.LOG_PRIOR]}
        traces["TL"] = self.samples.lengths.sum(axis=-1, dtype=float)
        if model.rates is None and model.rate_classes.max() == 1:
            traces["kappa"] = parameters[spectrum.RATES + 1] / parameters[spectrum.RATES]
        elif model.rates is None:
            pairs = np.triu_indices(model.states, 1)
            rates = parameters[spectrum.RATES + model.rate_classes[pairs]]
            for i, j, rate in zip(*pairs, rates / rates.sum(axis=0), strict=True):
                traces[f"r({letters[i]}<->{letters[j]})"] = rate
        if model.frequencies is None:
            traces |= {
                f"pi({letter})": parameters[spectrum.FREQUENCIES + i] for i, letter in enumerate(letters)
            }
        if model.alpha is None:
            traces["alpha"] = parameters[spectrum.ALPHA]
        if model.invariant is None:
            traces["pinvar"] = parameters[spectrum.INVARIANT]
        return traces

    @cached_property
    def parameters(self) -> dict[str, NDArray]:
        """A table with a row for each parameter."""
        names = [name for name in self.traces if name not in ("lnLike", "lnPrior")]
        draws = self._kept(np.stack([self.traces[name] for name in names], axis=-1))
        lower, upper = np.transpose([shortest_interval(draws[..., column]) for column in range(len(names))])
        return {
            "parameter": np.array(names),
            "mean": draws.mean(axis=(0, 1)),
            "standard_deviation": draws.std(axis=(0, 1), ddof=1),
            "median": np.median(draws, axis=(0, 1)),
            "lower_95": lower,
            "upper_95": upper,
            "ess": effective_size(draws),
            "psrf": scale_reduction(draws),
        }

    @cached_property
    def _splits(self) -> _Splits:
        """A split is known by the sum of random 64-bit keys of its taxa, which a prefix sum gives for all."""
        nodes, sizes = self._kept(self.samples.nodes), self._kept(self.samples.sizes)
        keys = np.zeros(2 * len(self.taxa), np.uint64)
        keys[: len(self.taxa)] = np.random.default_rng(0).integers(
            2**64, size=len(self.taxa), dtype=np.uint64
        )
        sums = np.cumulative_sum(keys[nodes], axis=-1, include_initial=True)
        hashes = np.take_along_axis(sums, np.arange(nodes.shape[-1]) + sizes, axis=-1) - sums[..., :-1]
        _, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
        counts = [np.bincount(run.ravel(), minlength=len(first)) for run in numbers]
        return _Splits(numbers, first, np.array(counts) / nodes.shape[1])

    def _members(self, split: np.intp) -> list[int]:
        """The taxa below a branch. That is the side without the first taxon, except on that taxon's own."""
        run, sample, start = np.unravel_index(self._splits.first[split], self._splits.numbers.shape)
        size = self._kept(self.samples.sizes)[run, sample, start]
        nodes = self._kept(self.samples.nodes)[run, sample, start : start + size]
        return sorted(nodes[nodes < len(self.taxa)].tolist())

    @cached_property
    def splits(self) -> dict[tuple[str, ...], float]:
        """Probabilities of at least 0.001, largest first, by the split's side without the first taxon."""
        probabilities = self._splits.frequencies.mean(axis=0)
        found = [
            (-probabilities[n], self._members(n)) for n in np.flatnonzero(probabilities >= _RAREST_SPLIT)
        ]
        return {tuple(self.taxa[i] for i in side): -float(p) for p, side in sorted(found) if len(side) > 1}

    def _split_errors(self, splits: NDArray) -> Iterator[float]:
        """The largest Monte Carlo standard error in each batch of splits."""
        numbers, probabilities = self._splits.numbers, self._splits.frequencies.mean(axis=0)
        for start in range(0, len(splits), _SPLITS_AT_ONCE):
            batch = splits[start : start + _SPLITS_AT_ONCE]
            column = np.full(len(probabilities), -1, np.int8)
            column[batch] = np.arange(len(batch))
            present = np.zeros((*numbers.shape[:2], len(batch) + 1), np.float32)
            np.put_along_axis(present, column[numbers], 1, axis=-1)
            variances = probabilities[batch] * (1 - probabilities[batch])
            yield np.sqrt(variances / effective_size(present[..., :-1])).max()

    @cached_property
    def checks(self) -> list[Check]:
        """What must all hold for the runs to count as converged."""
        frequencies = self._splits.frequencies
        common = (frequencies.max(axis=0) >= _COMMON_SPLIT) & (frequencies.min(axis=0) < 1)
        certain = max(0, np.sum(frequencies.min(axis=0) == 1) - len(self.taxa))
        spread = frequencies[:, common].std(axis=0, ddof=1).sum() / max(1, common.sum() + certain)
        error = max(self._split_errors(np.flatnonzero(common)), default=0.0)
        ess, psrf = self.parameters["ess"].min(), self.parameters["psrf"].max()
        return [
            Check("split_disagreement", float(spread), 0.01, bool(spread <= 0.01)),
            Check("largest_split_error", float(error), 0.01, bool(error <= 0.01)),
            Check("smallest_ess", float(ess), 200, bool(ess >= 200)),
            Check("largest_psrf", float(psrf), 1.01, bool(psrf <= 1.01)),
        ]

    @property
    def converged(self) -> bool:
        return all(check.passed for check in self.checks)

    def consensus(self) -> str:
        """The majority-rule tree in Newick, with tips numbered from 1 and comments that FigTree shows."""
        numbers, probabilities = self._splits.numbers.ravel(), self._splits.frequencies.mean(axis=0)
        order = np.argsort(numbers, kind="stable")
        lengths = np.split(self._kept(self.samples.lengths).ravel()[order], np.cumsum(np.bincount(numbers)))
        clades = sorted(
            ((self._members(n), n) for n in np.flatnonzero(probabilities > 0.5)), key=lambda c: len(c[0])
        )
        subtrees: dict[int, str] = {}  # the largest so far, by their first taxon
        for members, split in clades:
            parts = [subtrees.pop(taxon) for taxon in members if taxon in subtrees]
            (lower, upper), median = shortest_interval(lengths[split]), np.median(lengths[split])
            subtrees[members[0]] = (
                (f"({','.join(parts)})" if parts else str(members[0] + 1))
                + f"[&prob={probabilities[split]:.4f}]:{median:.6e}[&length_mean={lengths[split].mean():.6e},"
                + f"length_median={median:.6e},length_95%HPD={{{lower:.6e},{upper:.6e}}}]"
            )
        return f"({','.join(subtrees[taxon] for taxon in sorted(subtrees))})"

    def trees(self, run: int) -> Iterator[str]:
        """Each sample of a run in Newick, with tips numbered from 1."""
        taxa = len(self.taxa)
        for nodes, lengths in zip(self.samples.nodes[run], self.samples.lengths[run], strict=True):
            stack: list[str] = []
            for node, length in zip(nodes[::-1].tolist(), lengths[::-1].tolist(), strict=True):
                subtree = node + 1 if node < taxa else f"({stack.pop()},{stack.pop()})"
                stack.append(f"{subtree}:{length:.6e}")
            yield f"({','.join(stack)})"
