"""Moves of the substitution models. Given the tree the partitions are independent, so all move at once, and
each is accepted or not by itself.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo import state
from warploci.phylo.draws import pick, renewed, stride
from warploci.phylo.ellipsoids import TINY, Ellipsoids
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
def _normalise(shares: NDArray) -> float:
    """Returns the change of the sum of their logs."""
    total = 0.0
    for share in shares:
        total += share
    for index in range(len(shares)):
        shares[index] /= total
    return -len(shares) * math.log(total)


@subroutine
def _scale_share(chain: Any, shares: NDArray, step: float) -> float:
    """Multiply one of some shares, and bring their sum back to 1."""
    which, change = pick(chain, len(shares)), stride(chain, step)
    shares[which] *= math.exp(change)
    return change + _normalise(shares)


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
def _move_all(
    chain: Any,
    learnt: Ellipsoids,
    place: tuple[int, int],
    sizes: NDArray,
    values: NDArray,
    length: float,
    step: float,
    power: float,
) -> float:
    """Toward what was learnt, along each of its independent directions."""
    log_ratio = 0.0 if learnt.ranks[place] else -math.inf
    whitening, colouring, centres = learnt.whitening[place], learnt.colouring[place], learnt.centres[place]
    for direction in range(learnt.ranks[place]):
        before = whitening[direction, SHARE] * math.log(length)
        for n, value in enumerate(values):
            if whitening[direction, n]:
                before += whitening[direction, n] * (math.log(value + TINY) - centres[n])
        before *= math.sqrt(power)
        after = renewed(chain, before, step)
        log_ratio += (after * after - before * before) / 2
        for n in range(len(values)):
            change = colouring[direction, n] * (after - before) / math.sqrt(power)
            if change:
                values[n] *= math.exp(change)
                log_ratio += change
    for group in (state.INVARIANT_SHARE, state.RATE, state.FREQUENCY):
        size = sizes[group - state.SHAPE]
        if size:
            log_ratio += _normalise(values[_FIRSTS[group - state.SHAPE] :][:size])
    return log_ratio


@subroutine
def move_parameters(
    chain: Any,
    target: Target,
    learnt: Ellipsoids,
    run: int,
    kind: int,
    power: float,
    length: float,
    tunings: NDArray,
    parameters: NDArray,
    parts: NDArray,
) -> None:
    """Sets each partition's partner, and its log ratio: that of Hastings times that of the priors."""
    for partition in range(len(parts)):
        parts[partition].partner = partition
        parts[partition].log_ratio = -parameter_prior(target.densities[partition], parameters[partition])
    if kind == state.PARTITION_RATE:
        _pair_off(chain, parts)
    for partition in range(len(parts)):
        part, values, step = parts[partition], parameters[partition], tunings[partition].step
        group, sizes = min(kind, state.PROTEIN_MATRIX) - state.SHAPE, target.group_sizes[partition]
        first, size = _FIRSTS[group], sizes[group]
        if kind == state.ALL_PARAMETERS:
            part.log_ratio += _move_all(chain, learnt, (run, partition), sizes, values, length, step, power)
        elif not size or (kind == state.PARTITION_RATE and part.partner == partition):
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


@subroutine
def rescaling_prior(target: Target, lengths: NDArray, total: float) -> float:
    """The log prior, up to a constant, of the partitions' shares coming to `total`, and the branches being
    stretched to make that 1 again.
    """
    prior, length, weight = target.lengths, 0.0, 0.0
    for each in lengths:
        length += each
        if not prior.shortest <= each * total <= prior.longest:
            return -math.inf
    for densities in target.densities:
        weight += densities[POWER, SHARE] + 1
    return (prior.shape - weight) * math.log(total) - prior.rate * length * total
