"""The samples of an analysis as it grows. When they are taken and learnt from depends on nothing but the
generation, so a run that is stopped and taken up again does not differ from an unbroken one.
"""

from concurrent.futures import Executor

import numpy as np

from warploci.formats.checkpoints import Saved
from warploci.phylo.parameters import named_traces
from warploci.phylo.posterior import BURN_IN, TreePosterior
from warploci.phylo.problem import Problem
from warploci.phylo.sampler import Sampler
from warploci.phylo.state import Samples

# Every other sample is dropped whenever there are this many, and the interval doubles.
MOST_SAMPLES, FIRST_INTERVAL = 8000, 5
# A stage ends at these numbers of samples. Within one the atlas is fixed, so the moves are reversible.
_STAGE_ENDS = (250, 500, *range(1000, MOST_SAMPLES + 1, 1000))


class History:
    def __init__(self, problem: Problem, sampler: Sampler, limit: int) -> None:
        self.problem, self.sampler, self.interval, self._charted = problem, sampler, FIRST_INTERVAL, 0
        self._summarised: TreePosterior | None = None
        self._room = sampler.new_samples(min(limit // FIRST_INTERVAL, MOST_SAMPLES) + 1)

    @property
    def samples(self) -> Samples:
        return self._room.chosen(slice(self.sampler.generation // self.interval + 1))

    @property
    def stage_end(self) -> int:
        return self.interval * next(end for end in _STAGE_ENDS if end >= self._charted)

    def advance(self, stop: int, pool: Executor) -> None:
        self.sampler.advance(stop, self._room, self.interval, pool)

    def _chart(self, count: int) -> None:
        self._charted = count
        if count:
            kept = self._room.chosen(slice(int(BURN_IN * count), count))
            self.sampler.learn(kept, count * self.interval, self.posterior(count).parameter_lag)

    def begin_stage(self) -> None:
        if self.sampler.generation == MOST_SAMPLES * self.interval:
            self.interval *= 2
            for array in self._room:
                array[:, : MOST_SAMPLES // 2 + 1] = array[:, ::2]
        self._chart(self.sampler.generation // self.interval + 1)

    def posterior(self, count: int | None = None) -> TreePosterior:
        """Of the first `count` samples, or of all so far."""
        samples = self.samples.chosen(slice(count))
        generations = self.interval * np.arange(samples.nodes.shape[1])
        if self._summarised is not None and np.array_equal(self._summarised.generations, generations):
            return self._summarised
        traces = {"lnLike": samples.logs[..., 0], "lnPrior": samples.logs[..., 1]}
        traces["TL"] = samples.lengths.sum(axis=-1, dtype=float)
        traces |= named_traces(self.problem, self.sampler.parameters, samples.parameters)
        self._summarised = TreePosterior(
            self.problem.taxa, generations, samples.trees, traces, self.problem.note
        )
        return self._summarised

    def _arrays(self) -> dict[str, np.ndarray]:
        sampled = {f"sampled_{name}": array for name, array in self.samples._asdict().items()}
        return self.sampler.chains._asdict() | {"lengths": self.sampler.engine.work.lengths} | sampled

    def saved(self) -> Saved:
        counters = {
            "generation": self.sampler.generation,
            "interval": self.interval,
            "charted": self._charted,
        }
        return Saved({"counters": counters | {"chains": self.sampler.rungs}}, self._arrays())

    def restore(self, saved: Saved) -> None:
        counters = saved.about["counters"]
        self.sampler.generation, self.interval = counters["generation"], counters["interval"]
        for name, array in self._arrays().items():
            array[:] = saved.arrays[name]
        self._chart(counters["charted"])
