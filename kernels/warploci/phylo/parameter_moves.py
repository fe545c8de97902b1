"""Moves of the substitution models. Given the tree the partitions are independent, so all move at once, and
each is accepted or not by itself.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo import state
from warploci.phylo.draws import pick, stride
from warploci.phylo.parameters import ALPHA, FREQUENCIES, GROUPS, LOWER, MATRIX, POWER, RATE, SHARE, UPPER
from warploci.phylo.spectrum import Process
from warploci.phylo.state import Target

_FIRSTS = np.array(GROUPS)


@subroutine
def parameter_prior(densities: NDArray, values: NDArray) -> float:
    total = 0.0
    for n, value in enumerate(values):
        if not densities[LOWER, n] <= value <= densities[UPPER, n]:
            return -math.inf
        total += (densities[POWER, n] * math.log(value) if densities[POWER, n] else 0.0) - densities[
            RATE, n
        ] * value
    return total


@subroutine
def _scale_share(chain: Any, shares: NDArray, step: float) -> float:
    """Multiply one of some shares, and bring their sum back to 1. A small share is the less well known."""
    which, total = pick(chain, len(shares)), 0.0
    change = stride(chain, step)
    shares[which] *= math.exp(change)
    for share in shares:
        total += share
    for index in range(len(shares)):
        shares[index] /= total
    return change - len(shares) * math.log(total)


@subroutine
def _change_matrix(chain: Any, process: Process, partition: int, values: NDArray, choices: int) -> None:
    matrix = (int(values[MATRIX]) + 1 + pick(chain, choices - 1)) % choices
    values[MATRIX] = matrix
    for j, frequency in enumerate(process.frequencies[partition, matrix]):
        values[FREQUENCIES + j] = frequency or values[FREQUENCIES + j]


@subroutine
def _pair_off(chain: Any, parts: NDArray) -> None:
    """At random. Each partition is its own partner to begin with."""
    for partition in range(len(parts) - 1):
        other = partition + 1 + pick(chain, len(parts) - partition - 1)
        if parts[partition].partner == partition and parts[other].partner == other:
            parts[partition].partner, parts[other].partner = other, partition


@subroutine
def _trade_rates(chain: Any, one: NDArray, other: NDArray, step: float) -> float:
    total, product = one[SHARE] + other[SHARE], one[SHARE] * other[SHARE]
    odds = one[SHARE] / other[SHARE] * math.exp(stride(chain, step))
    one[SHARE], other[SHARE] = total * odds / (1 + odds), total / (1 + odds)
    return math.log(one[SHARE] * other[SHARE] / product)


@subroutine
def move_parameters(
    chain: Any, target: Target, kind: int, tunings: NDArray, parameters: NDArray, parts: NDArray
) -> None:
    """Sets each partition's partner, and its log ratio: that of Hastings times that of the priors."""
    for partition in range(len(parts)):
        parts[partition].partner = partition
        parts[partition].log_ratio = -parameter_prior(target.densities[partition], parameters[partition])
    if kind == state.PARTITION_RATE:
        _pair_off(chain, parts)
    for partition in range(len(parts)):
        part, values, step = parts[partition], parameters[partition], tunings[partition].step
        first, size = _FIRSTS[kind - state.SHAPE], target.group_sizes[partition, kind - state.SHAPE]
        if not size or (kind == state.PARTITION_RATE and part.partner == partition):
            part.log_ratio = -math.inf
        elif kind == state.SHAPE:
            change = stride(chain, step)
            values[ALPHA] *= math.exp(change)
            part.log_ratio += change
        elif kind == state.PROTEIN_MATRIX:
            _change_matrix(chain, target.process, partition, values, size)
        elif kind != state.PARTITION_RATE:
            part.log_ratio += _scale_share(chain, values[first : first + size], step)
        elif part.partner > partition:
            part.log_ratio += _trade_rates(
                chain, values, parameters[part.partner], math.hypot(step, tunings[part.partner].step)
            )
        part.log_ratio += parameter_prior(target.densities[partition], values)
