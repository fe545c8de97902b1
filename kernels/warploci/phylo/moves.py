"""Proposals. Each changes a chain's state in place and returns the log of its Hastings ratio.

Moves on the tree act at the chain's cursor: an inner node, which is also the root of the likelihood, and one
of its branches, the stem. No move shifts the cursor, so each is reversible by itself. The extending moves
follow Lakner et al., Syst Biol 57:86 (2008).
"""

import math
from typing import Any

from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo.draws import pick, stride, uniform
from warploci.phylo.parsimony import regraft_costs, regraft_on_route
from warploci.phylo.tree import ENTRY, NODE, STALE, across, next_branch, outdate_all, regraft, taxon_count

_EXTENSION = 0.5  # the chance of walking on past a branch
_GUIDANCES = (0.5, 1.5)  # a place that needs one more change is proposed exp(-guidance) times as often
_LONGEST_SHOT = 30.0


@subroutine
def scale_branch(chain: Any, tree: NDArray, lengths: NDArray, branch: int, step: float) -> float:
    change = stride(chain, step)
    lengths[branch] *= math.exp(change)
    tree[STALE, branch] = 1
    return change


@subroutine
def shift_branch(chain: Any, tree: NDArray, lengths: NDArray, branch: int, step: float) -> float:
    """On the scale of square roots, where one size of step suits long and short branches alike."""
    ratio = abs(1 + stride(chain, step) / math.sqrt(lengths[branch]))
    lengths[branch] *= ratio * ratio
    tree[STALE, branch] = 1
    return math.log(ratio)


@subroutine
def scale_tree(chain: Any, tree: NDArray, lengths: NDArray, step: float) -> float:
    change = stride(chain, step)
    factor = math.exp(change)
    for branch in range(len(lengths)):
        lengths[branch] *= factor
    outdate_all(tree)
    return change * len(lengths)


@subroutine
def slide_node(chain: Any, tree: NDArray, lengths: NDArray, stem: int, step: float) -> float:
    """Move the cursor's node along the path through it."""
    other = next_branch(tree, chain.node, stem, 1 + pick(chain, 2))
    total, product = lengths[stem] + lengths[other], lengths[stem] * lengths[other]
    odds = lengths[stem] / lengths[other] * math.exp(stride(chain, step))
    lengths[stem], lengths[other] = total * odds / (1 + odds), total / (1 + odds)
    tree[STALE, stem] = tree[STALE, other] = 1
    return math.log(lengths[stem] * lengths[other] / product)


@subroutine
def _refit_lengths(
    chain: Any, tree: NDArray, lengths: NDArray, leading: int, trailing: int, target: int
) -> float:
    """After a regraft, half the time, keep the distances in the rest of the tree instead of each length."""
    if pick(chain, 2):
        return 0.0
    left_behind, divided = lengths[leading] + lengths[trailing], lengths[target]
    lengths[trailing], tree[STALE, trailing] = left_behind, 1
    share = uniform(chain)
    lengths[leading], lengths[target] = share * divided, (1 - share) * divided
    tree[STALE, leading] = tree[STALE, target] = 1
    return math.log(divided / left_behind)


@subroutine
def extend_and_regraft(
    chain: Any, tree: NDArray, lengths: NDArray, node: int, stem: int, extends: bool
) -> float:
    """Move `node`, with all beyond `stem`, along a random walk. A walk of one step is an NNI."""
    taxa, turns = taxon_count(tree), 1 + pick(chain, 2)
    if across(tree, node, next_branch(tree, node, stem, turns)) < taxa:
        turns = 3 - turns
    leading, trailing = next_branch(tree, node, stem, turns), next_branch(tree, node, stem, 3 - turns)
    near, far, target = node, across(tree, node, leading), leading
    if far < taxa:
        return 0.0
    while target == leading or (extends and far >= taxa and uniform(chain) < _EXTENSION):
        near, target = far, next_branch(tree, far, target, 1 + pick(chain, 2))
        far = across(tree, near, target)
    # A walk must stop at a tip, and cannot set out toward one. Elsewhere it has the choice.
    more_stops_back = int(across(tree, node, trailing) >= taxa) - int(far >= taxa)
    regraft(tree, node, leading, trailing, near, target)
    log_ratio = more_stops_back * math.log(2 * (1 - _EXTENSION * extends))
    return log_ratio + _refit_lengths(chain, tree, lengths, leading, trailing, target)


@subroutine
def guided_regraft(
    chain: Any, tree: NDArray, lengths: NDArray, stem: int, route: NDArray, sets: NDArray, weights: NDArray
) -> float:
    """Move the cursor's node, with all beyond `stem`, to any branch, but most likely a parsimonious one."""
    node, guidance = chain.node, _GUIDANCES[pick(chain, len(_GUIDANCES))]
    count, least = regraft_costs(tree, node, stem, route, sets, weights), math.inf
    for visit in range(count):
        least = min(least, weights[visit])
    here = elsewhere = 0.0
    for visit in range(count):
        weight = math.exp(-min(guidance * (weights[visit] - least), _LONGEST_SHOT)) * (
            weights[visit] < math.inf
        )
        if across(tree, route[NODE, visit], route[ENTRY, visit]) == node:
            here, weight = max(here, weight), 0.0
        weights[visit] = weight
        elsewhere += weight
    if elsewhere == 0:
        return -math.inf
    chosen, left, others = 0, uniform(chain) * elsewhere, 0.0
    for visit in range(count):
        chosen = visit if left > 0 and weights[visit] > 0 else chosen
        left -= weights[visit]
    for visit in range(count):
        others += weights[visit] * (visit != chosen)
    leading, trailing = regraft_on_route(tree, node, stem, route, chosen)
    log_ratio = math.log((here / (others + here)) / (weights[chosen] / elsewhere))
    return log_ratio + _refit_lengths(chain, tree, lengths, leading, trailing, route[ENTRY, chosen])
