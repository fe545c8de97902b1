"""Step sizes and temperatures that tune themselves.

The tuning dies away, which keeps the limit right (Roberts and Rosenthal, J Appl Probab 44:458, 2007).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo import state
from warploci.phylo.draws import uniform

_BEST_ACCEPTANCE = 0.3
_SMALLEST_STEP, _LARGEST_STEP = 1e-5, 5.0
# The chances that a swap fails add up to this along the ladder, so more chains also reach further.
_FAILURES_OF_FOUR_CHAINS = 1.5
_MOST_SPAN = 1.5  # the log of the ratio of the coldest power to the hottest


@subroutine
def _tuned(size: float, tries: int, miss: float, largest: float) -> float:
    return min(max(size * math.exp(miss * tries**-0.6), _SMALLEST_STEP), largest)


@subroutine
def tune_step(tuning: Any, is_accepted: bool) -> None:
    tuning.tries += 1
    tuning.accepted += is_accepted
    tuning.step = _tuned(tuning.step, tuning.tries, is_accepted - _BEST_ACCEPTANCE, _LARGEST_STEP)


def swap_rate(rungs: int) -> float:
    gaps = max(rungs - 1, 3)
    return 1 - _FAILURES_OF_FOUR_CHAINS * (gaps / 3) ** 0.25 / gaps


def new_ladders(runs: int, rungs: int, branches: int) -> NDArray:
    """With gaps that would give the swap rate if each branch had a normal posterior."""
    ladders = np.zeros((runs, rungs), state.RUNG)
    ladders["chain"] = np.arange(runs * rungs).reshape(runs, rungs)
    ladders["gap"] = min(2.6 * (1 - swap_rate(rungs)) / math.sqrt(branches), _MOST_SPAN / rungs)
    ladders["power"] = np.exp(-ladders["gap"] * np.arange(rungs))
    return ladders


@subroutine
def swap_chains(records: NDArray, ladder: NDArray, generation: int, rate: float) -> None:
    """Offer swaps across the even and the odd gaps in turn, so that chains keep their direction.

    See Syed et al., J R Stat Soc B 84:321 (2022).
    """
    for place in range(len(ladder) - 1):
        lower, upper = ladder[place], ladder[place + 1]
        upper.power = lower.power * math.exp(-lower.gap)
        if place % 2 == generation % 2:
            colder, hotter = records[lower.chain], records[upper.chain]
            chance = math.exp(
                min((lower.power - upper.power) * (hotter.log_likelihood - colder.log_likelihood), 0.0)
            )
            if uniform(colder) < chance:
                lower.chain, upper.chain = upper.chain, lower.chain
                lower.accepted += 1
            lower.tries += 1
            lower.gap = _tuned(
                lower.gap, lower.tries + 100, (chance - rate) / 4, _MOST_SPAN / (len(ladder) - 1)
            )
