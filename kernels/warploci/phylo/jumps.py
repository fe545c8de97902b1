"""Proposals from the atlas. They return the log of the Hastings ratio.

A jump rebuilds part of the tree as the run has seen it built, with branch lengths to match, and so crosses
valleys that one regraft at a time cannot. The chances are those of Larget's conditional clade distribution
(Syst Biol 62:501, 2013). Here the tree hangs from the first taxon.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo.atlas import Atlas
from warploci.phylo.draws import pick, renewed, uniform
from warploci.phylo.tree import (
    ENDS,
    ENTRY,
    NODE,
    STALE,
    across,
    descend,
    next_branch,
    outdate,
    outdate_all,
    slot_of,
    taxon_count,
)

_UNSEEN = -1
_ONWARD = 0.7
# By node: its clade, the branch above it, its two children in the order of their keys, and its division.
# By step of a rebuilding: the node, the clade that it will have, that clade's division, and its children as
# nodes that are kept or, complemented, as later steps.
PLACE = np.dtype(
    [
        *(
            (name, "i8")
            for name in ("clade", "branch", "division", "is_kept", "node", "new_clade", "new_division")
        ),
        ("children", "i8", 2),
        ("new_children", "i8", 2),
        ("shift", "f8"),
    ]
)


@subroutine
def _divisions_of(atlas: Atlas, run: int, clade: int) -> tuple[int, int]:
    first, end = atlas.starts[run, clade >> atlas.shift], atlas.starts[run, (clade >> atlas.shift) + 1]
    while first < end and atlas.divisions[first].clade < clade:
        first += 1
    while end > first and atlas.divisions[end - 1].clade > clade:
        end -= 1
    return first, end


@subroutine
def _survey(tree: NDArray, atlas: Atlas, run: int, route: NDArray, places: NDArray) -> float:
    """Describe each node. Returns the sum of the chances that its clade divides otherwise."""
    doubt, taxa = 0.0, taxon_count(tree)
    for visit in range(descend(tree, 0, route, False) - 1, -1, -1):
        node, entry = route[NODE, visit], route[ENTRY, visit]
        place = places[node]
        place.branch, place.clade, place.division, place.is_kept, place.shift = (
            entry,
            atlas.keys[node],
            _UNSEEN,
            0,
            0,
        )
        if node < taxa:
            continue
        one, other = (
            across(tree, node, next_branch(tree, node, entry, 1)),
            across(tree, node, next_branch(tree, node, entry, 2)),
        )
        lesser = one if places[one].clade < places[other].clade else other
        place.children[0], place.children[1] = lesser, one ^ other ^ lesser
        place.clade = places[one].clade ^ places[other].clade
        first, stop = _divisions_of(atlas, run, place.clade)
        for division in range(first, stop):
            if atlas.divisions[division].lesser == places[lesser].clade:
                place.division, doubt = division, doubt + 1 - atlas.divisions[division].chance
    return doubt


@subroutine
def _draw_division(atlas: Atlas, run: int, clade: int, left: float, excluded: int) -> int:
    first, stop = _divisions_of(atlas, run, clade)
    chosen = _UNSEEN
    for division in range(first, stop):
        if division != excluded and left > 0:
            chosen, left = division, left - atlas.divisions[division].chance
    return chosen


@subroutine
def _draw_steps(chain: Any, atlas: Atlas, run: int, places: NDArray) -> int:
    """Divide the new clades until each part is a clade of the tree as it stands. Returns the steps.

    Some jumps go on through such clades at random, as their two sides may have to change together.
    """
    step, steps, onward = 0, 1, _ONWARD * pick(chain, 2)
    while step < steps:
        now = places[step]
        if step:
            now.new_division = _draw_division(atlas, run, now.new_clade, uniform(chain), _UNSEEN)
        for side in range(2):
            clade, child = atlas.divisions[now.new_division].lesser ^ (now.new_clade * side), ~steps
            for node in range(1, len(places)):
                child = node if places[node].clade == clade else child
            if child >= 0 and places[child].division != _UNSEEN and uniform(chain) < onward:
                child = ~steps
            now.new_children[side] = child
            if child < 0:
                places[steps].new_clade, steps = clade, steps + 1
            else:
                places[child].is_kept = 1
        step += 1
    return steps


@subroutine
def _list_old_nodes(places: NDArray, steps: int) -> bool:
    """In the order that the way back would take, so that it restores every label. False if there is none."""
    found = 1
    for step in range(steps):
        place = places[places[step].node]
        if place.division == _UNSEEN:
            return False
        for child in place.children:
            if not places[child].is_kept:
                places[found].node, found = child, found + 1
    return True


@subroutine
def _rebuild(tree: NDArray, atlas: Atlas, places: NDArray, steps: int) -> float:
    for step in range(steps):
        outdate(tree, places[step].node)
    log_ratio = 0.0
    for step in range(steps):
        node = places[step].node
        place = places[node]
        old, new = atlas.divisions[place.division], atlas.divisions[places[step].new_division]
        log_ratio += math.log(old.chance / new.chance)
        place.shift += new.own_shift - old.own_shift
        slots = (
            slot_of(tree, node, places[place.children[0]].branch),
            slot_of(tree, node, places[place.children[1]].branch),
        )
        for side in range(2):
            child = places[step].new_children[side]
            child = places[~child].node if child < 0 else child
            places[place.children[side]].shift -= old.means[side]
            places[child].shift += new.means[side]
            tree[slots[side], node], tree[ENDS, places[child].branch] = places[child].branch, node ^ child
    return log_ratio


@subroutine
def _set_root(lengths: NDArray, branch: int, root: float) -> float:
    ratio, lengths[branch] = root / math.sqrt(lengths[branch]), root * root
    return math.log(ratio) if ratio > 0 else -math.inf


@subroutine
def jump(
    chain: Any, tree: NDArray, lengths: NDArray, atlas: Atlas, run: int, route: NDArray, places: NDArray
) -> float:
    doubt = _survey(tree, atlas, run, route, places)
    left, first = uniform(chain) * doubt, places[0]
    first.new_division = _UNSEEN
    for node in range(taxon_count(tree), len(places)):
        place = places[node]
        elsewhere = 0.0 if place.division == _UNSEEN else 1 - atlas.divisions[place.division].chance
        if 0 < left <= elsewhere:
            first.node, first.new_clade = node, place.clade
            first.new_division = _draw_division(atlas, run, place.clade, left, place.division)
        left -= elsewhere
    if first.new_division == _UNSEEN:
        return -math.inf
    steps = _draw_steps(chain, atlas, run, places)
    if not _list_old_nodes(places, steps):
        return -math.inf
    log_ratio = _rebuild(tree, atlas, places, steps)
    for node in range(1, len(places)):
        if places[node].shift:
            branch = places[node].branch
            log_ratio += _set_root(lengths, branch, math.sqrt(lengths[branch]) + places[node].shift)
            tree[STALE, branch] = 1
    return log_ratio + math.log(doubt / _survey(tree, atlas, run, route, places))


@subroutine
def move_all_branches(
    chain: Any,
    tree: NDArray,
    lengths: NDArray,
    atlas: Atlas,
    run: int,
    route: NDArray,
    places: NDArray,
    step: float,
    power: float,
) -> float:
    """Toward the lengths that were learnt for this topology, as far as the run has seen it."""
    _survey(tree, atlas, run, route, places)
    log_ratio = 0.0
    for node in range(taxon_count(tree), len(places)):
        for side in range(2 * (places[node].division != _UNSEEN)):
            division, child = atlas.divisions[places[node].division], places[places[node].children[side]]
            own_shift = 0.0 if child.division == _UNSEEN else atlas.divisions[child.division].own_shift
            mean, spread = (
                max(division.means[side] + own_shift, 1e-4),
                division.spreads[side] / math.sqrt(power),
            )
            # Wilson and Hilferty: the cube root of a gamma variate is close to normal.
            centre = mean ** (2 / 3)
            width, old = 2 / 3 * centre * spread / mean, lengths[child.branch] ** (1 / 3)
            centre -= 0.25 * width * width / centre
            before = (old - centre) / width
            after = renewed(chain, before, step)
            new = centre + width * after
            if new > 0:
                lengths[child.branch] = new**3
                log_ratio += (after * after - before * before) / 2 + 2 * math.log(new / old)
    outdate_all(tree)
    return log_ratio or -math.inf  # if nothing has moved, no likelihood is needed
