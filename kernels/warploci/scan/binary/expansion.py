"""The additive test's full logistic fit, from a Taylor series about the null model.

A marker's fit adds beta g + Q delta to the log odds, where g is its centred dosage and Q the covariates. The
second part is tiny, as the covariates explain little of a marker. So the series needs high powers of beta but
few of delta, and its coefficients are sums of a power of g times fixed columns: matrix products.
"""

from math import factorial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from warploci.genotypes.blocks import Block, CallBlock, Columns
from warploci.scan.binary.fits import Regressions
from warploci.scan.binary.null import LogisticNull

_ORDER, _ORDER_WITH_COVARIATES = 10, 4  # in beta
_STEPS = 3
_TOLERANCE = 2e-5  # of the variance's estimated relative error
_REACH = 2.0  # in log odds; the series diverges beyond pi


class Estimates(NamedTuple):
    """`carrier` is the squared dosage of a typical carrier: the unit of `Orthonormal.counts`."""

    beta: Any
    variance: Any
    carrier: Any
    is_accurate: Any


def _loss_derivatives(null: LogisticNull) -> list[NDArray]:
    """Of each record's negative log likelihood, by its log odds. The first two are at indexes 1 and 2."""
    means, weights = null.means, null.weights
    derivatives, factor, weight = [0 * weights, -null.residuals], Polynomial([1]), Polynomial([0, 1, -1])
    for _ in range(_ORDER - 1):
        derivatives.append(weights * factor(means))
        factor = (factor * weight).deriv()
    return derivatives


class Expansion:
    """For records that are one to a sample."""

    def __init__(
        self, null: LogisticNull, regressions: Regressions, hard_calls: bool, drops_missing: bool
    ) -> None:
        device, basis, pairs = regressions.device, regressions.basis, regressions.pairs
        self._device, self._rank, self._places = device, regressions.rank, regressions.places
        self._drops_missing, xp = drops_missing, device.xp
        loss = [device.upload(each)[:, None] for each in _loss_derivatives(null)]
        alone, crossed = range(1, _ORDER + 1), range(1, _ORDER_WITH_COVARIATES + 1)
        parts = [loss[2], *(loss[power] for power in alone), *(loss[power + 1] * basis for power in crossed)]
        self._powers = np.concatenate([[4], alone, np.repeat(crossed, self._rank)])
        self._by_power = Columns(xp.hstack(parts), device, hard_calls, digits=3)
        self._bending = Columns(loss[3] * pairs, device, hard_calls, digits=2)
        if drops_missing:
            lost = xp.hstack([loss[1] * basis, loss[2] * pairs])
            self._lost = Columns(lost, device, hard_calls and device.is_gpu, digits=4)
        self._cubic = (basis.T @ (loss[3] * pairs))[:, self._places].reshape(self._rank, -1)
        self._quartic = (loss[4][:, 0] @ pairs)[self._places]
        self._spread = ((loss[2][:, 0] * (basis**2).sum(axis=1)) @ pairs)[self._places]
        self._orders = device.upload(np.arange(_ORDER + 1))
        self._factorials = device.upload([float(factorial(power)) for power in range(_ORDER + 1)])

    def floats_per_marker(self) -> int:
        return 12 * (self._rank + 4) ** 2

    def _power_sums(self, block: Block) -> tuple[Any, Any]:
        """Each column's sum with its power of the dosage; and the dosage that is farthest from the mean."""
        xp = self._device.xp
        if isinstance(block, CallBlock):
            dosages = xp.arange(3.0)[:, None] - block.mean
            powers = (dosages[:, :, None] ** self._orders)[:, :, self._device.upload(self._powers)]
            return (powers * xp.stack(block.genotypes_times(self._by_power))).sum(axis=0), abs(dosages).max(
                axis=0
            )
        dosages, sums = block.dense(), xp.empty((len(block), len(self._powers)))
        raised = xp.ones_like(dosages)
        for power in range(1, _ORDER + 1):
            raised *= dosages
            own = self._device.upload(np.flatnonzero(self._powers == power))
            sums[:, own] = raised @ self._by_power.values[:, own]
        return sums, xp.maximum(dosages.max(axis=1), -dosages.min(axis=1))

    def estimates(self, block: Block) -> Estimates:
        xp, rank, count = self._device.xp, self._rank, len(block)
        sums, farthest = self._power_sums(block)
        fourths, alone = sums[:, 0], sums[:, 1 : _ORDER + 1]
        crossed = sums[:, _ORDER + 1 :].reshape(count, -1, rank)
        pull, curvature, kept = 0.0, xp.eye(rank), 1.0
        if self._drops_missing and block.missing_total:
            lost, kept = block.missing_times(self._lost), (block.called / block.samples)[:, None, None]
            pull, curvature = -lost[:, :rank], curvature - lost[:, rank:][:, self._places]
        # The loss's quadratic term in delta has the matrix curvature + beta first + beta^2 second / 2.
        first = block.times(self._bending)[:, self._places]
        second = (block.sum_of_squares / block.samples)[:, None, None] * self._quartic
        size = xp.maximum(alone[:, 1], 1e-100)
        beta, delta, limit = xp.zeros(count), xp.zeros((count, rank)), _REACH / xp.maximum(farthest, 1e-9)
        for _ in range(_STEPS + 1):
            terms, scalar = beta[:, None] ** self._orders / self._factorials, beta[:, None]
            crossed_terms = [_series(terms, crossed, order) for order in range(3)]
            bent, twice_bent = _times(first, delta), _times(second, delta)
            cubic = kept * (delta @ self._cubic).reshape(count, rank, rank)
            corner = curvature + scalar[:, None] * (first + scalar[:, None] / 2 * second) + cubic / 2
            slope = _series(terms, alone[:, :, None], 1)[:, 0]
            slope += ((crossed_terms[1] + (bent + scalar * twice_bent) / 2) * delta).sum(axis=1)
            own = _series(terms, alone[:, :, None], 2)[:, 0]
            own += ((crossed_terms[2] + twice_bent / 2) * delta).sum(axis=1)
            gradient = pull + crossed_terms[0] + _times(corner, delta)
            border = crossed_terms[1] + bent + scalar * twice_bent
            corner += cubic / 2 + 1e-12 * xp.eye(rank)
            solved = xp.linalg.solve(corner, xp.stack([gradient, border], axis=2))
            precision = xp.maximum(own - (border * solved[:, :, 1]).sum(axis=1), 1e-9 * size)
            step = ((border * solved[:, :, 0]).sum(axis=1) - slope) / precision
            step = xp.minimum(xp.maximum(beta + step, -limit), limit) - beta
            shift = solved[:, :, 0] + step[:, None] * solved[:, :, 1]
            beta, delta = beta + step, xp.clip(delta - shift, -10, 10)
        counts, explained = (
            size**2 / xp.maximum(fourths, 1e-200),
            abs(1 - precision / xp.maximum(own, 1e-100)),
        )
        # What the series leaves out: its last terms in beta stand for the next, and delta's square is bounded
        # by Cauchy and Schwarz, then scaled by how far it may correlate with the marker.
        error = abs(terms[:, _ORDER - 3 : _ORDER - 1] * alone[:, -2:]).sum(axis=1)
        error += abs(terms[:, _ORDER_WITH_COVARIATES - 1, None] * crossed[:, -1] * border).sum(axis=1)
        squares = xp.sqrt((delta**2).sum(axis=1) * abs(((delta @ self._spread) * delta).sum(axis=1)))
        error += (
            size * squares / xp.sqrt(xp.maximum(counts, 1e-9)) * xp.sqrt(4 * explained + 16 / block.samples)
        )
        error = error / precision + 10 * abs(step) * farthest + abs(shift).max(axis=1)
        accurate = (error * xp.maximum(1, beta**2 * precision / 4) < _TOLERANCE) & (abs(beta) < 0.99 * limit)
        return Estimates(beta, 1 / precision, fourths / size, accurate & (explained < 0.9))


def _series(terms: Any, coefficients: Any, order: int) -> Any:
    """A derivative of the sum over p of beta^p / p! times `coefficients`[:, p - 1]."""
    used = coefficients[:, max(order - 1, 0) :]
    start = max(1 - order, 0)
    return (terms[:, start : start + used.shape[1], None] * used).sum(axis=1)


def _times(matrices: Any, vectors: Any) -> Any:
    return (matrices @ vectors[:, :, None])[:, :, 0]
