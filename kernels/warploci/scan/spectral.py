"""The exact mixed model, in the eigenvectors of the relationship matrix with the covariates projected out.

With eigenvalues s and a variance ratio r, REML's matrix P is the linear model's projection less
r s / (1 + r s) of each eigenvector (Kang et al. 2008, Genetics 178:1709). So a marker is rotated once, and
its sums at any ratio are matrix products. They are smooth in log r, and a polynomial through nine ratios
gives each marker its own optimum.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.genotypes.blocks import Block
from warploci.scan.least_squares import Sums, eliminate
from warploci.scan.linear import LinearModel

_LOG_RATIO_LIMIT = np.log(1e5)  # of the genomic to the other variance, either way
_SPACING = 0.4
_NODES = np.arange(-4.0, 5.0)
_FINE = np.linspace(-4, 4, 81)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES, increasing=True))
_TO_FINE = np.vander(_FINE, len(_NODES), increasing=True) @ _TO_POLYNOMIAL


def _best_log_ratio(criterion: Callable[[NDArray, int], Any], trait: int) -> float:
    """Where `criterion(ratios, trait)` is least, by ever finer grids."""
    best, reach = 0.0, _LOG_RATIO_LIMIT
    while reach > 1e-4:
        grid = np.clip(best + np.linspace(-reach, reach, 41), -_LOG_RATIO_LIMIT, _LOG_RATIO_LIMIT)
        best, reach = grid[int(criterion(np.exp(grid), trait).argmin())], reach / 20
    return float(best)


def _eigenpairs(model: LinearModel, relationship: Any) -> tuple[Any, Any]:
    """Of the records' genomic covariance with the covariates projected out. Zero eigenvalues are left out."""
    device, xp = model.device, model.device.xp
    owner, loadings, basis = map(device.upload, (model.group.owner, model.loadings, model.basis))
    if len(relationship) * loadings.shape[1] < len(owner):  # few samples with many records each
        values, vectors = xp.linalg.eigh(relationship)
        root = (vectors * xp.sqrt(xp.maximum(values, 0)))[owner]
        factor = xp.hstack([root * each[:, None] for each in loadings.T])
        factor -= basis @ (basis.T @ factor)
        values, vectors = xp.linalg.eigh(factor.T @ factor)
        kept = values > 1e-9 * values[-1]
        return values[kept], factor @ (vectors[:, kept] / xp.sqrt(values[kept]))
    covariance = (
        relationship if model.is_plain else relationship[owner[:, None], owner] * (loadings @ loadings.T)
    )
    shared = covariance @ basis
    shared -= basis @ (basis.T @ shared) / 2
    covariance = covariance - xp.hstack([basis, shared]) @ xp.hstack([shared, basis]).T
    values, vectors = xp.linalg.eigh(covariance)
    first = int((values <= 1e-9 * xp.abs(relationship.trace()) / len(relationship)).sum())
    return values[first:], vectors[:, first:]


class SpectralModel:
    """A linear model with a genomic random effect.

    `log_ratios` are the traits' REML estimates with no marker, unless one ratio `is_held` for them all.
    """

    is_held = False

    def __init__(self, model: LinearModel, relationship: Any) -> None:
        self.linear, self.device = model, model.device
        values, self._vectors = _eigenpairs(model, relationship)
        self._values = values / (values.sum() / (model.records - model.rank))
        self._traits = self._vectors.T @ self.device.upload(model.residuals)
        self.rotation = model.columns(
            self._vectors if model.is_plain else model.multiplied(download(self._vectors)), digits=4
        )
        self.log_ratios = [
            _best_log_ratio(self._null_criterion, trait) for trait in range(self._traits.shape[1])
        ]

    def _shrinkage(self, log_ratios: NDArray) -> tuple[Any, Any]:
        """The share of each eigenvector that P loses, shape (eigenvectors, ratios); and log |V|."""
        scaled = self._values[:, None] * self.device.upload(np.exp(log_ratios))
        return scaled / (1 + scaled), self.device.xp.log1p(scaled).sum(axis=0)

    def _null_criterion(self, ratios: NDArray, trait: int) -> Any:
        (shrinkage, log_determinant), model = self._shrinkage(np.log(ratios)), self.linear
        total = model.totals[trait] - self._traits[:, trait] ** 2 @ shrinkage
        return log_determinant + (model.records - model.rank) * self.device.xp.log(total)

    def heritability(self, trait: int) -> float:
        return float(1 / (1 + np.exp(-self.log_ratios[trait])))

    def null_shrinkage(self, trait: int) -> Any:
        """The share of each eigenvector that P loses at the null ratio."""
        return self._shrinkage(np.array([self.log_ratios[trait]]))[0][:, 0]

    def projected(self, trait: int) -> Any:
        """P y at the null ratio, by record."""
        shrinkage = self.null_shrinkage(trait)
        return self.device.upload(self.linear.residuals[:, trait]) - self._vectors @ (
            shrinkage * self._traits[:, trait]
        )

    def covariance_power(self, vectors: Any, trait: int, power: float) -> Any:
        """A power of the residuals' covariance at the null ratio, times columns of records."""
        gains = (1 + float(np.exp(self.log_ratios[trait])) * self._values) ** power - 1
        return vectors + self._vectors @ (gains[:, None] * (self._vectors.T @ vectors))

    def held_at(self, trait: int, model: LinearModel) -> "SpectralModel":
        """For the traits of a model from `with_residuals`, all at the null ratio of one of ours."""
        other = copy(self)
        other.linear, other._traits = model, self._vectors.T @ self.device.upload(model.residuals)
        other.log_ratios, other.is_held = [self.log_ratios[trait]] * len(model.totals), True
        return other

    def at_held_ratio(self, sums: Sums, rotated: Any) -> Sums:
        """`at_null_ratio` for all the traits at once."""
        weighted = self._shrinkage(np.array(self.log_ratios[:1]))[0] * self._traits
        along = (rotated.reshape(-1, len(weighted)) @ weighted).reshape(*rotated.shape[:2], -1)
        gram, cross = self.at_null_ratio(sums, rotated, 0).gram, sums.cross - along.transpose(1, 2, 0)
        total = sums.total - (self._traits * weighted).sum(axis=0)[:, None]
        return replace(sums, gram=gram, cross=cross, total=total)

    def rotate(self, block: Block) -> Any:
        """Shape (markers, multipliers, eigenvectors)."""
        return block.times(self.rotation).reshape(len(block), self.linear.multipliers.shape[1], -1)

    def _at(self, sums: Sums, rotated: Any, trait: int, log_ratios: NDArray) -> tuple[Sums, Any]:
        """One trait's sums under P, with a leading problem axis for the ratios; and log |V|."""
        xp, (shrinkage, log_determinant) = self.device.xp, self._shrinkage(log_ratios)
        size, weighted = rotated.shape[1], shrinkage * self._traits[:, trait, None]
        gram, cross = (
            xp.empty((size, size, len(log_ratios), len(rotated))),
            xp.empty((size, 1, len(log_ratios), len(rotated))),
        )
        for i in range(size):
            cross[i, 0] = sums.cross[i, 0] - (rotated[:, i] @ weighted).T
            for j in range(i + 1):
                gram[i, j] = gram[j, i] = sums.gram[i, j] - ((rotated[:, i] * rotated[:, j]) @ shrinkage).T
        total = sums.total[:, None] - (self._traits[:, trait] @ weighted)[:, None]
        return replace(sums, gram=gram, cross=cross, total=total), log_determinant[:, None]

    def at_null_ratio(self, sums: Sums, rotated: Any, trait: int) -> Sums:
        """The linear model's sums of one trait, turned into the mixed model's."""
        at, _ = self._at(sums.of_trait(trait), rotated, trait, np.array([self.log_ratios[trait]]))
        return replace(at, gram=at.gram[..., 0, :], cross=at.cross[..., 0, :], total=at.total[:, 0])

    def scores(self, sums: Sums, rotated: Any) -> Any:
        """The share of each trait that each marker explains at the null ratio. Shape (traits, markers)."""
        shrinkage = self._shrinkage(np.array(self.log_ratios))[0]
        weighted, along = shrinkage * self._traits, rotated[:, 0]
        total = sums.total - (self._traits * weighted).sum(axis=0)[:, None]
        gram = self.device.xp.maximum(sums.gram[0, 0] - (along**2 @ shrinkage).T, 1e-300)
        return (sums.cross[0] - (along @ weighted).T) ** 2 / (gram * total)

    def refitted(self, sums: Sums, rotated: Any, trait: int) -> Sums:
        """The same, at the ratio that maximises each marker's own restricted likelihood."""
        return self._refit_near(sums.of_trait(trait), rotated, trait, self.log_ratios[trait], (-1, 1))

    def _refit_near(
        self, sums: Sums, rotated: Any, trait: int, centre: float, directions: tuple[int, ...]
    ) -> Sums:
        xp, upload = self.device.xp, self.device.upload
        at, log_determinant = self._at(sums, rotated, trait, centre + _SPACING * _NODES)
        fitted, of_columns = eliminate(at, len(at.gram), xp)
        criterion = (
            log_determinant
            + of_columns
            + fitted.freedom * xp.log(xp.maximum(fitted.total[0], 1e-13 * at.total[0]))
        )
        allowed = np.abs(centre + _SPACING * _FINE) <= _LOG_RATIO_LIMIT + 1e-9
        fine = upload(_TO_FINE[allowed]) @ (criterion - criterion[len(_NODES) // 2])
        best = fine.argmin(axis=0)
        # The vertex of the parabola through the best point and its neighbours.
        middle = xp.clip(best, 1, len(fine) - 2)
        before, here, after = (
            xp.take_along_axis(fine, middle[None] + shift, axis=0)[0] for shift in (-1, 0, 1)
        )
        bend = before - 2 * here + after
        offset = xp.where((best == middle) & (bend > 0), (before - after) / xp.maximum(2 * bend, 1e-300), 0.0)
        place = upload(_FINE[allowed])[best] + offset * (_FINE[1] - _FINE[0])
        weights = upload(_TO_POLYNOMIAL.T) @ xp.cumprod(
            xp.stack([xp.ones_like(place), *[place] * (len(_NODES) - 1)]), axis=0
        )
        gram, cross, total = ((part * weights).sum(axis=-2) for part in (at.gram, at.cross, at.total))
        for direction in directions:
            moved, further = xp.flatnonzero(direction * place > 3), centre + direction * 6 * _SPACING
            if len(moved) and abs(centre + direction * 4 * _SPACING) < _LOG_RATIO_LIMIT:
                rest = self._refit_near(sums.of_problems(moved), rotated[moved], trait, further, (direction,))
                gram[..., moved], cross[..., moved], total[..., moved] = rest.gram, rest.cross, rest.total
        return replace(sums, gram=gram, cross=cross, total=total)
