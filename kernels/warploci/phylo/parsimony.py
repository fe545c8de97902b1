"""Fitch parsimony on bit sets. It guides proposals and builds starting trees."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import popcount
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import lane_sum, load, reinterpret, splat, store
from warploci.phylo.patterns import Patterns
from warploci.phylo.tree import (
    ENDS,
    ENTRY,
    NODE,
    NOWHERE,
    SPARE,
    TOWARD,
    across,
    descend,
    next_branch,
    regraft,
    taxon_count,
)

_MOST_SITES, _FEWEST_SITES = 2048, 25
_WORDS, _ALL_BITS = lanes_of(np.uint64), np.uint64(2**64 - 1)


def new_state_sets(
    partitions: Sequence[Patterns], copies: int, generator: np.random.Generator
) -> tuple[NDArray, float]:
    """uint64 [copy, set, state, word], a bit for each of some informative sites; and the branch length that a
    change among those stands for.

    The sets are those below each node, then those above each, then a spare one. The tips' are filled in.
    """
    alphabet, taxa = partitions[0].alphabet, len(partitions[0].taxa)
    patterns, counts = (
        np.hstack([each.codes for each in partitions]),
        np.hstack([each.counts for each in partitions]),
    )
    repeated_states = sum((patterns == state).sum(axis=0) > 1 for state in range(alphabet.states))
    sites = generator.permutation(np.repeat(np.arange(len(counts)), counts * (repeated_states > 1)))[
        :_MOST_SITES
    ]
    width = -(-len(sites) // (64 * _WORDS)) * _WORDS
    codes = np.full((taxa, 64 * width), alphabet.unknown, np.uint8)
    codes[:, : len(sites)] = patterns[:, sites]
    sets = aligned_zeros((copies, 4 * taxa - 3, alphabet.states, width), np.uint64)
    for state in range(alphabet.states):
        sets[:, :taxa, state] = np.packbits(alphabet.allows[codes, state], axis=1).view(np.uint64)
    informative = counts @ (repeated_states > 1)
    return sets, max(informative / _MOST_SITES, 1) / max(counts.sum(), _FEWEST_SITES)


@subroutine
def _unite(sets: NDArray, target: int, left: int, right: int) -> int:
    """Fitch's rule: the states that both sides allow or, at the cost of a change, those that either does."""
    states, words = sets.shape[1], sets.shape[2]
    size, changes = states * words, splat(np.uint64(0))
    for word in range(0, words, _WORDS):
        shared = splat(np.uint64(0))
        for at in range(word, size, words):
            shared |= load(sets, left * size + at) & load(sets, right * size + at)
        changed = shared ^ _ALL_BITS
        changes += popcount(changed)
        for at in range(word, size, words):
            a, b = load(sets, left * size + at), load(sets, right * size + at)
            store(sets, target * size + at, (a & b) | (changed & (a | b)))
    return int(lane_sum(reinterpret(changes, np.int64)))


@subroutine
def regraft_costs(tree: NDArray, node: int, stem: int, route: NDArray, sets: NDArray, costs: NDArray) -> int:
    """The changes added by hanging the subtree beyond `node`'s branch `stem` on each other branch.

    Returns the length of the route from `node`. `costs` follows it, and is infinite within the subtree.
    The node's other two branches both stand for the present place.
    """
    taxa, above, spare = taxon_count(tree), tree.shape[1], len(sets) - 1
    count = descend(tree, node, route, False)
    for visit in range(count - 1, -1, -1):
        child, entry = route[NODE, visit], route[ENTRY, visit]
        if child >= taxa:
            left = across(tree, child, next_branch(tree, child, entry, 1))
            _unite(sets, child, left, across(tree, child, next_branch(tree, child, entry, 2)))
    moved, is_inside = across(tree, node, stem), False
    for visit in range(count):
        child, entry = route[NODE, visit], route[ENTRY, visit]
        parent = across(tree, child, entry)
        is_inside = entry == stem if parent == node else is_inside
        costs[visit] = np.inf
        if is_inside:
            continue
        # Of the parent's branches, the one that leads neither here nor toward the moved subtree.
        upward = stem if parent == node else route[SPARE, parent]
        sibling = across(tree, parent, tree[0, parent] ^ tree[1, parent] ^ tree[2, parent] ^ entry ^ upward)
        route[SPARE, child] = entry
        _unite(sets, above + child, sibling if parent == node else above + parent, sibling)
        _unite(sets, spare, above + child, child)
        costs[visit] = _unite(sets, spare, spare, moved)
    return count


@subroutine
def regraft_on_route(tree: NDArray, node: int, stem: int, route: NDArray, visit: int) -> tuple[int, int]:
    """Regraft onto the branch of one visit. Returns the node's former leading and trailing branches."""
    start = visit
    while across(tree, route[NODE, start], route[ENTRY, start]) != node:
        start -= 1
    leading, target = route[ENTRY, start], route[ENTRY, visit]
    trailing = tree[0, node] ^ tree[1, node] ^ tree[2, node] ^ stem ^ leading
    if start != visit:
        regraft(tree, node, leading, trailing, across(tree, route[NODE, visit], target), target)
    return leading, trailing


@kernel(_nrt=False)
def add_stepwise(tree: NDArray, order: NDArray, route: NDArray, sets: NDArray, costs: NDArray) -> None:
    """Build a tree by adding the taxa in `order`, each where it costs least."""
    taxa, anchor = len(order), order[0]
    for node in range(tree.shape[1]):
        tree[TOWARD, node] = NOWHERE
    for slot in range(3):
        tree[slot, taxa], tree[ENDS, order[slot]] = order[slot], order[slot] ^ taxa
    for added in range(3, taxa):
        tip, node, branch, old = (
            order[added],
            taxa + added - 2,
            taxa + added - 3,
            across(tree, anchor, anchor),
        )
        for slot in range(3):
            tree[slot, old] = branch if tree[slot, old] == anchor else tree[slot, old]
        tree[0, node], tree[1, node], tree[2, node] = tip, anchor, branch
        tree[ENDS, tip], tree[ENDS, anchor], tree[ENDS, branch] = tip ^ node, anchor ^ node, old ^ node
        best = 0
        for visit in range(regraft_costs(tree, node, tip, route, sets, costs)):
            best = visit if costs[visit] < costs[best] else best
        regraft_on_route(tree, node, tip, route, best)


@kernel(_nrt=False)
def count_changes(tree: NDArray, route: NDArray, sets: NDArray, costs: NDArray, changes: NDArray) -> None:
    """Those that each branch needs, with the first taxon left out."""
    for visit in range(regraft_costs(tree, across(tree, 0, 0), 0, route, sets, costs)):
        child = route[NODE, visit]
        changes[route[ENTRY, visit]] = (
            _unite(sets, len(sets) - 1, tree.shape[1] + child, child) if child else 0
        )
