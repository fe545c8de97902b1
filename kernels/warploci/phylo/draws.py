"""Random numbers whose whole state is one word of a chain's record, so threads cannot affect them."""

import math
from typing import Any

import numpy as np

from warploci.device.jit import subroutine

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@subroutine
def uniform_at(position: np.uint64) -> float:
    """SplitMix64 (Steele, Lea and Flood, OOPSLA 2014) at any position, strictly between 0 and 1."""
    bits = position * _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return (np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@subroutine
def uniform(chain: Any) -> float:
    chain.draws += np.uint64(1)
    return uniform_at(chain.draws)


@subroutine
def pick(chain: Any, choices: int) -> int:
    """A whole number from 0 to `choices` - 1."""
    return int(uniform(chain) * choices)


@subroutine
def stride(chain: Any, step: float) -> float:
    """About `step` either way. A short one wastes a likelihood (Yang and Rodriguez, PNAS 110:19307)."""
    drawn = uniform(chain) - 0.5
    return step * (math.copysign(0.5, drawn) + 2 * drawn)


@subroutine
def renewed(chain: Any, value: float, angle: float) -> float:
    """A step that keeps the standard normal law (Cotter et al., Stat Sci 28:424, 2013)."""
    normal = math.sqrt(-2 * math.log(uniform(chain))) * math.cos(2 * math.pi * uniform(chain))
    return math.cos(min(angle, math.pi / 2)) * value + math.sin(min(angle, math.pi / 2)) * normal
