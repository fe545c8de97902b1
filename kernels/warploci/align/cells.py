"""Smith and Waterman's recurrence with affine gaps (Gotoh, J Mol Biol 162:705, 1982)."""

from typing import Any

from warploci.device.jit import cell
from warploci.device.lanes import vmax

UNFIT = 2**31 - 1  # stands for a score that is too high for the numbers it was counted in


@cell
def local_cell(match: Any, from_left: Any, from_above: Any, first_cost: Any, next_cost: Any) -> Any:
    """The cell's score, and that of a gap that goes on to the right, and downward.

    `match` is the diagonal neighbour's score plus the substitution's, but no less than an empty alignment's.
    """
    score = vmax(vmax(match, from_left), from_above)
    opened = score - first_cost
    return score, vmax(from_left - next_cost, opened), vmax(from_above - next_cost, opened)
