"""Setting up the chains and driving them on a device."""

from collections.abc import Mapping
from concurrent.futures import Executor

import numpy as np

from warploci.device.select import Device
from warploci.phylo import state
from warploci.phylo.control import log_prior, run_on_one_core, turn
from warploci.phylo.engines import CpuEngine, make_engine, message_seconds
from warploci.phylo.likelihood import plan_afresh, total_log_likelihood
from warploci.phylo.models import Model
from warploci.phylo.parsimony import add_stepwise, new_state_sets
from warploci.phylo.priors import LengthPrior, log_prior_constant
from warploci.phylo.problem import Problem
from warploci.phylo.state import Chains, Samples, Target
from warploci.phylo.tree import new_routes, new_trees

_HEATING = 0.1  # rung i raises the likelihood to the power 1 / (1 + 0.1 i)
# Where only variable sites are seen, a short tree may be ruled out.
_FIRST_LENGTH, _FIRST_CONDITIONED_LENGTH = 0.02, 0.2
_WAKING_SECONDS = 1e-4  # what it costs to hand work to a thread


def move_weights(model: Model) -> dict[int, int]:
    """How often each kind of move is made: close to MrBayes's proportions."""
    return {
        state.BRANCH: 20, state.SLIDE: 7, state.NNI: 4, state.SPR: 5, state.TBR: 5, state.GUIDED_SPR: 6,
        state.TREE_LENGTH: 2,
        state.SHAPE: model.alpha is None,
        state.INVARIANT_SHARE: model.invariant is None,
        state.RATE: (model.rates is None) * (1 + (model.rate_classes.max() > 2)),
        state.FREQUENCY: (model.frequencies is None) * (1 + model.states // 8),
    }  # fmt: skip


def generation_seconds(problem: Problem, chains: int) -> float:
    """Roughly how long one core takes over a generation of so many chains."""
    messages = 4 + len(problem.patterns.taxa) / 10
    return chains * messages * message_seconds(problem.patterns, problem.model.categories)


class Sampler:
    """Independent runs of heated chains, each chain starting from its own parsimony tree."""

    def __init__(
        self,
        problem: Problem,
        lengths: LengthPrior,
        runs: int,
        rungs: int,
        seed: int,
        device: Device,
        weights: Mapping[int, int] | None = None,
    ) -> None:
        generator, model, count = np.random.default_rng(seed), problem.model, runs * rungs
        taxa, weights = len(problem.patterns.taxa), weights or move_weights(model)
        self.generation, self.runs = 0, runs
        self.engine = make_engine(problem.patterns, model.categories, count, 2, device)
        self.target = Target(
            problem.process(),
            problem.conditioned_sites,
            float(lengths.shape),
            float(lengths.rate),
            float(log_prior_constant(model, lengths, taxa)),
            int(model.rate_classes.max() + 1),
            np.repeat(list(weights), list(weights.values())),
            generator.integers(2**64, dtype=np.uint64),
        )
        records, ladders = np.zeros(count, state.CHAIN), np.zeros((runs, rungs), state.RUNG)
        records["draws"], records["node"] = (
            generator.integers(2**64, size=count, dtype=np.uint64),
            2 * taxa - 3,
        )
        ladders["chain"], ladders["steps"] = np.arange(count).reshape(runs, rungs), 1.0
        ladders["power"] = 1 / (1 + _HEATING * np.arange(rungs))
        trees, parameters = new_trees(count, taxa), np.tile(problem.parameters(), (count, 1))
        self.chains = Chains(
            records,
            ladders,
            trees,
            parameters,
            trees.copy(),
            self.engine.work.lengths.copy(),
            parameters.copy(),
            new_routes(runs, taxa),
            new_state_sets(problem.patterns, runs, generator),
            np.zeros((runs, 2 * taxa - 2)),
        )
        self._start(generator, taxa)
        # A run for each thread needs no waiting. Splitting the patterns pays only with threads to spare.
        seconds = generation_seconds(problem, count)
        by_runs = seconds / min(device.threads, runs)
        self._splits_patterns = seconds / device.threads + _WAKING_SECONDS * device.threads < by_runs

    def _start(self, generator: np.random.Generator, taxa: int) -> None:
        chains, work = self.chains, self.engine.work
        work.lengths[:] = _FIRST_CONDITIONED_LENGTH if self.target.conditioned_sites else _FIRST_LENGTH
        for number, tree in enumerate(chains.trees):
            add_stepwise(
                tree, generator.permutation(taxa), chains.routes[0], chains.state_sets[0], chains.costs[0]
            )
            plan_afresh(self.target.process, chains.parameters[number], tree, chains.routes[0], work, number)
        self.engine.evaluate()
        chains.records["log_prior"] = log_prior(self.target, work.lengths[0], chains.parameters[0])
        chains.records["log_likelihood"] = [
            total_log_likelihood(sums, self.target.conditioned_sites) for sums in work.sums
        ]

    def new_samples(self, count: int) -> Samples:
        """Room for so many samples of each run."""
        shape = (self.runs, count, self.engine.work.lengths.shape[1])
        values = np.zeros((self.runs, count, state.PARAMETERS + self.chains.parameters.shape[1]))
        return Samples(
            np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32), values
        )

    def advance(self, stop: int, samples: Samples, interval: int, pool: Executor) -> None:
        """Go on to generation `stop`. Generation i * `interval` becomes sample i."""
        if stop // interval >= samples.nodes.shape[1]:
            raise ValueError(f"there is no room for the sample of generation {stop}")
        engine, span = self.engine, (self.generation, stop, interval)
        shared = (self.target, self.chains, engine.work, samples)
        if isinstance(engine, CpuEngine) and not self._splits_patterns:
            list(pool.map(lambda run: run_on_one_core(*shared, engine.buffers, run, span), range(self.runs)))
        else:
            for generation in range(self.generation, stop + 1):
                turn(*shared, (0, self.runs), span, generation)
                if generation < stop:
                    engine.evaluate(pool.map)
        self.generation = stop
