"""Tail probabilities as -log10, which cannot underflow."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

_SMALLEST = 1e-280
_TERMS = 40  # this far out, the continued fractions settle within a few terms


def _log_beta_tail(a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    """log I_x(a, b), by DLMF 8.17.22."""
    fraction = np.ones_like(x)
    for m in range(_TERMS, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b) - np.log(fraction)


def _log_gamma_tail(a: NDArray, x: NDArray) -> NDArray:
    """log Q(a, x), by DLMF 8.9.2."""
    fraction = x
    for m in range(_TERMS, 0, -1):
        fraction = x + (m - a) / (1 + m / fraction)
    return a * np.log(x) - x - special.gammaln(a) - np.log(fraction)


def f_tail(statistic: ArrayLike, tested: ArrayLike, residual: ArrayLike) -> NDArray[np.float64]:
    """Of an F statistic with these degrees of freedom."""
    statistic, tested, residual = np.broadcast_arrays(
        *(np.asarray(x, float) for x in (statistic, tested, residual))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        p = special.fdtrc(tested, residual, statistic)
        tail, far = -np.log10(p) + 0.0, p < _SMALLEST
    if far.any():
        share = residual[far] / (residual[far] + tested[far] * statistic[far])
        tail[far] = -_log_beta_tail(residual[far] / 2, tested[far] / 2, share) / np.log(10)
    return tail


def chi_square_tail(statistic: ArrayLike, freedom: ArrayLike) -> NDArray[np.float64]:
    statistic, freedom = np.broadcast_arrays(np.asarray(statistic, float), np.asarray(freedom, float))
    with np.errstate(divide="ignore", invalid="ignore"):
        p, several = np.asarray(special.erfc(np.sqrt(statistic / 2))), freedom != 1  # many times quicker
        p[several] = special.chdtrc(freedom[several], statistic[several])
        tail, far = -np.log10(p) + 0.0, p < _SMALLEST
    if far.any():
        tail[far] = -_log_gamma_tail(freedom[far] / 2, statistic[far] / 2) / np.log(10)
    return tail


def least_share(tail: float, tested: int, residual: int) -> float:
    """The share of the residual sum of squares that a term must explain to reach -log10 p = `tail`."""
    return float(special.betainccinv(tested / 2, residual / 2, max(10.0**-tail, _SMALLEST))) * (1 - 1e-9)
