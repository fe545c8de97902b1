"""Many logistic regressions at once, each with the covariates and one marker's columns.

Arrays have a first axis of markers and a last axis of records. A record that is not `present` has no weight.
"""

from typing import Any, NamedTuple

import numpy as np

from warploci.device.select import Device
from warploci.genotypes.blocks import row_dots
from warploci.scan.binary.null import LogisticNull
from warploci.scan.least_squares import ALIASED

_MOST_PAIR_VALUES = 1 << 28
_MOST_STEPS = 60
_SETTLED = 1e-5  # the largest change in a record's log odds
_SEPARATED = 1e5  # a variance this many times the null model's is on its way to infinity
_RIDGE = 1e-12  # for a covariate whose records were all dropped


def expit(log_odds: Any, xp: Any) -> Any:
    means = xp.negative(log_odds)
    with np.errstate(over="ignore"):
        xp.exp(means, out=means)
    means += 1
    return xp.reciprocal(means, out=means)


def safe_share(largest: Any, xp: Any) -> Any:
    """Of a Newton step that would move some log odds by `largest` (Bach 2010, Electron J Stat 4:384)."""
    return xp.where(largest > 1.5, xp.log1p(largest) / xp.maximum(largest, 1), 1.0)


class Orthonormal(NamedTuple):
    """Columns less the covariates and the columns before them, and zero if nothing was left.

    `lengths` are what they were divided by. `counts` are their information in units of one carrier, which for
    a rare allele and few cases is the expected number of cases among the carriers.
    """

    columns: Any
    scores: Any
    lengths: Any
    counts: Any


class Fits(NamedTuple):
    """`coefficients` and `covariance` are those of the marker's columns."""

    coefficients: Any
    covariance: Any
    log_odds: Any
    converged: Any


class Regressions:
    """The null model's log odds are the start, so its random effects stay as an offset."""

    def __init__(self, null: LogisticNull, device: Device) -> None:
        self.device, self.xp, (records, self.rank) = device, device.xp, null.basis.shape
        self.basis, self.log_odds, self.cases = map(
            device.upload, (null.basis, null.log_odds, null.group.values[:, 0])
        )
        first, second = np.triu_indices(self.rank)
        places = np.empty((self.rank, self.rank), np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        self._first, self._second, self.places = map(device.upload, (first, second, places))
        # With the products of every two covariates at hand, their information is one matrix product.
        few = self.rank <= 64 and records * len(first) <= _MOST_PAIR_VALUES
        self.pairs = device.upload(self.basis[:, self._first] * self.basis[:, self._second]) if few else None

    def floats_per_column(self) -> int:
        return len(self.basis) * (1 if self.pairs is not None else 1 + self.rank // 8)

    def _moments(self, log_odds: Any, present: Any) -> tuple[Any, Any, Any]:
        """Means, residuals and weights."""
        means = expit(log_odds, self.xp)
        residuals, weights = self.cases - means, 1 - means
        weights *= means
        if present is None:
            return means, residuals, weights
        return means, residuals * present, weights * present

    def _with_basis(self, columns: Any) -> Any:
        return (columns.reshape(-1, len(self.basis)) @ self.basis).reshape(*columns.shape[:2], self.rank)

    def _products(self, left: Any, right: Any) -> Any:
        """Of each marker's columns with each other. A card is slow at many long, thin matrix products."""
        if self.device.is_gpu and left.shape[1] <= 2:
            return row_dots(left[:, :, None], right[:, None], self.device)
        return left @ right.transpose(0, 2, 1)

    def _of_covariates(self, weights: Any) -> Any:
        if self.pairs is None:
            return (weights[:, None] * self.basis.T) @ self.basis + _RIDGE * self.xp.eye(self.rank)
        return (weights @ self.pairs)[:, self.places] + _RIDGE * self.xp.eye(self.rank)

    def _information(self, weights: Any, columns: Any, unused: Any) -> Any:
        weighted = columns * weights[:, None]
        own = self._products(weighted, columns) + unused[:, None] * self.xp.eye(columns.shape[1])
        return _bordered(self._of_covariates(weights), self._with_basis(weighted), own, self.xp)

    def _quadratic_forms(self, matrices: Any, columns: Any) -> Any:
        """x' M x for each record's row x of the design."""
        rank, corner = self.rank, matrices[:, : self.rank, : self.rank]
        if self.pairs is None:
            forms = row_dots(self.basis @ corner, self.basis, self.device)
        else:
            forms = (
                corner[:, self._first, self._second] * (2 - (self._first == self._second))
            ) @ self.pairs.T
        images = ((2 * matrices[:, rank:, :rank]).reshape(-1, rank) @ self.basis.T).reshape(columns.shape)
        images += _mixed(matrices[:, rank:, rank:], columns)
        images *= columns
        forms += images.sum(axis=1)
        return forms

    def orthonormal(self, columns: Any, present: Any, log_odds: Any = None) -> Orthonormal:
        """Under the weights of these log odds, or of the null model."""
        xp = self.xp
        _, residuals, weights = self._moments(self.log_odds[None] if log_odds is None else log_odds, present)
        squares = columns * columns
        weighted = squares * weights[:, None]
        sizes, fourths = weighted.sum(axis=-1), row_dots(weighted, squares, self.device)
        slopes = self._with_basis(columns * weights[:, None]) @ xp.linalg.inv(self._of_covariates(weights))
        columns = columns - (slopes.reshape(-1, self.rank) @ self.basis.T).reshape(columns.shape)
        if present is not None:
            columns *= present[:, None]
        lengths = xp.empty_like(sizes)
        for n in range(columns.shape[1]):
            own, before = columns[:, n], columns[:, :n]
            if n:
                own -= _mixed(self._products((own * weights)[:, None], before), before)[:, 0]
            left = row_dots(own * weights, own, self.device)
            lengths[:, n] = xp.where(left > ALIASED * sizes[:, n], xp.sqrt(left), np.inf)
            own /= lengths[:, n, None]
        counts = lengths**2 * xp.maximum(sizes, 1e-300) / xp.maximum(fourths, 1e-300)
        return Orthonormal(columns, row_dots(columns, residuals[:, None], self.device), lengths, counts)

    def with_constant(self, columns: Any, present: Any, log_odds: Any) -> tuple[Any, Any]:
        """Orthonormal columns with the constant before them, and their scores."""
        xp, (_, residuals, weights) = self.xp, self._moments(log_odds, present)
        constant = (1.0 if present is None else present) / xp.sqrt(weights.sum(axis=1, keepdims=True))
        columns = xp.concatenate([xp.broadcast_to(constant[:, None], columns[:, :1].shape), columns], axis=1)
        return columns, row_dots(columns, residuals[:, None], self.device)

    def fit(self, columns: Any, present: Any, *, firth: bool) -> Fits:
        """By Newton's method, for orthonormal columns. The penalty is Firth's (1993), Biometrika 80:27."""
        xp, rank, (count, width, _) = self.xp, self.rank, columns.shape
        log_odds, unused = xp.tile(self.log_odds, (count, 1)), ~columns.any(axis=-1)
        fits = Fits(
            xp.zeros((count, width)), xp.empty((count, width, width)), log_odds, xp.zeros(count, bool)
        )
        active = xp.arange(count)
        for steps_left in range(_MOST_STEPS)[::-1]:
            means, residuals, weights = self._moments(log_odds, present)
            inverse = xp.linalg.inv(self._information(weights, columns, unused))
            covariance = inverse[:, rank:, rank:]
            if firth:  # each record gains half of its leverage as a case, and half as a control
                leverages = self._quadratic_forms(inverse, columns)
                leverages *= weights
                residuals += leverages * (0.5 - means)
                inverse = xp.linalg.inv(self._information(weights * (1 + leverages), columns, unused))
            gradient = xp.hstack([residuals @ self.basis, row_dots(columns, residuals[:, None], self.device)])
            step = (inverse * gradient[:, None]).sum(axis=-1)
            change = step[:, :rank] @ self.basis.T
            change += _mixed(step[:, None, rank:], columns)[:, 0]
            if present is not None:
                change *= present
            largest = xp.maximum(change.max(axis=1), -change.min(axis=1))
            share = safe_share(largest, xp)[:, None]
            change *= share
            log_odds += change
            fits.coefficients[active] += share * step[:, rank:]
            settled = largest < _SETTLED
            goes_on = ~settled & (abs(covariance).max(axis=(1, 2)) < _SEPARATED) & (steps_left > 0)
            if goes_on.all():
                continue
            fits.covariance[active], fits.converged[active], fits.log_odds[active] = (
                covariance,
                settled,
                log_odds,
            )
            if not len(kept := xp.flatnonzero(goes_on)):
                break
            active, log_odds, columns, unused = (each[kept] for each in (active, log_odds, columns, unused))
            present = None if present is None else present[kept]
        return fits

    def deviance(self, log_odds: Any, present: Any) -> Any:
        losses = self.xp.logaddexp(0, (1 - 2 * self.cases) * log_odds)
        return 2 * (losses if present is None else losses * present).sum(axis=1)


def _mixed(matrices: Any, columns: Any) -> Any:
    """matrices @ columns, which NumPy is slow at when there is one column."""
    return matrices * columns if columns.shape[1] == 1 else matrices @ columns


def _bordered(corner: Any, below: Any, last: Any, xp: Any) -> Any:
    """Symmetric matrices from their blocks."""
    top = xp.concatenate([corner, below.transpose(0, 2, 1)], axis=2)
    return xp.concatenate([top, xp.concatenate([below, last], axis=2)], axis=1)
