"""The mixed model for cohorts too large for a samples x samples matrix.

The variance ratio is REML's, with Lanczos quadrature for the likelihood (Border and Becker 2019, BMC
Bioinformatics 20:411). Each marker's score x'Py is exact, from conjugate gradients. Its variance x'Px is
exact along the leading eigenvectors, and elsewhere a constant share of x'x, measured on some markers as in
Loh et al. (2015), Nature Genetics 47:284.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns, read_block
from warploci.genotypes.streamed import StreamedRelationship
from warploci.mixed.krylov import Lanczos, conjugate_gradients, power_times
from warploci.scan.least_squares import ALIASED, Sums
from warploci.scan.linear import LinearModel
from warploci.scan.relatedness import NO_FOLD

logger = logging.getLogger(__name__)

_PROBES = 15
_STEPS_FOR_EIGENVECTORS, _MOST_EIGENVECTORS, _MOST_LANCZOS_STEPS = 10, 30, 200
_CALIBRATION_MARKERS = 24
# Heritabilities from 0.001 to 0.98. Nearer to 1 the equations barely converge, and the tests do not change.
_LOG_RATIOS = np.arange(-7, 4, 0.01)


class GenomicOperator:
    """Multiplies records by their genomic covariance, with the covariates projected out on both sides."""

    def __init__(
        self, model: LinearModel, relationship: StreamedRelationship, marker_folds: NDArray | None = None
    ) -> None:
        self._model, self._relationship, self._marker_folds = model, relationship, marker_folds
        self._basis, self._loadings, self._owner = map(
            model.device.upload, (model.basis, model.loadings, model.group.owner)
        )
        self._scale = len(model.group.samples) / relationship.trace / (model.loadings**2).sum(axis=1).mean()
        names, sizes = np.unique([] if marker_folds is None else marker_folds, return_counts=True)
        self._fold_shares = dict(zip(names.tolist(), sizes / (sizes.sum() + 1), strict=True))

    def project(self, vectors: Any) -> Any:
        return vectors - self._basis @ (self._basis.T @ vectors)

    def times(self, vectors: Any, folds: NDArray | None = None) -> Any:
        """For projected vectors, each of which leaves out the markers of its fold."""
        model, xp = self._model, self._model.device.xp
        spread = xp.hstack([each[:, None] * vectors for each in self._loadings.T])
        if model.group.has_repeats:
            spread = model.device.upload(model.by_sample(download(spread)))
        leaving: tuple[NDArray, ...] = ()
        scale = self._scale
        if folds is not None and self._marker_folds is not None:
            leaving = self._marker_folds, np.tile(folds, self._loadings.shape[1])
            # Among relatives the other markers stand in for those left out, so the variance stays whole.
            scale = model.device.upload([scale / (1 - self._fold_shares.get(n, 0)) for n in folds.tolist()])
        images = self._relationship.times(spread, *leaving)[self._owner].reshape(
            len(vectors), -1, vectors.shape[1]
        )
        return self.project((images * self._loadings[:, :, None]).sum(axis=1) * scale)

    def solve(self, vectors: Any, ratios: NDArray, folds: NDArray | None = None) -> Any:
        """P times projected vectors, each at its own variance ratio."""
        scales = self._model.device.upload(ratios)
        return conjugate_gradients(
            lambda each: each + scales * self.times(each, folds), vectors, self._model.device
        )


@dataclass(frozen=True)
class Spectrum:
    """The traits' variance ratios, and the eigenpairs that stand out from the rest."""

    log_ratios: NDArray[np.float64]
    values: Any
    vectors: Any


def _leading_eigenpairs(vectors: Any, images: Any, xp: Any) -> tuple[Any, Any]:
    """The Ritz pairs in the span of `vectors` that have settled."""
    sizes, axes = xp.linalg.eigh(vectors.T @ vectors)
    to_basis = axes[:, sizes > 1e-4] / xp.sqrt(sizes[sizes > 1e-4])
    values, mixing = xp.linalg.eigh(to_basis.T @ (vectors.T @ images) @ to_basis)
    values, mixing = values[-_MOST_EIGENVECTORS:], to_basis @ mixing[:, -_MOST_EIGENVECTORS:]
    settled = xp.linalg.norm(images @ mixing - vectors @ mixing * values, axis=0) < 0.05 * values
    return values[settled], vectors @ mixing[:, settled]


def _criteria(lanczos: Lanczos, freedom: int) -> NDArray[np.float64]:
    """-2 log likelihood, but for a constant. Shape (traits, `_LOG_RATIOS`)."""
    nodes, weights = lanczos.rule()
    scaled = nodes[:, :, None] * np.exp(_LOG_RATIOS)
    log_determinant = np.tensordot(weights[:_PROBES], np.log1p(scaled[:_PROBES])) / weights[:_PROBES].sum()
    return freedom * (
        log_determinant + np.log((weights[_PROBES:, :, None] / (1 + scaled[_PROBES:])).sum(axis=1))
    )


def fit_spectrum(model: LinearModel, operator: GenomicOperator, random: np.random.Generator) -> Spectrum:
    device, freedom = model.device, model.records - model.rank
    probes = operator.project(device.upload(random.choice([-1.0, 1.0], (model.records, _PROBES))))
    lanczos = Lanczos(operator.times, device.xp.hstack([probes, device.upload(model.residuals)]), device)
    early = [[part[:, :_PROBES] for part in lanczos.step()] for _ in range(_STEPS_FOR_EIGENVECTORS)]
    spanning, images = map(device.xp.hstack, zip(*early, strict=True))
    values, vectors = _leading_eigenpairs(spanning, images, device.xp)
    criteria = [_criteria(lanczos, freedom)]
    while len(criteria) < _MOST_LANCZOS_STEPS:
        lanczos.step()
        criteria.append(_criteria(lanczos, freedom))
        # Quadrature settles for small ratios first, and until then flatters the large ones.
        settled = np.logical_and.accumulate(
            np.abs(criteria[-1] - criteria[-2]) < 0.01 + 1e-6 * freedom, axis=1
        )
        best = np.where(settled, criteria[-1], np.inf).argmin(axis=1)
        if settled[np.arange(len(best)), np.minimum(best + 20, len(_LOG_RATIOS) - 1)].all():
            break
    logger.debug("Lanczos took %d more steps, and found %d leading eigenvectors", len(criteria), len(values))
    return Spectrum(_LOG_RATIOS[best], values, vectors)


def _pivot_columns(gram: Any, sizes: Any, xp: Any) -> Iterator[Any]:
    """The columns of each problem's Cholesky factor, zero where aliased."""
    for n in range(len(gram)):
        usable = gram[n, n] > ALIASED * sizes[n]
        column = gram[:, n] * (usable / xp.sqrt(xp.where(usable, gram[n, n], 1.0)))
        gram = gram - column[:, None] * column
        yield column


class MatrixFreeModel:
    """A `MixedModel` for one part of the genome.

    `shares`[trait, kind, multiplier] is what P keeps of a column beyond the leading eigenvectors. The first
    kind is markers, which align with the relationships; the second is their products, which do not.
    """

    def __init__(
        self,
        model: LinearModel,
        spectrum: Spectrum,
        solved: Any,
        shares: NDArray,
        operator: GenomicOperator,
        fold: int,
    ) -> None:
        self._model, self._spectrum, self._solved, self._shares = model, spectrum, solved, shares
        self._operator, self._fold = operator, fold
        self._totals = (solved * model.device.upload(model.residuals)).sum(axis=0)
        self.rotation: Columns = model.columns(
            model.multiplied(download(model.device.xp.hstack([spectrum.vectors, solved])))
        )

    def heritability(self, trait: int) -> float:
        return float(1 / (1 + np.exp(-self._spectrum.log_ratios[trait])))

    def projected(self, trait: int) -> Any:
        return self._solved[:, trait]

    def covariance_power(self, vectors: Any, trait: int, power: float) -> Any:
        ratio = float(np.exp(self._spectrum.log_ratios[trait]))

        def times(each: Any) -> Any:
            return each + ratio * self._operator.times(each, np.full(each.shape[1], self._fold))

        return power_times(times, power, vectors, self._model.device)

    def held_at(self, trait: int, model: LinearModel) -> "MatrixFreeModel":
        same, residuals = np.full(len(model.totals), trait), model.device.upload(model.residuals)
        spectrum = replace(self._spectrum, log_ratios=self._spectrum.log_ratios[same])
        solved = self._operator.solve(residuals, np.exp(spectrum.log_ratios), np.full(len(same), self._fold))
        return MatrixFreeModel(model, spectrum, solved, self._shares[same], self._operator, self._fold)

    def rotate(self, block: Block) -> Any:
        return block.times(self.rotation).reshape(len(block), self._model.multipliers.shape[1], -1)

    def at_null_ratio(self, sums: Sums, rotated: Any, trait: int) -> Sums:
        xp, leading = self._model.device.xp, len(self._spectrum.values)
        gram, rest = _split(sums.gram, rotated[:, :, :leading], self._spectrum, trait)
        # Of a, b, ab (or more, for genotypic codes), or of g and its heterozygotes, the first half are
        # markers.
        factors = len(gram) // self._shares.shape[2]
        shares = self._shares[trait, (np.arange(factors) >= (factors + 1) // 2).astype(int)].ravel()
        for share, column in zip(shares, _pivot_columns(rest, sums.sizes, xp), strict=True):
            gram += float(share) * column[:, None] * column
        cross = rotated[:, :, leading + trait].T[:, None]
        return replace(sums, gram=gram, cross=cross, total=self._totals[trait].reshape(1, 1))

    refitted = at_null_ratio  # among so many samples, one marker hardly moves the ratio


def _split(gram: Any, along: Any, spectrum: Spectrum, trait: int) -> tuple[Any, Any]:
    """X'PX along the leading eigenvectors, and X'X beyond them."""
    kept = 1 / (1 + float(np.exp(spectrum.log_ratios[trait])) * spectrum.values)
    products = along.transpose(1, 0, 2)[:, None] * along.transpose(1, 0, 2)
    return (products * kept).sum(axis=-1), gram - products.sum(axis=-1)


def _calibration_columns(
    model: LinearModel, tested: Genotypes, folds: NDArray, random: np.random.Generator
) -> tuple[Any, NDArray]:
    """Shape (kinds, markers, multipliers, records), for some variable markers; and their folds."""
    device, xp = model.device, model.device.xp
    count = max(4, _CALIBRATION_MARKERS // max(1, model.multipliers.shape[1] // 2))
    drawn = np.unique(random.integers(len(folds), size=2 * count))
    block = read_block(tested, drawn, device)
    chosen = random.permutation(np.argsort(-download(block.sum_of_squares), kind="stable")[:count])
    markers = block.dense()[device.upload(chosen)]
    kinds = [markers, markers * xp.roll(markers, 1, axis=0)]
    by_record = xp.stack(kinds)[:, :, device.upload(model.group.owner)]
    return by_record[:, :, None] * device.upload(model.multipliers.T), folds[drawn[chosen]]


def matrix_free_models(
    model: LinearModel,
    relationship: StreamedRelationship,
    tested: Genotypes,
    folds: tuple[NDArray, NDArray] | None,
    seed: int,
    log_ratios: NDArray | None = None,
) -> Iterator[tuple[NDArray[np.intp], MatrixFreeModel]]:
    """The tested markers of each fold with their model.

    `folds` are those of the tested and background markers. The variance ratios are fitted unless given.
    """
    device, xp, random = model.device, model.device.xp, np.random.default_rng(seed)
    operator = GenomicOperator(model, relationship, None if folds is None else folds[1])
    spectrum = fit_spectrum(model, operator, random)
    spectrum = spectrum if log_ratios is None else replace(spectrum, log_ratios=log_ratios)
    of_tested = np.full(tested.shape[0], NO_FOLD) if folds is None else folds[0]
    names = of_tested[np.sort(np.unique(of_tested, return_index=True)[1])]
    columns, column_folds = _calibration_columns(model, tested, of_tested, random)
    kinds, count, width, records = columns.shape
    sizes = (columns**2).sum(axis=-1).reshape(-1, width).T
    columns = operator.project(columns.reshape(-1, records).T)
    all_folds = np.concatenate([names, np.tile(np.repeat(column_folds, width), kinds)])
    plain = columns.T.reshape(-1, width, records)
    solved, shares = [], np.empty((len(spectrum.log_ratios), 2, width))
    for trait, log_ratio in enumerate(spectrum.log_ratios):
        right = xp.hstack(
            [xp.tile(device.upload(model.residuals[:, trait : trait + 1]), (1, len(names))), columns]
        )
        solutions = operator.solve(right, np.exp([log_ratio]), all_folds)
        solved.append(solutions[:, : len(names)])
        exact = (plain @ solutions[:, len(names) :].reshape(records, -1, width).transpose(1, 0, 2)).transpose(
            1, 2, 0
        )
        leading, rest = _split(
            (plain @ plain.transpose(0, 2, 1)).transpose(1, 2, 0), plain @ spectrum.vectors, spectrum, trait
        )
        pivots = [
            [download(column[n] ** 2) for n, column in enumerate(_pivot_columns(each, sizes, xp))]
            for each in (exact - leading, rest)
        ]
        with_p, without = np.reshape(pivots, (2, width, kinds, count)).sum(axis=-1)
        shares[trait] = np.where(without > 0, with_p / np.maximum(without, 1e-300), 1).T
    for n, name in enumerate(names):
        own = xp.stack([each[:, n] for each in solved], axis=1)
        yield np.flatnonzero(of_tested == name), MatrixFreeModel(model, spectrum, own, shares, operator, name)
