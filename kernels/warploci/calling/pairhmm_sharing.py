"""Planning the columns of a group's haplotypes, so that what they share at either end is computed once.

Every haplotype is split at a junction column, equally far from its end. The heads are swept forward and the
tails backward, each side as a trie. A depth counts columns from a side's outer end, with one extra first.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine

HEADS, TAILS = range(2)
# A segment is a stretch of depths: a row of a table with these columns. Only a last one has a haplotype.
BEGIN, END, ORIGIN, HAPLOTYPE = range(4)
# A segment's columns are summed apart, or float32 would drift along a long haplotype.
_LONGEST_SEGMENT = 128


class Plan(NamedTuple):
    """Room for planning. All but `forks` are indexed by side first."""

    segments: NDArray[np.int64]
    order: NDArray[np.int64]
    shared: NDArray[np.int64]
    forks: NDArray[np.int64]


def empty_plan(haplotypes: int, columns: int) -> Plan:
    return Plan(
        np.empty((2, 2 * haplotypes + (columns + 1) // _LONGEST_SEGMENT, 4), np.int64),
        np.empty((2, haplotypes), np.int64),
        np.empty((2, haplotypes), np.int64),
        np.empty(haplotypes, np.int64),
    )


@subroutine
def _origin(starts: Any, haplotype: int, side: int) -> int:
    """Where depth 0 is among the codes, which have a spare one at each end."""
    return starts[haplotype + side] + side


@subroutine
def _compare(codes: Any, starts: Any, first: int, second: int, side: int, known: int) -> tuple[int, bool]:
    """The depths that two haplotypes share, which are at least `known`, and whether they are in order."""
    one, other, step = _origin(starts, first, side), _origin(starts, second, side), 1 - 2 * side
    length, other_length = starts[first + 1] - starts[first], starts[second + 1] - starts[second]
    for depth in range(max(known, 1), min(length, other_length) + 1):
        code, other_code = codes[np.uint64(one + step * depth)], codes[np.uint64(other + step * depth)]
        if code != other_code:
            return depth, code < other_code
    return min(length, other_length) + 1, length <= other_length


@subroutine
def sort_haplotypes(codes: Any, starts: Any, side: int, order: Any, shared: Any) -> None:
    """Sort by binary insertion, and note the depths that each haplotype shares with the one before."""
    for new in range(len(starts) - 1):
        low, high, with_lower, with_higher = 0, new, 0, 0
        while low < high:
            middle = (low + high) // 2
            known = min(with_lower, with_higher)
            depths, in_order = _compare(codes, starts, order[side, middle], new, side, known)
            if in_order:
                low, with_lower = middle + 1, depths
            else:
                high, with_higher = middle, depths
        for place in range(new, low, -1):
            order[side, place] = order[side, place - 1]
            shared[side, place] = shared[side, place - 1] if place > low + 1 else with_higher
        order[side, low], shared[side, low] = new, with_lower


@subroutine
def _cheapest_tail(starts: Any, plan: Any) -> int:
    """The number of columns after the junction that leaves the fewest in both tries. That count is convex."""
    low, high = 0, starts[-1]
    for haplotype in range(len(starts) - 1):
        high = min(high, starts[haplotype + 1] - starts[haplotype] - 1)
    while low < high:
        tail, growth = (low + high) // 2, 0
        for n in range(len(starts) - 1):
            haplotype = plan.order[HEADS, n]
            growth += plan.shared[TAILS, n] <= tail + 1
            growth -= plan.shared[HEADS, n] < starts[haplotype + 1] - starts[haplotype] - tail
        low, high = (tail + 1, high) if growth < 0 else (low, tail)
    return low


@subroutine
def _depth(starts: Any, haplotype: int, side: int, tail: int) -> int:
    return tail + 1 if side == TAILS else starts[haplotype + 1] - starts[haplotype] - tail


@subroutine
def _cut_segments(starts: Any, side: int, tail: int, plan: Any) -> int:
    """Cut each haplotype's own columns wherever a later one forks off. Fills the segments from their end."""
    segments, order, _, forks = plan
    free, pending = segments.shape[1], 0
    for n in range(len(starts) - 2, -1, -1):
        haplotype = finishes = order[side, n]
        end = _depth(starts, haplotype, side, tail)
        shared = min(plan.shared[side, n], end, _depth(starts, order[side, max(n - 1, 0)], side, tail))
        while True:
            begin = max(shared, end - _LONGEST_SEGMENT)
            if pending and forks[pending - 1] >= begin:
                pending -= 1
                begin = forks[pending]
            free -= 1
            segments[side, free, BEGIN], segments[side, free, END] = begin, end
            segments[side, free, ORIGIN] = _origin(starts, haplotype, side)
            segments[side, free, HAPLOTYPE] = finishes
            end, finishes = begin, -1
            if begin == shared:
                break
        forks[pending] = shared
        pending += 1
    return free


@subroutine
def plan_columns(codes: Any, starts: Any, plan: Any) -> tuple[int, tuple[int, int]]:
    """The columns after the junction, and the first segment of each side."""
    for side in range(2):
        sort_haplotypes(codes, starts, side, plan.order, plan.shared)
    tail = _cheapest_tail(starts, plan)
    return tail, (
        _cut_segments(starts, np.int64(HEADS), tail, plan),
        _cut_segments(starts, np.int64(TAILS), tail, plan),
    )
