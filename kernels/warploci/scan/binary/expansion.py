"""The additive test's full logistic fit, from a Taylor series about the null model.

A marker's fit adds beta g + Q delta to the log odds, where g is its centred dosage and Q the covariates. The
second part is tiny, as the covariates explain little of a marker. So the series needs high powers of beta but
few of delta, and its coefficients are sums of a power of g times fixed columns: matrix products.
"""

import threading
from math import factorial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from warploci.genotypes.blocks import Block, CallBlock, Columns
from warploci.scan.binary.fits import Regressions
from warploci.scan.binary.null import LogisticNull

_ORDER, _ORDER_WITH_COVARIATES = 10, 4  # in beta
_STEPS = 4
_TOLERANCE = 2e-4  # of the variance's estimated relative error, which is some ten times the actual one
_REACH = 2.0  # in log odds; the series diverges beyond pi
_LEAST_UNEXPLAINED = 0.01  # the sums hold 24 bits, too few for a marker that the covariates nearly repeat


class Estimates(NamedTuple):
    """The first step, which is the score test, where `is_scored`; and the whole fit where `is_fitted`.

    `counts` are as in `Orthonormal`.
    """

    slope: Any
    precision: Any
    is_scored: Any
    beta: Any
    variance: Any
    is_fitted: Any
    counts: Any
    records: Any


class _Series(NamedTuple):
    """The loss, for a dosage scaled to reach 1. The first axis runs over the markers.

    `alone`[:, p - 1] multiplies beta^p / p!, and `crossed`[:, p - 1] multiplies that and delta. `pull`
    multiplies delta, and `squares`[p] beta^p delta^2 / (2 p!). `kept` is the share of the records in use.
    """

    alone: Any
    crossed: Any
    pull: Any
    squares: tuple[Any, Any, Any]
    kept: Any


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
        self._drops_missing, self._samples, xp = drops_missing, len(basis), device.xp
        loss = [device.upload(each)[:, None] for each in _loss_derivatives(null)]
        alone, crossed = range(1, _ORDER + 1), range(1, _ORDER_WITH_COVARIATES + 1)
        parts = [loss[2], *(loss[power] for power in alone), *(loss[power + 1] * basis for power in crossed)]
        self._powers = np.concatenate([[4], alone, np.repeat(crossed, self._rank)])
        self._by_power = Columns(xp.hstack(parts), device, hard_calls, digits=3)
        self._bending = Columns(loss[3] * pairs, device, hard_calls, digits=2)
        self._lost: Columns | None = None
        self._lock, self._exact_products = threading.Lock(), hard_calls and device.is_gpu
        self._factors = (loss[1], basis), (loss[2], pairs)
        self._cubic = (basis.T @ (loss[3] * pairs))[:, self._places].reshape(self._rank, -1)
        self._quartic = (loss[4][:, 0] @ pairs)[self._places]
        self._spread = ((loss[2][:, 0] * (basis**2).sum(axis=1)) @ pairs)[self._places]
        self._power_places = device.upload(self._powers)
        self._orders = device.upload(np.arange(_ORDER + 1))
        self._factorials = device.upload([float(factorial(power)) for power in range(_ORDER + 1)])

    def floats_per_marker(self) -> int:
        return 12 * (self._rank + 4) ** 2

    def _lost_columns(self) -> Columns:
        """Made when a call is first missing."""
        with self._lock:
            if self._lost is None:
                lost = self._device.xp.hstack([weights * columns for weights, columns in self._factors])
                self._lost = Columns(lost, self._device, self._exact_products, digits=4)
                self._device.synchronize()
            return self._lost

    def _power_sums(self, block: Block) -> tuple[Any, Any]:
        """Each column's sum with its power of the scaled dosage; and the scale."""
        xp, upload = self._device.xp, self._device.upload
        if isinstance(block, CallBlock):
            dosages = xp.arange(3.0)[:, None] - block.mean
            scale = abs(dosages).max(axis=0)
            powers = ((dosages / scale)[:, :, None] ** self._orders)[:, :, self._power_places]
            return (powers * xp.stack(block.genotypes_times(self._by_power))).sum(axis=0), scale
        scale = xp.maximum(xp.maximum(block.dense().max(axis=1), -block.dense().min(axis=1)), 1e-100)
        dosages, sums = block.dense() / scale[:, None], xp.empty((len(block), len(self._powers)))
        raised = xp.ones_like(dosages)
        for power in range(1, _ORDER + 1):
            raised *= dosages
            own = upload(np.flatnonzero(self._powers == power))
            sums[:, own] = raised @ self._by_power.values[:, own]
        return sums, scale

    def sums(self, block: Block) -> dict[str, Any]:
        """All that `estimates` needs of the genotypes, with a first axis of markers."""
        by_power, scale = self._power_sums(block)
        found = {"by_power": by_power, "scale": scale, "bending": block.times(self._bending)}
        found |= {"called": block.called, "squares": block.sum_of_squares}
        if self._drops_missing and block.missing_total:
            found["lost"] = block.missing_times(self._lost_columns())
        return found

    def _series(self, found: dict[str, Any]) -> _Series:
        rank, sums, scale = self._rank, found["by_power"], found["scale"]
        pull, curvature, kept = 0.0, self._device.xp.eye(rank), 1.0
        if (lost := found.get("lost")) is not None:
            kept = (found["called"] / self._samples)[:, None, None]
            pull, curvature = -lost[:, :rank], curvature - lost[:, rank:][:, self._places]
        first = (found["bending"] / scale[:, None])[:, self._places]
        second = (found["squares"] / scale**2 / self._samples)[:, None, None] * self._quartic
        crossed = sums[:, _ORDER + 1 :].reshape(len(sums), -1, rank)
        return _Series(sums[:, 1 : _ORDER + 1, None], crossed, pull, (curvature, first, second), kept)

    def _newton(self, series: _Series, beta: Any, delta: Any) -> tuple[Any, Any, Any, Any]:
        """The step in beta and its precision; delta's step at a fixed beta, and its fall with beta."""
        xp, (curvature, first, second), scalar = self._device.xp, series.squares, beta[:, None]
        terms = scalar**self._orders / self._factorials
        crossed = [_derivative(terms, series.crossed, order) for order in range(3)]
        bent, twice_bent = _times(first, delta), _times(second, delta)
        slope = _derivative(terms, series.alone, 1)[:, 0]
        slope += ((crossed[1] + (bent + scalar * twice_bent) / 2) * delta).sum(axis=1)
        own = _derivative(terms, series.alone, 2)[:, 0] + ((crossed[2] + twice_bent / 2) * delta).sum(axis=1)
        half_cubic = series.kept / 2 * (delta @ self._cubic).reshape(first.shape)
        corner = curvature + scalar[:, None] * (first + scalar[:, None] / 2 * second) + half_cubic
        gradient = series.pull + crossed[0] + _times(corner, delta)
        border = crossed[1] + bent + scalar * twice_bent
        corner += half_cubic + 1e-9 * xp.eye(self._rank)
        solved = xp.linalg.solve(corner, xp.stack([gradient, border], axis=2))
        lost_slope, lost_precision = (solved * border[:, :, None]).sum(axis=1).T
        precision = xp.maximum(own - lost_precision, 1e-9)
        return (lost_slope - slope) / precision, precision, -solved[:, :, 0], solved[:, :, 1]

    def estimates(self, found: dict[str, Any]) -> Estimates:
        xp, sums, scale, called = self._device.xp, found["by_power"], found["scale"], found["called"]
        series, size = self._series(found), xp.maximum(sums[:, 2], 1e-9)
        beta, delta, steps = xp.zeros(len(sums)), xp.zeros((len(sums), self._rank)), []
        for _ in range(_STEPS):
            step, precision, shift, regression = self._newton(series, beta, delta)
            steps.append((step, precision))
            step = xp.clip(beta + step, -_REACH, _REACH) - beta
            shift = shift - step[:, None] * regression
            beta, delta = beta + step, xp.clip(delta + shift, -30, 30)
        (slope, at_null), carriers = steps[0], size**2 / xp.maximum(sums[:, 0], 1e-30)
        is_scored = (at_null > _LEAST_UNEXPLAINED * size) & (size > 1e-3) & (called > 2 * self._rank)
        # The last terms in beta stand for those left out.
        terms = abs(beta[:, None]) ** self._orders / self._factorials
        error = (terms[:, _ORDER - 3 : _ORDER - 1] * abs(series.alone[:, -2:, 0])).sum(axis=1)
        error += terms[:, _ORDER_WITH_COVARIATES] * abs(series.crossed[:, -1] * regression).sum(axis=1)
        # What is left out in delta^2 has a bound by Cauchy and Schwarz. It is met if Q delta follows g.
        bound = xp.sqrt((delta**2).sum(axis=1) * abs(((delta @ self._spread) * delta).sum(axis=1)) / carriers)
        correlation = xp.sqrt(4 * abs(1 - at_null / size) + 16 / self._samples) / self._rank
        error = 5 * error / precision + bound * correlation * size / precision
        error += abs(steps[-1][0]) + abs(shift).max(axis=1) / 10
        is_fitted = is_scored & (error * xp.maximum(1, beta**2 * precision / 9) < _TOLERANCE)
        records = called if self._drops_missing else xp.full(len(sums), self._samples)
        fit = beta / scale, 1 / (precision * scale**2), is_fitted
        return Estimates(
            slope / scale, at_null * scale**2, is_scored, *fit, carriers * at_null / size, records
        )


def _derivative(terms: Any, coefficients: Any, order: int) -> Any:
    """Of the sum over p of `terms`[:, p], which are beta^p / p!, times `coefficients`[:, p - 1]."""
    used, start = coefficients[:, max(order - 1, 0) :], max(1 - order, 0)
    return (terms[:, None, start : start + used.shape[1]] @ used)[:, 0]


def _times(matrices: Any, vectors: Any) -> Any:
    return (matrices @ vectors[:, :, None])[:, :, 0]
