"""The formulas of Felsenstein's pruning (J Mol Evol 17:368, 1981), for both devices.

A message is the likelihood of a subtree given each state at the far end of its branch. It is float32, and
each pattern and rate category carries its own binary exponent: categories drift too far apart on a large
tree to share one.
"""

import math
from typing import Any

from warploci.device.exponents import binary_exponent, power_of_two
from warploci.device.jit import cell
from warploci.device.lanes import exp, fma, vmax, where

# Float64 eigenvectors cannot resolve less. With this floor no product of two messages underflows.
_SMALLEST_PROBABILITY = 1e-15
_ROOT_TWO, _LOG_TWO = math.sqrt(2), math.log(2)


@cell
def decay(eigenvalue: Any, rate: Any, length: Any) -> Any:
    return exp(eigenvalue * rate * length)


@cell
def add_term(weight: Any, value: Any, total: Any) -> Any:
    """One term of a sum over states."""
    return fma(weight, value, total)


@cell
def as_probability(total: Any) -> Any:
    return vmax(total, _SMALLEST_PROBABILITY)


@cell
def join(left: Any, right: Any, peak: Any) -> tuple[Any, Any]:
    """The likelihood of two subtrees given one state, and the largest so far."""
    both = left * right
    return both, vmax(peak, both)


@cell
def rescale(peak: Any, exponent: Any) -> tuple[Any, Any]:
    """The factor that brings `peak` between 1 and 2, and the exponent that makes up for it."""
    shift = binary_exponent(peak)
    return power_of_two(-shift), exponent + shift


@cell
def invariant_exponent(likelihood: Any) -> Any:
    """The exponent of the invariant category, which must not be the largest where it is impossible."""
    return where(likelihood > 0.0, likelihood * 0.0, -1e30)


@cell
def unscaled(value: Any, exponent: Any) -> Any:
    return value * power_of_two(vmax(exponent, -127.0))


@cell
def add_category(total: Any, total_exponent: Any, value: Any, exponent: Any) -> tuple[Any, Any]:
    """The sum of two scaled numbers."""
    top = vmax(total_exponent, exponent)
    return unscaled(total, total_exponent - top) + unscaled(value, exponent - top), top


@cell
def scaled_log(mantissa: Any, exponent: Any) -> Any:
    """log(mantissa * 2 ** exponent) within 1e-12, for a float64 mantissa from 1 to 2.

    The series of 2 atanh(z) stays in vector registers, where the library's log would go lane by lane.
    """
    z = (mantissa - _ROOT_TWO) / (mantissa + _ROOT_TWO)
    square = z * z
    series = fma(fma(fma(square, 2 / 13, 2 / 11), square, 2 / 9), square, 2 / 7)
    series = fma(fma(fma(series, square, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(series, z, (exponent + 0.5) * _LOG_TWO)
