"""The tails of a score, which is a weighted sum of Bernoulli variables, given some other scores.

This is the double saddlepoint of Skovgaard (1987), J Appl Probab 24:875. With few cases, tails that are not
conditional on their number are too heavy: at 30 cases, p = 1e-4 would come out more than twice too large.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from warploci.device.select import Device, download
from warploci.genotypes.blocks import row_dots
from warploci.scan.binary.fits import expit, safe_share

_MOST_STEPS = 80
_SETTLED = 1e-7  # Newton's decrement, in log probability
_NEGLIGIBLE = 9.0  # the other tail is ignored once it is sure to be this much smaller, in log probability


class _Tilting:
    """Sums over the records are made on the device, and the search is steered from the host."""

    def __init__(self, columns: Any, log_odds: Any, device: Device) -> None:
        self._columns, self._log_odds, self._device = columns, log_odds, device
        means, last = expit(log_odds, device.xp), columns[:, -1]
        self._centres = download(row_dots(columns, means[:, None], device))
        self._skews = download(row_dots(last * last * last, means * (1 - means) * (1 - 2 * means), device))
        self._reach = download(device.xp.maximum(columns.max(axis=2), -columns.min(axis=2)))
        self._untilted = np.broadcast_to(download(_log_partition(log_odds, means, device.xp)), len(columns))

    def _cumulants(self, which: NDArray, tilts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The scores' cumulant generating function, with its gradient and curvature."""
        device, xp, (count, width) = self._device, self._device.xp, tilts.shape
        index = slice(None) if count == len(self._columns) else device.upload(which)
        columns = self._columns[index]
        shifted = (device.upload(tilts)[:, None] @ columns)[:, 0]
        shifted += self._log_odds if len(self._log_odds) == 1 else self._log_odds[index]
        means = expit(shifted, xp)
        weighted = columns * (means * (1 - means))[:, None]
        parts = [_log_partition(shifted, means, xp)[:, None], row_dots(columns, means[:, None], device)]
        sums = download(
            xp.hstack(parts + [row_dots(columns, weighted[:, n : n + 1], device) for n in range(width)])
        )
        curvature = sums[:, 1 + width :].reshape(count, width, width)
        cumulants = sums[:, 0] - self._untilted[which] - np.vecdot(tilts, self._centres[which])
        return cumulants, sums[:, 1 : 1 + width] - self._centres[which], curvature

    def log_tails(self, scores: NDArray, floors: NDArray) -> NDArray[np.float64]:
        """Beyond the last score, on its side of zero. A tail below its floor counts as empty."""
        (count, width), last = scores.shape, scores[:, -1]
        tilts, bend = np.zeros_like(scores), np.maximum(self._skews * last, 1e-9)
        tilts[:, -1] = last * np.log1p(bend) / bend  # exact for a Poisson count
        unused = np.eye(width) * ((self._reach == 0) + 1e-12)[:, None]
        bounds, log_volumes, active = np.empty(count), np.empty(count), np.arange(count)
        for _ in range(_MOST_STEPS):
            cumulants, gradient, curvature = self._cumulants(active, tilts[active])
            own, curvature = scores[active], curvature + unused[active]
            bounds[active] = cumulants - np.vecdot(tilts[active], own) + (own[:, :-1] ** 2).sum(axis=1) / 2
            log_volumes[active] = np.linalg.slogdet(curvature)[1] / 2
            step = np.linalg.solve(curvature, (own - gradient)[:, :, None])[:, :, 0]
            moving = (np.vecdot(step, own - gradient) > _SETTLED) & (bounds[active] > floors[active])
            if not len(active := active[moving]):
                break
            step = step[moving]
            tilts[active] += safe_share(np.vecdot(np.abs(step), self._reach[active]), np)[:, None] * step
        root = np.sqrt(np.maximum(-2 * bounds, 1e-6))
        deviates = root + (np.log(np.abs(tilts[:, -1]) / root) + log_volumes) / root
        # The formula fails at the edge of the range, where the likelihood ratio is near the exact chance.
        tails = np.minimum(special.log_ndtr(-deviates), bounds + max(width - 2, 0))
        return np.where(bounds > floors, tails, -np.inf)


def _log_partition(log_odds: Any, means: Any, xp: Any) -> Any:
    """The sum of log(1 + odds), by way of the likelier outcome, whose chance is known to full precision."""
    return xp.maximum(log_odds, 0).sum(axis=1) - xp.log(xp.maximum(means, 1 - means)).sum(axis=1)


def saddlepoint_statistics(
    columns: Any, log_odds: Any, scores: NDArray, device: Device
) -> NDArray[np.float64]:
    """The chi-square that has the two-sided p-value of each marker's last score, given its others.

    `columns` (markers, columns, records) are orthonormal under `log_odds`, which has one row or theirs. The
    other `scores` must be near zero, and the last at least 1 in size.
    """
    tilting = _Tilting(columns, log_odds, device)
    near = tilting.log_tails(scores, np.full(len(scores), -np.inf))
    far = tilting.log_tails(np.column_stack([scores[:, :-1], -scores[:, -1]]), near - _NEGLIGIBLE)
    return special.ndtri_exp(np.minimum(np.logaddexp(near, far), 0) - np.log(2)) ** 2
