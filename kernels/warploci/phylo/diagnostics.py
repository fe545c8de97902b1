"""How far runs can be trusted. Each function takes draws of shape [run, sample, quantity]."""

import numpy as np
from numpy.typing import NDArray

_AT_ONCE = 64


def _variances(draws: NDArray) -> tuple[NDArray, NDArray]:
    """The mean variance within runs, and the pooled one that also counts their differences."""
    runs, count = draws.shape[:2]
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    between = draws.mean(axis=1).var(axis=0, ddof=1) if runs > 1 else 0
    return within, within * (count - 1) / count + between


def scale_reduction(draws: NDArray) -> NDArray:
    """The PSRF of Gelman and Rubin (Stat Sci 7:457, 1992), on half runs so that a drift shows too."""
    half = draws.shape[1] // 2
    within, pooled = _variances(np.concatenate([draws[:, :half], draws[:, half : 2 * half]]))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(pooled / within)


def effective_size(draws: NDArray) -> NDArray:
    """The ESS of all runs together, by Geyer's initial monotone sequence (Stat Sci 7:473, 1992).

    Runs that disagree lower it, as in Vehtari et al., Bayesian Anal 16:667 (2021).
    """
    runs, count, quantities = draws.shape
    if quantities > _AT_ONCE:
        return np.concatenate(
            [effective_size(draws[..., n : n + _AT_ONCE]) for n in range(0, quantities, _AT_ONCE)]
        )
    within, pooled = _variances(draws)
    size = 2 ** (2 * count - 1).bit_length()
    power = abs(np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), size, axis=1)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0), size, axis=0)[: count - count % 2] / (count - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = 1 - (within - covariances) / pooled
    pairs = np.maximum(np.minimum.accumulate(correlations[::2] + correlations[1::2]), 0)
    return runs * count / np.maximum(2 * pairs.sum(axis=0) - 1, 1)


def median(values: NDArray) -> float:
    """The upper of two middle values, as in MrBayes."""
    return float(np.quantile(values, 0.5, method="higher"))


def shortest_interval(values: NDArray) -> tuple[float, float]:
    """The 95% highest posterior density interval of one quantity.

    As in MrBayes, all places but the first are judged with one more value than the interval holds.
    """
    ordered, held = np.sort(values, axis=None), int(0.95 * values.size + 0.5)
    widths = np.append(ordered[held - 1] - ordered[0], ordered[held + 1 :] - ordered[1 : values.size - held])
    start = widths.argmin()
    return float(ordered[start]), float(ordered[start + held - 1])
