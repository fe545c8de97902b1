"""The linear model of a group of traits, which turns markers into sums of squares and products.

A marker enters as its dosage times each `multiplier`: the constant for its main effect, then the
environment's columns. Everything about the records is summed by sample beforehand, so that a block of markers
needs only matrix products with fixed columns.
"""

import threading
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.genotypes.blocks import Block, Columns, row_dots
from warploci.genotypes.streamed import StreamedRelationship
from warploci.scan.least_squares import Sums, eliminate
from warploci.scan.records import TraitGroup
from warploci.scan.settings import ScanSettings


def orthonormal(columns: NDArray) -> NDArray[np.float64]:
    """A basis of the columns' span, whatever their units, with none for a column that repeats others."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
    return np.ascontiguousarray(basis[:, sizes > 1e-9 * sizes[0]])


def _residuals(group: TraitGroup, basis: NDArray, values: NDArray) -> NDArray[np.float64]:
    residuals = values - (values.T @ basis @ basis.T).T  # each trait stays contiguous
    residuals -= (residuals.T @ basis @ basis.T).T
    flat = np.linalg.norm(residuals, axis=0) <= 1e-12 * np.linalg.norm(values, axis=0)
    if flat.any() or len(basis) < basis.shape[1] + 3:
        problem = (
            f"nothing is left of its {len(basis)} records once {basis.shape[1]} fixed effects are fitted"
        )
        remedy = "Check that the trait is not constant or among the covariates."
        raise InputError(group.source, problem, remedy, f"column {group.traits[flat.argmax()]!r}")
    return residuals


def needs_covariance(group: TraitGroup, settings: ScanSettings) -> bool:
    """Whether each trait needs a covariance of its own, beyond the genomic variance ratio."""
    robust = group.environment is not None and settings.gxe_errors == "robust"
    return robust or (group.has_repeats and settings.repeats == "random")


class LinearModel:
    """Whitened records: the covariates' `basis`, the traits' `residuals`, `multipliers` and `loadings`.

    The records' `Covariance` is fitted where it is needed, unless it is given.
    """

    def __init__(
        self,
        group: TraitGroup,
        settings: ScanSettings,
        hard_calls: bool,
        relationship: Any,
        device: Device,
        covariance: Any = None,
    ) -> None:
        self.group, self.device, self.hard_calls, self.drops_missing = (
            group,
            device,
            hard_calls,
            settings.drops_missing,
        )
        self.basis = orthonormal(group.covariates)
        self.residuals = _residuals(group, self.basis, group.values - group.values.mean(axis=0))
        self.loadings = np.ones((len(group.owner), 1))
        self.multipliers = np.hstack([self.loadings, group.environment_columns()])
        self.is_plain = not group.has_repeats and group.environment is None and covariance is None
        self.whitening: Any = None
        if covariance is not None or needs_covariance(group, settings):
            self._whiten(covariance or self._fit_covariance(settings, relationship))
        self._pairs = np.triu_indices(self.multipliers.shape[1])
        self._squares = self.columns(
            self.by_sample(self.multipliers[:, self._pairs[0]] * self.multipliers[:, self._pairs[1]])
        )
        self._lock = threading.Lock()
        self._prepare_traits()

    def _prepare_traits(self) -> None:
        self.records, self.rank = self.basis.shape
        self.totals = self.device.upload(np.vecdot(self.residuals.T, self.residuals.T))[:, None]
        self.crossing = self.columns(self.multiplied(np.hstack([self.basis, self.residuals])))
        self._lost: Columns | None = None

    def with_residuals(self, traits: list[str], residuals: NDArray, basis: NDArray) -> "LinearModel":
        """For other traits, given as whitened residuals that are orthogonal to `basis`."""
        other = copy(self)
        other.group = replace(self.group, traits=traits, values=residuals)
        other.residuals, other.basis = residuals, basis
        other._prepare_traits()
        return other

    def _fit_covariance(self, settings: ScanSettings, relationship: Any) -> Any:
        from warploci.scan.covariance import fit_covariance

        group = self.group if settings.repeats == "random" else self.group.as_independent()
        if isinstance(relationship, StreamedRelationship):
            relationship = partial(self._related, relationship)
        elif relationship is not None and group is not self.group:
            owner = self.device.upload(self.group.owner)
            relationship = relationship[owner[:, None], owner]
        robust = settings.gxe_errors == "robust"
        return fit_covariance(group, self.basis, self.residuals[:, 0], robust, relationship, self.device)

    def _whiten(self, fitted: Any) -> None:
        self.whitening, self.basis = fitted.whitening, orthonormal(fitted.whitening @ self.basis)
        self.residuals = _residuals(self.group, self.basis, fitted.whitening @ self.residuals)
        self.multipliers, self.loadings = (
            fitted.whitening @ self.multipliers,
            fitted.whitening @ fitted.loadings,
        )

    def _related(self, relationship: StreamedRelationship, vectors: NDArray) -> NDArray:
        """The relationships of the records, with a mean diagonal of 1, times `vectors`."""
        images = download(relationship.times(self.device.upload(self.by_sample(vectors))))
        return images[self.group.owner] * (len(self.group.samples) / relationship.trace)

    def by_sample(self, values: NDArray) -> NDArray:
        """Sum rows of records."""
        if not self.group.has_repeats:
            return values
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.group.owner, prepend=-1)))

    def multiplied(self, values: NDArray) -> NDArray:
        """Each multiplier times the columns of `values`, side by side and summed by sample."""
        return (
            values
            if self.is_plain
            else np.hstack([self.by_sample(each[:, None] * values) for each in self.multipliers.T])
        )

    def columns(self, values: Any, digits: int = 5) -> Columns:
        return Columns(values, self.device, self.hard_calls, digits)

    def marker_sums(self, block: Block) -> tuple[Sums, Any]:
        """The sums for each marker's columns, less the covariates; and its number of records."""
        squares = block.sum_of_squares[:, None] if self.is_plain else block.squares_times(self._squares)
        squares = squares * (block.sum_of_squares > 0)[:, None]  # of a constant, they are rounding errors
        lost = (
            block.missing_times(self.lost_columns()) if self.drops_missing and block.missing_total else None
        )
        return self.projected_sums(self._symmetric(squares, self._pairs), block.times(self.crossing), lost)

    def dense_sums(self, factors: Sequence[Any], absent: Any) -> tuple[Sums, Any]:
        """The same for the multipliers times each of several matrices, which are zero where `absent`."""
        xp, width = self.device.xp, self.multipliers.shape[1]
        gram = xp.empty((len(factors), width, len(factors), width, len(factors[0])))
        for i, first in enumerate(factors):
            for j, second in enumerate(factors[: i + 1]):
                squares = (
                    row_dots(first, second, self.device)[:, None]
                    if self.is_plain
                    else (first * second) @ self._squares.values
                )
                gram[i, :, j] = gram[j, :, i] = self._symmetric(squares, self._pairs)
        crossing = xp.hstack([factor @ self.crossing.values for factor in factors])
        lost = None if absent is None else absent.astype(np.float64) @ self.lost_columns().values
        return self.projected_sums(
            gram.reshape(len(factors) * width, len(factors) * width, -1), crossing, lost
        )

    def _symmetric(self, upper: Any, places: tuple[NDArray, NDArray]) -> Any:
        """From shape (problems, upper triangle) to (size, size, problems)."""
        index = np.empty((places[0][-1] + 1,) * 2, np.intp)
        index[places] = index[places[::-1]] = np.arange(len(places[0]))
        return upper.T[self.device.upload(index)]

    def projected_sums(self, gram: Any, crossing: Any, lost: Any) -> tuple[Sums, Any]:
        """From columns' products with each other and with `crossing`, take the covariates out."""
        xp, rank, (size, _, count) = self.device.xp, self.rank, gram.shape
        crossing, sizes = crossing.reshape(count, size, -1), gram.diagonal().T
        with_basis, cross = crossing[:, :, :rank], crossing[:, :, rank:].transpose(1, 2, 0)
        if lost is None:
            explained = (
                (with_basis[:, :, None] * with_basis[:, None]).sum(axis=-1)
                if size < 4
                else with_basis @ with_basis.transpose(0, 2, 1)
            )
            records = xp.full(count, self.records)
            return Sums(
                gram - explained.transpose(1, 2, 0), cross, self.totals, sizes, records - rank
            ), records
        # The covariates are no longer orthonormal on the records that are left, so they join the system.
        triangle, traits = rank * (rank + 1) // 2, len(self.totals)
        whole = xp.empty((rank + size, rank + size, count))
        whole[:rank, :rank] = xp.eye(rank)[:, :, None] - self._symmetric(
            lost[:, :triangle], np.triu_indices(rank)
        )
        whole[rank:, :rank], whole[:rank, rank:] = (
            with_basis.transpose(1, 2, 0),
            with_basis.transpose(2, 1, 0),
        )
        whole[rank:, rank:] = gram
        with_traits = lost[:, triangle:-1].T.reshape(rank + 1, traits, count)
        records = self.records - xp.rint(lost[:, -1]).astype(np.int64)
        cross, sizes = (
            xp.concatenate([-with_traits[:rank], cross]),
            xp.concatenate([xp.ones((rank, count)), sizes]),
        )
        return eliminate(Sums(whole, cross, self.totals - with_traits[rank], sizes, records), rank, xp)[
            0
        ], records

    def lost_columns(self) -> Columns:
        """What each sample adds to the covariates' and traits' own sums.

        Made when a call is first missing.
        """
        with self._lock:
            if self._lost is None:
                basis, residuals, (first, second) = self.basis, self.residuals, np.triu_indices(self.rank)
                if (
                    32 * len(basis) * (len(first) + (self.rank + 1) * residuals.shape[1])
                    > self.device.free_bytes()
                ):
                    problem = (
                        f"dropping missing calls with {self.rank} covariate columns needs more "
                        "memory than is free"
                    )
                    raise InputError(self.group.source, problem, "Set `missing_calls: mean` in the scan.")
                products = [
                    basis[:, first] * basis[:, second],
                    *(each[:, None] * residuals for each in basis.T),
                ]
                values = self.by_sample(np.hstack([*products, residuals**2, np.ones((len(basis), 1))]))
                self._lost = Columns(values, self.device, self.hard_calls and self.device.is_gpu)
                self.device.synchronize()
            return self._lost
