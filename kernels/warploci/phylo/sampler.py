"""Setting up the chains and driving them on a device."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.errors import InputError
from warploci.phylo import state
from warploci.phylo.atlas import chart
from warploci.phylo.control import Span, log_length_prior, run_on_one_core, turn
from warploci.phylo.costs import messages_a_generation
from warploci.phylo.engines import Chains as ChainRange
from warploci.phylo.engines import CpuEngine, make_engine, message_seconds
from warploci.phylo.jumps import PLACE
from warploci.phylo.likelihood import partition_log_likelihood, plan_afresh
from warploci.phylo.parameters import set_up_parameters
from warploci.phylo.parsimony import add_stepwise, count_changes, new_state_sets
from warploci.phylo.priors import Law, length_prior
from warploci.phylo.problem import Problem
from warploci.phylo.spectrum import new_process
from warploci.phylo.state import Chains, Samples, Scratch, Target
from warploci.phylo.tree import new_routes, new_trees
from warploci.phylo.tuning import new_ladders, swap_rate

# Where only variable sites are seen, a short tree may be ruled out.
_FIRST_CONDITIONED_LENGTH = 0.2
_FIRST_STEP = 0.3
_LEARNING_GENERATIONS = 3000
_WAKING_SECONDS = 5e-5  # what it costs to hand work to a thread
_SECONDS_AT_ONCE = 0.5  # a kernel cannot be interrupted
_GENERATIONS_A_TURN = 1000  # where runs take turns, as each turn begins with a whole likelihood


def move_weights(group_sizes: NDArray, taxa: int, generation: int, lag: float) -> dict[int, float]:
    """How often each kind of move is made. Those that recompute the whole tree are rarer in a large one.

    `lag` is how much further the parameters are from convergence than the splits.
    """
    whole = min(1.0, 3 / math.sqrt(taxa)) * round(float(np.clip(math.sqrt(lag), 0.4, 4)), 1)
    sizes = group_sizes.max(axis=0)
    # Moves of single parameters matter most until there is something to learn from.
    singly = whole * float(np.clip(_LEARNING_GENERATIONS / (generation + 1), 0.25, 2))
    of_groups = singly * np.minimum(sizes, np.maximum(sizes / 3, 1))
    return {
        state.BRANCH: 3, state.SHIFT: 12, state.SLIDE: 3,
        state.NNI: 3, state.SPR: 4, state.TBR: 3, state.GUIDED_SPR: 8, state.JUMP: 12,
        state.ALL_BRANCHES: whole, state.TREE_LENGTH: singly,
        state.ALL_PARAMETERS: whole * math.sqrt(sizes.sum()) / 2,
    } | dict(enumerate(of_groups.tolist(), state.SHAPE))  # fmt: skip


def generation_seconds(problem: Problem, chains: int) -> float:
    """Roughly how long one core takes over a generation of so many chains."""
    return chains * (messages_a_generation(len(problem.taxa)) * message_seconds(problem) + 1e-6)


class Sampler:
    """Independent runs of heated chains, each chain starting from its own parsimony tree."""

    def __init__(
        self,
        problem: Problem,
        priors: Mapping[str, Law],
        runs: int,
        rungs: int,
        seed: int,
        devices: Sequence[Device],
        budget: float = math.inf,
        weights: Mapping[int, float] | None = None,
    ) -> None:
        generator, count, taxa = np.random.default_rng(seed), runs * rungs, len(problem.taxa)
        self.generation, self.runs, self.rungs = 0, runs, rungs
        self.parameters, lengths = (
            set_up_parameters(problem, priors),
            length_prior(priors["branch_prior"], taxa),
        )
        self.engine = make_engine(problem, runs, rungs, devices, budget)
        self.target = Target(
            new_process(problem),
            self.parameters.sizes,
            self.parameters.densities,
            lengths,
            self.parameters.log_constant + lengths.log_constant(taxa),
            np.zeros(state.MOVE_KINDS),
            generator.integers(2**64, dtype=np.uint64),
            swap_rate(rungs),
            self.engine.room.copies > 1,
        )
        partitions, work = len(problem.partitions), self.engine.work
        self.chains = Chains(
            np.zeros(count, state.CHAIN),
            np.zeros((count, partitions), state.PART),
            new_trees(count, taxa),
            np.tile(self.parameters.start, (count, 1, 1)),
            new_ladders(runs, rungs, 2 * taxa - 3),
            np.zeros((runs, rungs, state.MOVE_KINDS, partitions), state.TUNING),
        )
        state_sets, self._change_length = new_state_sets(
            [part.patterns for part in problem.partitions], runs, generator
        )
        self.scratch = Scratch(
            np.empty_like(self.chains.trees),
            np.empty_like(work.lengths),
            np.empty_like(self.chains.parameters),
            np.empty_like(work.spectra),
            new_routes(runs, taxa),
            state_sets,
            np.zeros((runs, 2 * taxa - 2)),
            np.zeros((runs, 2 * taxa - 2), PLACE),
        )
        self._generator, self._weights = generator, weights
        self.learn(self.new_samples(0))
        self._turns = [
            (first, first + self.engine.room.chains) for first in range(0, count, self.engine.room.chains)
        ]
        self._held: ChainRange | None = None
        # A run for each thread needs no waiting. Sharing out each generation pays only with threads to spare.
        threads, seconds = devices[0].threads, generation_seconds(problem, self.engine.room.chains)
        by_runs = seconds / min(threads, self.engine.room.chains // rungs)
        self._is_by_runs = isinstance(self.engine, CpuEngine) and len(self._turns) == 1
        self._is_by_runs &= by_runs <= seconds / threads + _WAKING_SECONDS * threads
        self.stride = math.ceil(_SECONDS_AT_ONCE / seconds) if len(self._turns) == 1 else _GENERATIONS_A_TURN

    def learn(self, samples: Samples, generation: int = 0, lag: float = 1) -> None:
        """Set the atlas and the mix of moves, for a stage that begins after `generation`."""
        self.atlas = chart(samples, self.parameters.sizes)
        weights = self._weights or move_weights(self.parameters.sizes, self.engine.taxa, generation, lag)
        deck = np.cumsum([weights.get(kind, 0.0) for kind in range(state.MOVE_KINDS)])
        self.target.deck[:] = deck / deck[-1]

    def _take_turn(self, chains: ChainRange, pool: Executor) -> None:
        """Compute the chains' messages afresh. They are the same however they came about."""
        for number in range(*chains):
            root, tree = self.chains.records["node"][number], self.chains.trees[number]
            plan_afresh(
                self.target.process,
                self.chains.parameters[number],
                tree,
                root,
                self.scratch.routes[0],
                self.engine.work,
                number,
            )
        self.engine.evaluate(chains, pool.map)
        self._held = chains

    def start(self, pool: Executor) -> None:
        chains, scratch, work, prior = self.chains, self.scratch, self.engine.work, self.target.lengths
        records, taxa = chains.records, self.engine.taxa
        records["draws"], records["node"] = (
            self._generator.integers(2**64, size=len(records), dtype=np.uint64),
            taxa,
        )
        chains.tunings["step"] = _FIRST_STEP
        working = scratch.routes[0], scratch.state_sets[0], scratch.costs[0]
        for tree, lengths in zip(chains.trees, work.lengths, strict=True):
            add_stepwise(tree, self._generator.permutation(taxa), *working)
            count_changes(tree, *working, lengths)
            lengths[0] = lengths[1:taxa].mean()
        work.lengths[:] = (work.lengths + 0.5) * self._change_length
        if self.target.process.conditioned_sites.any():
            work.lengths[:] = _FIRST_CONDITIONED_LENGTH
        margin = (prior.longest - prior.shortest) / 10
        work.lengths.clip(
            prior.shortest + min(margin, prior.shortest), prior.longest - margin, out=work.lengths
        )
        records["length_prior"] = [log_length_prior(prior, lengths) for lengths in work.lengths]
        for held in self._turns:
            self._take_turn(held, pool)
        for place in np.ndindex(chains.parts.shape):
            chains.parts["log_likelihood"][place] = partition_log_likelihood(
                self.target.process, work, *place
            )
        records["log_likelihood"] = chains.parts["log_likelihood"].sum(axis=1)
        if not np.isfinite(records["log_likelihood"]).all():  # no move could be judged from there
            remedy = "Allow longer branches in `branch_prior`, and check the model's fixed values."
            raise InputError("The model and priors", "give the data a probability of 0", remedy)

    def new_samples(self, count: int) -> Samples:
        """Room for so many samples of each run."""
        shape, (_, branches) = (self.runs, count), self.engine.work.lengths.shape
        trees = (np.zeros((*shape, branches), dtype) for dtype in (np.uint16, np.uint16, np.float32))
        return Samples(
            *trees, np.zeros((*shape, 2)), np.zeros((*shape, *self.parameters.start.shape), np.float32)
        )  # type: ignore[call-arg]

    def advance(self, stop: int, samples: Samples, interval: int, pool: Executor) -> None:
        """Go on to generation `stop`. Generation i * `interval` becomes sample i."""
        if stop // interval >= samples.nodes.shape[1]:
            raise ValueError(f"there is no room for the sample of generation {stop}")
        engine, span = self.engine, Span(self.generation, stop, interval)
        shared = (self.target, self.chains, self.scratch, self.atlas, engine.work, samples, span)
        for chains in sorted(self._turns, key=lambda chains: chains != self._held):
            if chains != self._held:
                self._take_turn(chains, pool)
            if self._is_by_runs and isinstance(engine, CpuEngine):
                list(pool.map(lambda run: run_on_one_core(*shared, engine.buffers, run), range(self.runs)))
                continue
            for generation in range(span.start, stop + 1):
                turn(*shared, (chains[0] // self.rungs, chains[1] // self.rungs), generation)
                if generation < stop:
                    engine.evaluate(chains, pool.map)
        self.generation = stop
