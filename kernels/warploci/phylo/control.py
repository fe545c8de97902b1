"""Metropolis-coupled MCMC (Geyer 1991; Altekar et al., Bioinformatics 20:407, 2004), for both devices.

A generation is `_propose`, then the device's likelihoods, then `_settle`. Before each proposal the cursor
takes one step of a tour around the tree. That step permutes the cursor's places, so it keeps the posterior.
It outdates one message at most, where a jump to a random branch would outdate a whole path.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.phylo import layout, moves, spectrum, state
from warploci.phylo.draws import pick, uniform, uniform_at
from warploci.phylo.layout import Work
from warploci.phylo.likelihood import total_log_likelihood
from warploci.phylo.pruning import Buffers, follow_plans
from warploci.phylo.state import Chains, Samples, Target
from warploci.phylo.tree import (
    ENTRY,
    LONGEST,
    NODE,
    SHORTEST,
    SPARE,
    across,
    descend,
    extend_plan,
    outdate_all,
    slot_of,
    taxon_count,
)

_BEST_ACCEPTANCE = 0.35
_SMALLEST_STEP, _LARGEST_STEP = 1e-4, 10.0
_STEP_WITH_REGRAFT = 0.4
_SMALLEST_SHARE = 1e-6


@subroutine
def _copy(source: NDArray, target: NDArray) -> None:
    old, new = source.reshape(source.size), target.reshape(source.size)
    for index in range(source.size):
        new[index] = old[index]


@kernel(_nrt=False)
def log_prior(target: Target, lengths: NDArray, parameters: NDArray) -> float:
    """Topologies, rates, frequencies and the invariant share are uniform; alpha is Exponential(1)."""
    total, is_allowed = 0.0, True
    for length in lengths:
        total += length
        is_allowed &= (length >= SHORTEST) & (length <= LONGEST)
    if not is_allowed:
        return -math.inf
    of_lengths = (target.length_shape - len(lengths)) * math.log(total) - target.length_rate * total
    return target.log_prior_constant + of_lengths - parameters[spectrum.ALPHA]


@subroutine
def _move_kind(target: Target, generation: int) -> int:
    """All chains make the same kind of move at once, so that on a GPU they take about equally long."""
    return target.deck[int(uniform_at(target.deck_start + np.uint64(generation)) * len(target.deck))]


@subroutine
def _move_parameter(target: Target, chain: Any, parameters: NDArray, kind: int, step: float) -> float:
    if kind == state.SHAPE:
        change = moves.log_multiplier(chain, step)
        parameters[spectrum.ALPHA] *= math.exp(change)
        is_allowed = spectrum.SMALLEST_ALPHA <= parameters[spectrum.ALPHA] <= spectrum.LARGEST_ALPHA
        return change if is_allowed else -math.inf
    start, stop = spectrum.FREQUENCIES, len(parameters)
    if kind == state.INVARIANT_SHARE:
        start, stop = spectrum.INVARIANT, spectrum.VARIABLE + 1
    elif kind == state.RATE:
        start, stop = spectrum.RATES, spectrum.RATES + target.rate_count
    log_ratio = moves.scale_share(chain, parameters[start:stop], step)
    for index in range(start, stop):
        log_ratio = log_ratio if parameters[index] >= _SMALLEST_SHARE else -math.inf
    return log_ratio


@subroutine
def _update_spectrum(process: spectrum.Process, parameters: NDArray, values: NDArray, kind: int) -> None:
    if kind >= state.RATE:
        spectrum.set_eigenvectors(process, parameters, values)
    if kind >= state.SHAPE:
        spectrum.set_rates(process, parameters, values)


@subroutine
def _propose(target: Target, chains: Chains, work: Work, run: int, rung: Any, kind: int) -> None:
    number, step, route = rung.chain, rung.steps[kind], chains.routes[run]
    chain, tree, parameters = chains.records[number], chains.trees[number], chains.parameters[number]
    lengths, plan = work.lengths[number], work.plans[number]

    stem = tree[chain.slot, chain.node]
    if across(tree, chain.node, stem) >= taxon_count(tree):
        chain.node = across(tree, chain.node, stem)
    node, chain.slot = chain.node, (slot_of(tree, chain.node, stem) + 1) % 3
    stem = tree[chain.slot, node]
    # The message that follows the root to the cursor holds whether or not the proposal is accepted.
    plan[0, layout.TABLE_COUNT] = plan[0, layout.STEP_COUNT] = 0
    extend_plan(tree, node, route, plan, 0)
    _copy(tree, chains.saved_trees[number])
    _copy(lengths, chains.saved_lengths[number])
    _copy(parameters, chains.saved_parameters[number])

    if kind == state.BRANCH:
        log_ratio = moves.scale_branch(chain, tree, lengths, stem, step)
    elif kind == state.SLIDE:
        log_ratio = moves.slide_node(chain, tree, lengths, stem, step)
    elif kind == state.GUIDED_SPR:
        log_ratio = moves.guided_regraft(
            chain, tree, lengths, stem, route, chains.state_sets[run], chains.costs[run]
        )
    elif kind == state.TREE_LENGTH:
        log_ratio = moves.scale_tree(chain, tree, lengths, step)
    elif kind >= state.SHAPE:
        log_ratio = _move_parameter(target, chain, parameters, kind, step)
        outdate_all(tree)
    else:
        log_ratio = moves.extend_and_regraft(chain, tree, lengths, node, stem, kind != state.NNI)
        if kind == state.TBR and across(tree, node, stem) >= taxon_count(tree):
            log_ratio += moves.extend_and_regraft(chain, tree, lengths, across(tree, node, stem), stem, True)
        log_ratio += moves.scale_branch(chain, tree, lengths, stem, _STEP_WITH_REGRAFT)

    chain.log_hastings, chain.proposed_log_prior = log_ratio, log_prior(target, lengths, parameters)
    plan[0, layout.WANTS_ROOT] = chain.log_hastings + chain.proposed_log_prior > -math.inf
    if plan[0, layout.WANTS_ROOT]:
        _update_spectrum(target.process, parameters, work.spectra[number], kind)
        extend_plan(tree, node, route, plan, 1)


@subroutine
def _settle(target: Target, chains: Chains, work: Work, rung: Any, kind: int) -> None:
    number, is_accepted = rung.chain, False
    chain = chains.records[number]
    if work.plans[number, 0, layout.WANTS_ROOT]:
        log_likelihood = total_log_likelihood(work.sums[number], target.conditioned_sites)
        gain = (
            rung.power * (log_likelihood - chain.log_likelihood) + chain.proposed_log_prior - chain.log_prior
        )
        is_accepted = math.log(uniform(chain)) < gain + chain.log_hastings
        if is_accepted:
            chain.log_likelihood, chain.log_prior = log_likelihood, chain.proposed_log_prior
    if not is_accepted:
        _copy(chains.saved_trees[number], chains.trees[number])
        _copy(chains.saved_lengths[number], work.lengths[number])
        _copy(chains.saved_parameters[number], chains.parameters[number])
        _update_spectrum(target.process, chains.parameters[number], work.spectra[number], kind)
    rung.tries[kind] += 1
    rung.accepted[kind] += is_accepted
    # The tuning dies away, which keeps the limit right (Roberts and Rosenthal, J Appl Probab 44:458, 2007).
    step = rung.steps[kind] * math.exp((is_accepted - _BEST_ACCEPTANCE) * rung.tries[kind] ** -0.6)
    rung.steps[kind] = min(max(step, _SMALLEST_STEP), _LARGEST_STEP)


@subroutine
def _swap(records: NDArray, ladder: NDArray) -> None:
    """Let two chains on neighbouring rungs change places."""
    cold = records[ladder[0].chain]
    place = pick(cold, len(ladder) - 1)
    lower, upper = ladder[place], ladder[place + 1]
    gain = (lower.power - upper.power) * (
        records[upper.chain].log_likelihood - records[lower.chain].log_likelihood
    )
    if math.log(uniform(cold)) < gain:
        lower.chain, upper.chain = upper.chain, lower.chain


@subroutine
def _record(chains: Chains, work: Work, samples: Samples, run: int, sample: int) -> None:
    number, route = chains.ladders[run, 0].chain, chains.routes[run]
    tree, values = chains.trees[number], samples.values[run, sample]
    count = descend(tree, across(tree, 0, 0), route, False)
    for node in range(tree.shape[1]):
        route[SPARE, node] = 1
    for visit in range(count - 1, -1, -1):
        node, entry = route[NODE, visit], route[ENTRY, visit]
        route[SPARE, across(tree, node, entry)] += route[SPARE, node]
        samples.nodes[run, sample, visit], samples.sizes[run, sample, visit] = node, route[SPARE, node]
        samples.lengths[run, sample, visit] = work.lengths[number, entry]
    values[state.LOG_LIKELIHOOD] = chains.records[number].log_likelihood
    values[state.LOG_PRIOR] = chains.records[number].log_prior
    _copy(chains.parameters[number], values[state.PARAMETERS :])


@kernel(_nrt=False)
def turn(
    target: Target,
    chains: Chains,
    work: Work,
    samples: Samples,
    runs: tuple[int, int],
    span: tuple[int, int, int],
    generation: int,
) -> None:
    """The host's work between two evaluations: finish `generation` and propose the next.

    `span` is the generation that these turns start from, the one that they end at, and the sampling interval.
    """
    start, stop, interval = span
    for run in range(runs[0], runs[1]):
        ladder = chains.ladders[run]
        if generation > start:
            for place in range(len(ladder)):
                _settle(target, chains, work, ladder[place], _move_kind(target, generation))
            if len(ladder) > 1:
                _swap(chains.records, ladder)
        if generation % interval == 0:
            _record(chains, work, samples, run, generation // interval)
        if generation < stop:
            for place in range(len(ladder)):
                _propose(target, chains, work, run, ladder[place], _move_kind(target, generation + 1))


@kernel(_nrt=False)
def run_on_one_core(
    target: Target,
    chains: Chains,
    work: Work,
    samples: Samples,
    buffers: Buffers,
    run: int,
    span: tuple[int, int, int],
) -> None:
    """Take one run through `span` without returning to Python."""
    rungs = chains.ladders.shape[1]
    for generation in range(span[0], span[1] + 1):
        turn(target, chains, work, samples, (run, run + 1), span, generation)
        if generation < span[1]:
            follow_plans(
                buffers,
                work,
                (run * rungs, (run + 1) * rungs),
                (0, work.sums.shape[1]),
                True,
            )
