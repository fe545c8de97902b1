"""Zuker's recurrence (Nucleic Acids Res 9:133, 1981) with the loops of Mathews et al. (PNAS 101:7287).

The cell (i, j) looks only at later rows i, so a row's cells are independent. `left` has the bases from i - 1
on, and `right` those from j + 1 backward.
"""

from typing import Any

from warploci.device.gathers import at_most, beside, gather
from warploci.device.jit import cell
from warploci.device.lanes import vmax, vmin, where

# No structure. Sums with it stay above NONE // 2, and four of it fit 32 bits.
NONE = 1 << 28
LONGEST_LOOP, SHORTEST_HAIRPIN = 30, 3
NO_BASE = 5  # past a sequence's end. N is 0, and A, C, G and U follow
LEFT_BASES, RIGHT_BASES = 9, 6
# The unpaired bases on each side of the loops that have tables of their own.
SMALL_LOOPS = ((0, 0), (1, 0), (0, 1), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2))

# Where each table starts. These go by a pair as a loop sees it, and by its two neighbours in the loop.
# The first three are for the other loops, by the length of the shorter side.
END_SIZE = (NO_BASE + 1) ** 4
(
    BULGE,
    ONE_BY_MANY,
    INTERIOR,
    HAIRPIN,
    BRANCH,
    CLOSING,
    EXTERIOR,
    STACK,
    ONE_BULGE,
    TWO_BY_THREE,
    INSIDE_TWO_BY_THREE,
) = range(0, 11 * END_SIZE, END_SIZE)
# These go by all their bases, with room for NO_BASE.
ONE_BY_ONE = 11 * END_SIZE
ONE_BY_TWO = ONE_BY_ONE + 5**6 * 4 // 3
TWO_BY_ONE = ONE_BY_TWO + 5**7 * 4 // 3
TWO_BY_TWO = TWO_BY_ONE + 5**7 * 4 // 3
TRILOOP = TWO_BY_TWO + 5**8 * 4 // 3
TETRALOOP = TRILOOP + 5**5 * 4 // 3
HEXALOOP = TETRALOOP + 5**6 * 4 // 3
UNPAIRED = HEXALOOP + 5**8 * 4 // 3  # one entry: a base in a multiloop
TABLE_SIZE = UNPAIRED + 1
LOOP_STRIDE = 32  # in the table of loop sizes, [right side, left side]


@cell
def capped(energy: Any) -> Any:
    return where(energy < NONE // 2, energy, NONE)


@cell
def _end(tables: Any, table: Any, base: Any, after: Any, partner: Any, before: Any) -> Any:
    return gather(tables, (base * 6 + after) * 36 + table + (partner * 6 + before))


@cell
def closing(tables: Any, table: Any, left: Any, right: Any) -> Any:
    """What the pair adds to the loop that it closes."""
    return _end(tables, table, left[1], left[2], right[1], right[2])


@cell
def enclosed(tables: Any, table: Any, left: Any, right: Any) -> Any:
    """What the pair adds to the loop around it."""
    return _end(tables, table, right[1], right[0], left[1], left[0])


@cell
def hairpin(tables: Any, distance: Any, by_size: Any, left: Any, right: Any) -> Any:
    """`distance` is j - i."""
    five = (((left[1] * 5 + left[2]) * 5 + left[3]) * 5 + left[4]) * 5 + left[5]
    six = five * 5 + left[6]
    energy = where(
        distance == 4, gather(tables, five + TRILOOP), by_size + closing(tables, HAIRPIN, left, right)
    )
    energy = where(distance == 5, gather(tables, six + TETRALOOP), energy)
    return where(distance == 7, gather(tables, (six * 5 + left[7]) * 5 + left[8] + HEXALOOP), energy)


@cell
def small_loops(tables: Any, left: Any, right: Any) -> Any:
    """Each of SMALL_LOOPS, less what its inner pair would add to a bulge."""
    left_3, right_3 = (left[1] * 5 + left[2]) * 5 + left[3], (right[1] * 5 + right[2]) * 5 + right[3]
    left_4, right_4 = left_3 * 5 + left[4], right_3 * 5 + right[4]
    two_by_three = closing(tables, TWO_BY_THREE, left, right)
    return (
        closing(tables, STACK, left, right),
        _end(tables, ONE_BULGE, left[1], left[3], right[1], right[2]),
        _end(tables, ONE_BULGE, left[1], left[2], right[1], right[3]),
        gather(tables, left_3 * 125 + ONE_BY_ONE + right_3),
        gather(tables, left_3 * 625 + ONE_BY_TWO + right_4),
        gather(tables, left_4 * 125 + TWO_BY_ONE + right_3),
        gather(tables, left_4 * 625 + TWO_BY_TWO + right_4),
        two_by_three + _end(tables, INSIDE_TWO_BY_THREE, right[5], right[4], left[4], left[3]),
        two_by_three + _end(tables, INSIDE_TWO_BY_THREE, right[4], right[3], left[5], left[4]),
    )


@cell
def multiloop(tables: Any, distance: Any, left: Any, right: Any) -> Any:
    """It pays for all the bases inside as unpaired, and each branch gives back those that it covers."""
    return closing(tables, CLOSING, left, right) + (distance - 1) * tables[UNPAIRED]


@cell
def branch(tables: Any, paired: Any, distance: Any, left: Any, right: Any) -> Any:
    return paired + enclosed(tables, BRANCH, left, right) - (distance + 1) * tables[UNPAIRED]


@cell
def _interior_loops(
    tables: Any,
    sizes: Any,
    recent: Any,
    rows: Any,
    column: Any,
    room: Any,
    left: Any,
    right: Any,
    longest: Any,
) -> Any:
    ends = (
        closing(tables, BULGE, left, right),
        closing(tables, ONE_BY_MANY, left, right),
        closing(tables, INTERIOR, left, right),
    )
    best = nothing = vmax(ends[0], NONE)
    for on_right in range(longest + 1):
        at, own = column - (on_right + 1), nothing
        for kind in range(min(on_right, 2) + 1):
            run, stop = nothing, longest + 1 - on_right if kind == min(on_right, 2) else kind + 1
            for on_left in range(kind, stop):
                inner = beside(recent, gather(rows, kind * LOOP_STRIDE + on_left) + at)
                run = vmin(run, inner + gather(sizes, on_right * LOOP_STRIDE + on_left))
            own = vmin(own, run + ends[kind])
        best = vmin(best, where(room >= on_right, own, NONE))
    return best


@cell
def pair_cell(
    tables: Any,
    sizes: Any,
    recent: Any,
    rows: Any,
    column: Any,
    left: Any,
    right: Any,
    distance: Any,
    by_size: Any,
    room: Any,
    may_pair: Any,
    allows_lonely: Any,
    helix: Any,
    branches: Any,
    longest: Any,
) -> Any:
    """What the pair (i, j) with all inside it adds to a bulge, a 1 x n loop, another interior loop, a pair
    stacked on it, a multiloop and the exterior loop.

    `recent` has the first three for later rows: that of kind k for (i + 1 + u, j) is at
    rows[k * LOOP_STRIDE + u] + column. `helix` is the fourth for (i + 1, j - 1), and `branches` is the
    best of two or more between those. The `room` bases before j may be unpaired. No interior loop
    fits that has more unpaired bases than `longest`.
    """
    best = where(room >= distance - 1, hairpin(tables, distance, by_size, left, right), NONE)
    best = vmin(best, branches + multiloop(tables, distance, left, right))
    longest = at_most(longest, LONGEST_LOOP)
    best = vmin(best, _interior_loops(tables, sizes, recent, rows, column, room, left, right, longest))
    small = small_loops(tables, left, right)
    for number in range(1, len(SMALL_LOOPS)):
        on_left, on_right = SMALL_LOOPS[number]
        inner = beside(recent, gather(rows, on_left) + column - (on_right + 1))
        best = vmin(best, where(room >= on_right, inner + small[number], NONE))
    stacked = capped(where(may_pair, helix + small[0], NONE))
    best = capped(where(may_pair, vmin(best, stacked), NONE))
    paired, in_bulge = where(allows_lonely, best, stacked), enclosed(tables, BULGE, left, right)
    return (
        paired + in_bulge,
        paired + enclosed(tables, ONE_BY_MANY, left, right),
        paired + enclosed(tables, INTERIOR, left, right),
        best + in_bulge,
        branch(tables, paired, distance, left, right),
        capped(paired + enclosed(tables, EXTERIOR, left, right)),
    )


@cell
def is_candidate(own: Any, without: Any) -> Any:
    """A branch that is no better than its bases folded `without` it is never needed (Wexler et al., 2007)."""
    return own < vmin(without, NONE // 2)


@cell
def add_branch(one: Any, several: Any, first: Any, rest: Any, may_be_last: Any) -> Any:
    """The best of just one branch, and of several, given a `first` and the best branches after it."""
    return vmin(one, where(may_be_last, first, NONE)), vmin(several, rest + first)


@cell
def row_start(remaining: Any, span: Any) -> Any:
    """Of the row with so many bases from i to the end. The last comes first, and each begins at j = i - 1."""
    short = vmin(remaining, span)
    return (short * (short + 1) >> 1) + (remaining - short) * (span + 1)
