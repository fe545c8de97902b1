"""An unrooted binary tree as one integer array, and the plan that brings its messages up to date.

Tips are nodes 0 to n - 1, and tip i always hangs on branch i. Each inner node holds one message, which points
along one of its branches toward the node where the likelihood was last summed. Moving that root to a
neighbour costs one message, and a change beside the root costs about as little.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, subroutine
from warploci.phylo import layout

# Rows 0 to 2 are an inner node's branches. A message and a table each have two copies, so that a proposal
# can be undone.
TOWARD, MESSAGE_COPY = 3, 4  # by node; TOWARD is NOWHERE if the message is out of date
ENDS, TABLE_COPY, STALE = 5, 6, 7  # by branch; ENDS is the exclusive or of its two nodes
_TREE_ROWS = 8
NOWHERE = -1

# Rows of a route: nodes in preorder, the branch by which each was reached, and working space.
NODE, ENTRY, SPARE, _WAITING_NODE, _WAITING_ENTRY = range(5)
_ROUTE_ROWS = 5


def new_routes(count: int, taxa: int) -> NDArray:
    return np.zeros((count, _ROUTE_ROWS, 2 * taxa - 2), np.int64)


def new_trees(count: int, taxa: int) -> NDArray:
    return np.zeros((count, _TREE_ROWS, 2 * taxa - 2), np.int64)


def tree_from_parents(parents: NDArray) -> NDArray:
    """Branch k leads from node k to parents[k]."""
    (tree,) = new_trees(1, (len(parents) + 3) // 2)
    filled = np.zeros(tree.shape[1], int)
    for branch, parent in enumerate(parents):
        tree[ENDS, branch] = branch ^ parent
        for node in (branch, parent):
            tree[filled[node], node] = branch
            filled[node] += 1
    return tree


@cell
def taxon_count(tree: NDArray) -> int:
    return tree.shape[1] // 2 + 1


@cell
def across(tree: NDArray, node: int, branch: int) -> int:
    return tree[ENDS, branch] ^ node


@cell
def slot_of(tree: NDArray, node: int, branch: int) -> int:
    return (tree[1, node] == branch) + 2 * (tree[2, node] == branch)


@cell
def next_branch(tree: NDArray, node: int, branch: int, turns: int) -> int:
    """One of the node's other two branches, for `turns` of 1 or 2."""
    return tree[(slot_of(tree, node, branch) + turns) % 3, node]


@subroutine
def outdate(tree: NDArray, node: int) -> None:
    """Mark the messages from `node` to the root as out of date."""
    while tree[TOWARD, node] != NOWHERE:
        branch, tree[TOWARD, node] = tree[TOWARD, node], NOWHERE
        node = across(tree, node, branch)


@subroutine
def outdate_all(tree: NDArray) -> None:
    for node in range(tree.shape[1]):
        tree[TOWARD, node], tree[STALE, node] = NOWHERE, 1


@subroutine
def regraft(tree: NDArray, node: int, leading: int, trailing: int, near: int, target: int) -> None:
    """Slide `node` and its branch `leading` until they meet the end `near` of the branch `target`.

    `target` lies beyond `leading`. The node's branch `trailing` stays behind and closes the gap.
    Calling this again with `trailing` and `target` exchanged restores the array exactly.
    """
    first = across(tree, node, leading)
    outdate(tree, near)
    gap, arrival = slot_of(tree, first, leading), slot_of(tree, near, target)
    tree[slot_of(tree, node, trailing), node] = target
    tree[gap, first], tree[arrival, near] = trailing, leading
    tree[ENDS, trailing] ^= node ^ first
    tree[ENDS, target] ^= node ^ near
    tree[ENDS, leading] = node ^ near


@subroutine
def descend(tree: NDArray, root: int, route: NDArray, outdated_only: bool) -> int:
    """List the nodes below `root` in preorder, and return how many. Optionally, only those to recompute."""
    taxa, count, waiting = taxon_count(tree), 0, 0
    node, entry = root, NOWHERE
    while True:
        for slot in range(3 if node >= taxa else int(node == root)):
            branch = tree[slot, node] if node >= taxa else node
            child = across(tree, node, branch)
            is_ready = child < taxa or (tree[TOWARD, child] == branch and not tree[STALE, branch])
            if branch != entry and not (outdated_only and is_ready):
                route[_WAITING_NODE, waiting], route[_WAITING_ENTRY, waiting] = child, branch
                waiting += 1
        if not waiting:
            return count
        waiting -= 1
        node, entry = route[_WAITING_NODE, waiting], route[_WAITING_ENTRY, waiting]
        route[NODE, count], route[ENTRY, count] = node, entry
        count += 1


@subroutine
def list_in_preorder(
    tree: NDArray, lengths: NDArray, route: NDArray, nodes: NDArray, sizes: NDArray, ordered: NDArray
) -> None:
    """Fill in a sample, as `Trees` holds it."""
    count = descend(tree, 0, route, False)
    for node in range(tree.shape[1]):
        route[SPARE, node] = 1
    for visit in range(count - 1, -1, -1):
        node, entry = route[NODE, visit], route[ENTRY, visit]
        route[SPARE, across(tree, node, entry)] += route[SPARE, node]
        nodes[visit], sizes[visit], ordered[visit] = node, route[SPARE, node], lengths[entry]


@cell
def _table(tree: NDArray, branch: int) -> int:
    return 2 * branch + tree[TABLE_COPY, branch]


@cell
def _source(tree: NDArray, node: int) -> int:
    taxa = taxon_count(tree)
    return ~_table(tree, node) if node < taxa else 2 * (node - taxa) + tree[MESSAGE_COPY, node]


@subroutine
def extend_plan(tree: NDArray, root: int, route: NDArray, plan: NDArray, switch_copies: int) -> None:
    """Add the tables and steps after which three current messages meet at `root`.

    With `switch_copies` of 1 they are written to the spare copies. The nearer end of a stale branch must be
    the root or out of date.
    """
    count = descend(tree, root, route, True)
    for branch in range(tree.shape[1] - 1):
        if tree[STALE, branch]:
            tree[STALE, branch] = 0
            tree[TABLE_COPY, branch] ^= switch_copies
            plan[plan[0, layout.TABLE_COUNT], layout.STALE_TABLE] = _table(tree, branch)
            plan[0, layout.TABLE_COUNT] += 1
    for visit in range(count - 1, -1, -1):
        node, entry = route[NODE, visit], route[ENTRY, visit]
        tree[TOWARD, node] = entry
        tree[MESSAGE_COPY, node] ^= switch_copies
        row = layout.FIRST_STEP + plan[0, layout.STEP_COUNT]
        plan[row, layout.TARGET], plan[row, layout.TABLE] = _source(tree, node), _table(tree, entry)
        plan[row, layout.LEFT] = _source(tree, across(tree, node, next_branch(tree, node, entry, 1)))
        plan[row, layout.RIGHT] = _source(tree, across(tree, node, next_branch(tree, node, entry, 2)))
        plan[0, layout.STEP_COUNT] += 1
    tree[TOWARD, root] = NOWHERE
    for slot in range(3):
        plan[layout.ROOT_ROW, slot] = _source(tree, across(tree, root, tree[slot, root]))
