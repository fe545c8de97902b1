"""What the sampler keeps: the chains, the target that they sample, and the samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.priors import LengthPrior
from warploci.phylo.spectrum import Process

# The kinds of move. Those from SHAPE on change parameters: the `GROUPS` in their order, and then all at once.
# After that the branches are rescaled, so the next generation is a REST, which only recomputes the messages.
BRANCH, SHIFT, SLIDE, NNI, SPR, TBR, GUIDED_SPR, JUMP, ALL_BRANCHES, TREE_LENGTH, REST = range(11)
SHAPE, INVARIANT_SHARE, PARTITION_RATE, RATE, FREQUENCY, PROTEIN_MATRIX, ALL_PARAMETERS = range(11, 18)
MOVE_KINDS = 18

CHAIN = np.dtype(
    [
        ("draws", np.uint64),
        ("node", np.int64),  # the cursor
        ("slot", np.int64),
        ("kept_steps", np.int64),  # of the plan: those that hold whether or not the proposal is accepted
        ("log_likelihood", np.float64),
        ("length_prior", np.float64),
        ("proposed_length_prior", np.float64),
        ("log_hastings", np.float64),
        ("padding", np.uint8, 64),  # threads must not share a cache line
    ]
)
# A chain's partition. A move of parameters is settled for each with its `partner`, which may be itself.
PART = np.dtype([("log_likelihood", "f8"), ("proposed", "f8"), ("log_ratio", "f8"), ("partner", "i8")])
# A rung of a run's ladder of temperatures. Chains change places on it; what was tuned for a rung stays there.
# `gap` is the log of the ratio of its power to the next one's.
RUNG = np.dtype([("chain", "i8"), ("power", "f8"), ("gap", "f8"), ("tries", "i8"), ("accepted", "i8")])
TUNING = np.dtype([("step", "f8"), ("tries", "i8"), ("accepted", "i8")])


class Target(NamedTuple):
    process: Process
    group_sizes: NDArray  # as in `Parameters`
    densities: NDArray
    lengths: LengthPrior
    log_prior_constant: float
    deck: NDArray  # for each kind of move, the chance of it or an earlier one
    deck_start: np.uint64
    swap_rate: float  # what the ladder is tuned to
    has_spare_messages: bool


class Chains(NamedTuple):
    """With the lengths in `Work`, all that decides the samples to come."""

    records: NDArray  # CHAIN [chain]
    parts: NDArray  # PART [chain, partition]
    trees: NDArray  # [chain, row, node]
    parameters: NDArray  # [chain, partition, parameter]
    ladders: NDArray  # RUNG [run, rung], coldest first
    tunings: NDArray  # TUNING [run, rung, kind of move, partition]


class Scratch(NamedTuple):
    """By chain, its state before the proposal. By run, working space."""

    trees: NDArray
    lengths: NDArray
    parameters: NDArray
    spectra: NDArray
    routes: NDArray
    state_sets: NDArray
    costs: NDArray
    places: NDArray


class Trees(NamedTuple):
    """[run, sample, branch], in preorder from the branch of the first taxon."""

    nodes: NDArray  # the node at the far end
    sizes: NDArray  # how many branches its subtree has, itself included
    lengths: NDArray


class Samples(NamedTuple):
    """The cold chains' states, by run and sample."""

    nodes: NDArray
    sizes: NDArray
    lengths: NDArray
    logs: NDArray  # of the likelihood and the prior
    parameters: NDArray

    @property
    def trees(self) -> Trees:
        return Trees(*self[:3])

    def chosen(self, samples: slice) -> "Samples":
        return Samples(*(array[:, samples] for array in self))
