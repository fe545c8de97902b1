"""What the sampler keeps: the chains, the target that they sample, and the samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.spectrum import Process

# The kinds of move. Those from `SHAPE` on change the substitution model.
BRANCH, SLIDE, NNI, SPR, TBR, GUIDED_SPR, TREE_LENGTH, SHAPE, INVARIANT_SHARE, RATE, FREQUENCY = range(11)
MOVE_KINDS = 11

CHAIN = np.dtype(
    [
        ("draws", np.uint64),
        ("node", np.int64),  # the cursor
        ("slot", np.int64),
        ("log_likelihood", np.float64),
        ("log_prior", np.float64),
        ("proposed_log_prior", np.float64),
        ("log_hastings", np.float64),
        ("padding", np.uint8, 72),  # threads must not share a cache line
    ]
)
# A rung of a run's ladder of temperatures. Chains change places on it; what was tuned for a rung stays there.
RUNG = np.dtype(
    [
        ("chain", np.int64),
        ("power", np.float64),  # of the likelihood
        ("steps", np.float64, MOVE_KINDS),
        ("tries", np.int64, MOVE_KINDS),
        ("accepted", np.int64, MOVE_KINDS),
    ]
)
# Columns of a sample's values. The model's parameter vector follows them.
LOG_LIKELIHOOD, LOG_PRIOR, PARAMETERS = range(3)


class Target(NamedTuple):
    process: Process
    conditioned_sites: float
    length_shape: float  # the tree's length is gamma distributed, and divided evenly at random
    length_rate: float
    log_prior_constant: float
    rate_count: int
    deck: NDArray  # kinds of move, each as often as it should be drawn
    deck_start: np.uint64


class Chains(NamedTuple):
    records: NDArray  # CHAIN [chain]
    ladders: NDArray  # RUNG [run, rung], coldest first
    trees: NDArray  # [chain, row, node]
    parameters: NDArray
    saved_trees: NDArray  # as they were before the proposal
    saved_lengths: NDArray
    saved_parameters: NDArray
    routes: NDArray  # working space, for each run
    state_sets: NDArray
    costs: NDArray


class Samples(NamedTuple):
    """The cold chains' states. A tree is its branches in preorder from the neighbour of the first taxon."""

    nodes: NDArray  # int32 [run, sample, branch]: the node at the far end
    sizes: NDArray  # how many branches its subtree has, itself included
    lengths: NDArray
    values: NDArray  # [run, sample, column]
