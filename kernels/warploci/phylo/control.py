"""Metropolis-coupled MCMC (Geyer 1991; Altekar et al., Bioinformatics 20:407, 2004), for both devices.

A generation is `_propose`, then the device's likelihoods, then `_settle`. Before each proposal the cursor
takes one step of a tour around the tree. That step permutes the cursor's places, so it keeps the posterior.
It outdates one message at most, where a jump to a random branch would outdate a whole path.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.phylo import layout, moves, spectrum, state
from warploci.phylo.atlas import Atlas
from warploci.phylo.draws import uniform, uniform_at
from warploci.phylo.jumps import jump, move_all_branches
from warploci.phylo.layout import Work
from warploci.phylo.likelihood import partition_log_likelihood
from warploci.phylo.parameter_moves import move_parameters, parameter_prior, rescaling_prior
from warploci.phylo.parameters import SHARE
from warploci.phylo.priors import LengthPrior
from warploci.phylo.pruning import Buffers, follow_plans
from warploci.phylo.state import Chains, Samples, Scratch, Target
from warploci.phylo.tree import (
    across,
    extend_plan,
    list_in_preorder,
    outdate,
    outdate_all,
    slot_of,
    taxon_count,
)
from warploci.phylo.tuning import swap_chains, tune_step

_STEP_WITH_REGRAFT = 0.1


class Span(NamedTuple):
    """The generations that some turns start from and end at, and how many lie between samples."""

    start: int
    stop: int
    interval: int


@subroutine
def _copy(source: NDArray, target: NDArray) -> None:
    old, new = source.reshape(source.size), target.reshape(source.size)
    for index in range(source.size):
        new[index] = old[index]


@kernel(_nrt=False)
def log_length_prior(prior: LengthPrior, lengths: NDArray) -> float:
    total, is_allowed, taxa = 0.0, True, (len(lengths) + 3) // 2
    for length in lengths:
        total += length
        is_allowed &= (length >= prior.shortest) & (length <= prior.longest)
    if not is_allowed:
        return -math.inf
    weights = taxa * prior.tip_weight + (taxa - 3) * prior.inner_weight
    density = (prior.shape - weights) * math.log(total) - prior.rate * total
    for branch in range(len(lengths) * (prior.tip_weight != 1 or prior.inner_weight != 1)):
        density += ((prior.tip_weight if branch < taxa else prior.inner_weight) - 1) * math.log(
            lengths[branch]
        )
    return density


@subroutine
def _move_kind(target: Target, generation: int) -> int:
    """All chains make the same kind of move at once, so that on a GPU they take about equally long."""
    if uniform_at(target.deck_start + np.uint64(generation - 1)) > target.deck[state.ALL_PARAMETERS - 1]:
        return state.REST
    drawn, kind = uniform_at(target.deck_start + np.uint64(generation)), 0
    for bound in target.deck:
        kind += bound < drawn
    return kind


@subroutine
def _move_tree(
    chain: Any,
    tree: NDArray,
    lengths: NDArray,
    scratch: Scratch,
    atlas: Atlas,
    run: int,
    kind: int,
    step: float,
    power: float,
) -> float:
    node, stem, route = chain.node, tree[chain.slot, chain.node], scratch.routes[run]
    if kind == state.REST:
        return -math.inf
    if kind == state.BRANCH:
        return moves.scale_branch(chain, tree, lengths, stem, step)
    if kind == state.SHIFT:
        return moves.shift_branch(chain, tree, lengths, stem, step)
    if kind == state.SLIDE:
        return moves.slide_node(chain, tree, lengths, stem, step)
    if kind == state.GUIDED_SPR:
        return moves.guided_regraft(
            chain, tree, lengths, stem, route, scratch.state_sets[run], scratch.costs[run]
        )
    if kind == state.JUMP:
        return jump(chain, tree, lengths, atlas, run, route, scratch.places[run])
    if kind == state.ALL_BRANCHES:
        return move_all_branches(chain, tree, lengths, atlas, run, route, scratch.places[run], step, power)
    if kind == state.TREE_LENGTH:
        return moves.scale_tree(chain, tree, lengths, step)
    log_ratio = moves.extend_and_regraft(chain, tree, lengths, node, stem, kind != state.NNI)
    if kind == state.TBR and across(tree, node, stem) >= taxon_count(tree):
        log_ratio += moves.extend_and_regraft(chain, tree, lengths, across(tree, node, stem), stem, True)
    return log_ratio + moves.scale_branch(chain, tree, lengths, stem, _STEP_WITH_REGRAFT)


@subroutine
def _propose(
    target: Target, chains: Chains, scratch: Scratch, atlas: Atlas, work: Work, run: int, rung: int, kind: int
) -> None:
    number, tunings, route = (
        chains.ladders[run, rung].chain,
        chains.tunings[run, rung, kind],
        scratch.routes[run],
    )
    chain, tree, lengths, plan = (
        chains.records[number],
        chains.trees[number],
        work.lengths[number],
        work.plans[number],
    )

    stem = tree[chain.slot, chain.node]
    if across(tree, chain.node, stem) >= taxon_count(tree):
        chain.node = across(tree, chain.node, stem)
    chain.slot = (slot_of(tree, chain.node, stem) + 1) % 3
    plan[0, layout.TABLE_COUNT] = plan[0, layout.STEP_COUNT] = 0
    extend_plan(tree, chain.node, route, plan, 0)
    chain.kept_steps = plan[0, layout.STEP_COUNT]
    _copy(tree, scratch.trees[number])
    _copy(lengths, scratch.lengths[number])

    power = chains.ladders[run, rung].power
    if kind < state.SHAPE:
        chain.log_hastings = _move_tree(
            chain, tree, lengths, scratch, atlas, run, kind, tunings[0].step, power
        )
        chain.proposed_length_prior = log_length_prior(target.lengths, lengths)
        plan[0, layout.WANTS_ROOT] = chain.log_hastings + chain.proposed_length_prior > -math.inf
    else:
        parameters, spectra = chains.parameters[number], work.spectra[number]
        _copy(parameters, scratch.parameters[number])
        _copy(spectra, scratch.spectra[number])
        move_parameters(
            chain,
            target,
            atlas.ellipsoids,
            run,
            kind,
            power,
            lengths.sum(),
            tunings,
            parameters,
            chains.parts[number],
        )
        for partition in range(len(parameters)):
            if chains.parts[number, partition].log_ratio > -math.inf:
                is_new_matrix = (
                    kind >= state.RATE and target.group_sizes[partition, state.RATE - state.SHAPE :].any()
                )
                spectrum.set_spectrum(
                    target.process, partition, parameters[partition], spectra[partition], is_new_matrix
                )
        outdate_all(tree)
        plan[0, layout.WANTS_ROOT] = True
    if plan[0, layout.WANTS_ROOT]:
        extend_plan(tree, chain.node, route, plan, 1)


@subroutine
def _forget_overwritten(tree: NDArray, plan: NDArray, first_step: int) -> None:
    for step in range(first_step, plan[0, layout.STEP_COUNT]):
        outdate(tree, taxon_count(tree) + plan[layout.FIRST_STEP + step, layout.TARGET] // 2)


@subroutine
def _rescale(target: Target, chains: Chains, work: Work, number: int, total: float) -> None:
    """Bring the partitions' shares back to a sum of 1. Their likelihoods stay as they are."""
    parameters, lengths = chains.parameters[number], work.lengths[number]
    for branch in range(len(lengths)):
        lengths[branch] *= total
    for partition in range(len(parameters)):
        parameters[partition, SHARE] /= total
        spectrum.set_spectrum(
            target.process, partition, parameters[partition], work.spectra[number, partition], False
        )
    chains.records[number].length_prior = log_length_prior(target.lengths, lengths)
    outdate_all(chains.trees[number])


@subroutine
def _settle_parameters(
    target: Target, number: int, power: float, tunings: NDArray, chains: Chains, scratch: Scratch, work: Work
) -> bool:
    """Returns whether all partitions took their new values."""
    chain, parts = chains.records[number], chains.parts[number]
    is_whole, is_stretched, total = True, False, 0.0
    for partition in range(len(parts)):
        total += scratch.parameters[number, partition, SHARE]
    for first in range(len(parts)):
        partner, gain = parts[first].partner, 0.0
        members = range(first, partner + 1, max(partner - first, 1))
        growth = chains.parameters[number, first, SHARE] - scratch.parameters[number, first, SHARE]
        growth *= partner == first  # partners only trade
        if growth:
            gain = rescaling_prior(target, work.lengths[number], total + growth) - rescaling_prior(
                target, work.lengths[number], total
            )
        for partition in members:
            part = parts[partition]
            gain += power * (part.proposed - part.log_likelihood) + part.log_ratio
        is_accepted = math.log(uniform(chain)) < gain
        if is_accepted and growth:
            total, is_stretched = total + growth, True
        for partition in members:
            tune_step(tunings[partition], is_accepted)
            if not is_accepted:
                parts[partition].proposed, is_whole = parts[partition].log_likelihood, False
                work.flips[number, partition] ^= 1
                _copy(scratch.parameters[number, partition], chains.parameters[number, partition])
                _copy(scratch.spectra[number, partition], work.spectra[number, partition])
    if is_stretched:
        _rescale(target, chains, work, number, total)
    return is_whole


@subroutine
def _settle(
    target: Target, chains: Chains, scratch: Scratch, work: Work, run: int, rung: int, kind: int
) -> None:
    number, power, tunings = (
        chains.ladders[run, rung].chain,
        chains.ladders[run, rung].power,
        chains.tunings[run, rung, kind],
    )
    chain, parts, plan, gain = chains.records[number], chains.parts[number], work.plans[number], 0.0
    for partition in range(len(parts) * plan[0, layout.WANTS_ROOT]):
        parts[partition].proposed = partition_log_likelihood(target.process, work, number, partition)
        gain += power * (parts[partition].proposed - parts[partition].log_likelihood)
    if kind >= state.SHAPE:
        is_accepted, is_whole = (
            True,
            _settle_parameters(target, number, power, tunings, chains, scratch, work),
        )
    else:
        gain += chain.proposed_length_prior - chain.length_prior + chain.log_hastings
        is_accepted = is_whole = math.log(uniform(chain)) < gain
        tune_step(tunings[0], is_accepted)
        if is_accepted:
            chain.length_prior = chain.proposed_length_prior
        else:
            _copy(scratch.trees[number], chains.trees[number])
            _copy(scratch.lengths[number], work.lengths[number])
    if is_accepted:
        chain.log_likelihood = 0.0
        for partition in range(len(parts)):
            parts[partition].log_likelihood = parts[partition].proposed
            chain.log_likelihood += parts[partition].proposed
    if not is_whole and not target.has_spare_messages:
        _forget_overwritten(chains.trees[number], plan, chain.kept_steps)


@subroutine
def _record(
    target: Target, chains: Chains, route: NDArray, work: Work, samples: Samples, run: int, sample: int
) -> None:
    number = chains.ladders[run, 0].chain
    tree, chain, parameters = chains.trees[number], chains.records[number], chains.parameters[number]
    list_in_preorder(
        tree,
        work.lengths[number],
        route,
        samples.nodes[run, sample],
        samples.sizes[run, sample],
        samples.lengths[run, sample],
    )
    log_prior = target.log_prior_constant + chain.length_prior
    for partition in range(len(parameters)):
        log_prior += parameter_prior(target.densities[partition], parameters[partition])
        for index, value in enumerate(parameters[partition]):
            samples.parameters[run, sample, partition, index] = value
    samples.logs[run, sample, 0], samples.logs[run, sample, 1] = chain.log_likelihood, log_prior


@kernel(_nrt=False)
def turn(
    target: Target,
    chains: Chains,
    scratch: Scratch,
    atlas: Atlas,
    work: Work,
    samples: Samples,
    span: Span,
    runs: tuple[int, int],
    generation: int,
) -> None:
    """The host's work between two evaluations: finish `generation` and propose the next."""
    rungs, last, coming = (
        chains.ladders.shape[1],
        _move_kind(target, generation),
        _move_kind(target, generation + 1),
    )
    for run in range(runs[0], runs[1]):
        if generation > span.start:
            for rung in range(rungs):
                _settle(target, chains, scratch, work, run, rung, last)
            swap_chains(chains.records, chains.ladders[run], generation, target.swap_rate)
        if generation % span.interval == 0:
            _record(target, chains, scratch.routes[run], work, samples, run, generation // span.interval)
        if generation < span.stop:
            for rung in range(rungs):
                _propose(target, chains, scratch, atlas, work, run, rung, coming)


@kernel(_nrt=False)
def run_on_one_core(
    target: Target,
    chains: Chains,
    scratch: Scratch,
    atlas: Atlas,
    work: Work,
    samples: Samples,
    span: Span,
    buffers: Buffers,
    run: int,
) -> None:
    """Take one run through `span` without returning to Python."""
    rungs = chains.ladders.shape[1]
    for generation in range(span.start, span.stop + 1):
        turn(target, chains, scratch, atlas, work, samples, span, (run, run + 1), generation)
        if generation < span.stop:
            follow_plans(buffers, work, (run * rungs, (run + 1) * rungs), (0, work.sums.shape[1]), True)
