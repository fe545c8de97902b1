"""The tails of a score, which is a weighted sum of Bernoulli variables (Dey et al. 2017, AJHG 101:37)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from warploci.device.select import Device, download
from warploci.genotypes.blocks import row_dots
from warploci.scan.binary.fits import expit

_MOST_STEPS = 60
_SETTLED = 1e-4  # of the tilted distribution's standard deviation


def _log_upper_tails(columns: Any, log_odds: Any, scores: NDArray, device: Device) -> NDArray[np.float64]:
    """Sums over the records are made on the device, and the search is steered from the host."""
    xp, means = device.xp, expit(log_odds, device.xp)
    cubes = row_dots(columns * columns * columns, means * (1 - means) * (1 - 2 * means), device)
    sums = [row_dots(columns, means, device), xp.maximum(columns, 0).sum(axis=1), cubes]
    centres, greatest, skews = download(xp.stack(sums))
    skews, targets = np.maximum(skews, 1e-9), centres + scores
    tilts = np.log1p(skews * scores) / skews  # exact for a Poisson count
    lowest, highest, variances = np.zeros_like(tilts), np.full_like(tilts, np.inf), np.ones_like(tilts)
    active = np.flatnonzero(possible := targets <= greatest + 1e-9)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        index, own = device.upload(active), tilts[active]
        part = columns[index]
        shifted = part * device.upload(own)[:, None]
        shifted += log_odds if len(log_odds) == 1 else log_odds[index]
        terms = expit(shifted, xp)
        terms *= part
        part -= terms
        mean, variance = download(xp.stack([terms.sum(axis=1), row_dots(terms, part, device)]))
        variances[active], short = np.maximum(variance, 1e-300), targets[active] - mean
        low = lowest[active] = np.where(short > 0, own, lowest[active])
        high = highest[active] = np.where(short > 0, highest[active], own)
        moved = np.minimum(own + short / variances[active], 4 * own)
        moving = np.abs(short) > np.maximum(_SETTLED * np.sqrt(variances[active]), 1e-8)
        active = active[moving]
        tilts[active] = np.where((low < moved) & (moved < high), moved, (low + high) / 2)[moving]
    shifted = columns * device.upload(tilts)[:, None] + log_odds
    cumulants = download(_softplus_sums(shifted, xp) - _softplus_sums(log_odds, xp))
    bound = np.minimum(cumulants - tilts * targets, -1e-12)
    root = np.sqrt(-2 * bound)
    # Barndorff-Nielsen's formula fails at the edge of the range, where Chernoff's bound is exact.
    tails = np.minimum(special.log_ndtr(-root - np.log(tilts * np.sqrt(variances) / root) / root), bound)
    return np.where(possible, tails, -np.inf)


def _softplus_sums(values: Any, xp: Any) -> Any:
    return xp.maximum(values, xp.log(1 + xp.exp(xp.minimum(values, 40)))).sum(axis=1)


def saddlepoint_statistics(
    columns: Any, log_odds: Any, scores: NDArray, device: Device
) -> NDArray[np.float64]:
    """The chi-squares that have the scores' two-sided p-values.

    `columns` (markers, records) have scores of unit variance under `log_odds`, which has one row or theirs.
    """
    sizes = np.maximum(np.abs(scores), 1)  # nearer the centre the formula is unstable, and not needed
    tails = np.logaddexp(*(_log_upper_tails(side, log_odds, sizes, device) for side in (columns, -columns)))
    statistics = special.ndtri_exp(np.minimum(tails, 0) - np.log(2)) ** 2
    return np.where((np.abs(scores) > 1) & np.isfinite(tails), statistics, scores**2)
