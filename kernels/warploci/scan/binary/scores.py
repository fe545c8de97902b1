"""Score tests: the sums of a marker's columns under the working model of a logistic null."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.select import Device, download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, read_block
from warploci.scan.binary.components import StreamedComponents
from warploci.scan.binary.dispersion import Dispersion, fit_dispersion, residual_share
from warploci.scan.binary.null import LogisticNull, fit_logistic, logistic_nulls
from warploci.scan.covariance import Covariance
from warploci.scan.done import Done
from warploci.scan.least_squares import Sums
from warploci.scan.linear import LinearModel
from warploci.scan.markers import with_heterozygotes
from warploci.scan.matrix_free import GenomicOperator, matrix_free_models
from warploci.scan.null_models import MixedModel, null_models
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import fold_numbers
from warploci.scan.settings import ScanSettings

_CALIBRATION_COLUMNS = 32


class Design:
    """A test's columns: the dosage, then the heterozygotes or the dosage times the environment."""

    def __init__(self, test: str, group: TraitGroup, drops_missing: bool, device: Device) -> None:
        self.is_dominance, self.drops_missing, self.device = test == "dominance", drops_missing, device
        self._owner = device.upload(group.owner) if group.has_repeats else slice(None)
        self._multipliers = device.upload(
            np.vstack([np.ones(len(group.owner)), group.environment_columns().T])
        )
        self.width, self.records = len(self._multipliers) + self.is_dominance, len(group.owner)
        self.tested = max(1, self.width - 1)

    def columns(self, block: Block) -> Any:
        """Shape (markers, columns, records), and zero where a call is missing."""
        if self.is_dominance:
            return self.device.xp.stack(with_heterozygotes(block), axis=1)[:, :, self._owner]
        return block.dense()[:, None, self._owner] * self._multipliers

    def dropped(self, block: Block) -> Any:
        """The samples that each marker's test leaves out, or None."""
        return block.absent() if self.drops_missing and block.missing_total else None

    def present(self, block: Block) -> Any:
        """The records that each marker's test keeps, or None for all."""
        return None if (dropped := self.dropped(block)) is None else ~dropped[:, self._owner]


@dataclass(frozen=True)
class LinearScores:
    """From a linear (mixed) model of the working response.

    Its scores are multiplied by `gain`, and their variances by `dispersion`. Where the scores' covariance was
    estimated from the very samples that are tested, `witnesses` is their number.
    """

    model: LinearModel
    mixed: MixedModel | None = None
    dispersion: float = 1.0
    gain: float = 1.0
    witnesses: float = np.inf

    def floats_per_marker(self, design: Design) -> int:
        own = 4 * (design.width + self.model.rank * design.drops_missing) * (design.width + self.model.rank)
        own += 0 if self.mixed is None else (3 + design.width) * self.mixed.rotation.values.shape[1]
        return own + 4 * design.records * design.is_dominance

    def sums(self, block: Block, design: Design) -> tuple[Sums, Any]:
        """Also returns each marker's number of records."""
        if design.is_dominance:
            factors = with_heterozygotes(block)
            sums, records = self.model.dense_sums(factors, design.dropped(block))
        else:
            sums, records = self.model.marker_sums(block)
        if self.mixed is not None:
            rotated = self.mixed.rotate(block)
            if design.is_dominance:
                of_heterozygotes = factors[1] @ self.mixed.rotation.values
                rotated = design.device.xp.stack([rotated[:, 0], of_heterozygotes], axis=1)
            sums = self.mixed.at_null_ratio(sums, rotated, 0)
        if self.dispersion == self.gain == 1:
            return sums, records
        gram, sizes = self.dispersion * sums.gram, self.gain * sums.sizes
        return replace(sums, gram=gram, cross=self.gain * sums.cross, sizes=sizes), records


class ExactScores:
    """With the whole matrix P."""

    witnesses = np.inf

    def __init__(self, null: LogisticNull, inverse: Any, dispersion: Dispersion, device: Device) -> None:
        self._dispersion = dispersion
        basis, self._residuals, self._weights = map(device.upload, (null.basis, null.residuals, null.weights))
        weighted = inverse @ basis
        self._projection = inverse - weighted @ device.xp.linalg.solve(basis.T @ weighted, weighted.T)

    def floats_per_marker(self, design: Design) -> int:
        return 4 * design.width * design.records

    def sums(self, block: Block, design: Design) -> tuple[Sums, Any]:
        xp, columns = design.device.xp, design.columns(block)
        images = (columns.reshape(-1, design.records) @ self._projection).reshape(columns.shape)
        partners = self._dispersion.whole * columns - images * (self._dispersion.deficit / self._weights)
        gram, cross = (images @ partners.transpose(0, 2, 1)).transpose(1, 2, 0), (columns @ self._residuals).T
        records = xp.full(len(block), design.records)
        return Sums(gram, cross[:, None], xp.zeros((1, 1)), (columns**2 @ self._weights).T, records), records


Scores = LinearScores | ExactScores


def _working_model(
    null: LogisticNull, settings: ScanSettings, hard_calls: bool, device: Device
) -> LinearModel:
    if null.components is None:
        covariance = Covariance(sparse.diags_array(np.sqrt(null.weights)), np.ones((len(null.basis), 1)))
    else:
        null.components.weigh(null.weights)
        covariance = null.components.covariance(np.append(1, null.variances))
    group = replace(null.group, values=null.working_response[:, None])
    return LinearModel(group, settings, hard_calls, None, device, covariance)


def _streamed_scores(
    null: LogisticNull,
    components: StreamedComponents,
    design: Design,
    tested: Genotypes,
    folds: tuple[NDArray, NDArray] | None,
    settings: ScanSettings,
) -> Iterator[tuple[NDArray[np.intp], LogisticNull, Design, Scores]]:
    """Leaving out a chromosome is one more step of the fit, from the model that has them all."""
    device, dispersion = design.device, fit_dispersion(null, settings.seed)
    model, related = _working_model(null, settings, tested.hard_calls, device), components.relationship
    ratio, factor = (model.loadings**2).sum(axis=1).mean(keepdims=True), 1.0
    if dispersion.deficit:
        count = max(2, _CALIBRATION_COLUMNS // design.tested)
        drawn = np.unique(np.random.default_rng(settings.seed).integers(tested.shape[0], size=count))
        columns = design.columns(read_block(tested, drawn, device))[:, -design.tested :]
        columns = download(columns).reshape(-1, design.records).T
        operator = GenomicOperator(model, related, None if folds is None else folds[1])
        whitened = operator.project(device.upload(model.whitening @ columns))
        solved = operator.solve(
            whitened, ratio, None if folds is None else folds[0][drawn].repeat(design.tested)
        )
        share = residual_share(columns, model.whitening.T @ download(solved), null)
        factor = dispersion.whole - dispersion.deficit * share
    for markers, mixed in matrix_free_models(model, related, tested, folds, settings.seed, np.log(ratio)):
        residuals = model.whitening.T @ download(mixed.projected(0))
        own = replace(null, log_odds=null.working_response - residuals / null.weights, residuals=residuals)
        yield markers, own, design, LinearScores(model, mixed, factor)


def _is_trial(group: TraitGroup, settings: ScanSettings) -> bool:
    """Whether this is a robust test by levels of the environment, with samples that recur among them."""
    levels, robust = group.environment, settings.repeats == "random" and settings.gxe_errors == "robust"
    if levels is None or not robust or (levels.dtype.kind == "f" and len(np.unique(levels)) > 2):
        return False
    return bool(((np.diff(group.owner) == 0) & (np.diff(levels) != 0)).any())


def _marginal_scores(
    group: TraitGroup,
    tested: Genotypes,
    background: Genotypes,
    settings: ScanSettings,
    device: Device,
    done: Done,
) -> Iterator[tuple[NDArray[np.intp], LogisticNull, Design, Scores]]:
    """Estimating equations (Liang and Zeger 1986, Biometrika 73:13), with a quantitative trait's covariance.

    Quasi-likelihood cannot serve. Its weights follow each sample's own outcomes, and its residual variances
    are fixed, so a random slope on a pattern of environments counts the same noise twice.
    """
    null, design = fit_logistic(group), Design("gxe", group, settings.drops_missing, device)
    level = np.unique(np.asarray(group.environment), return_inverse=True)[1]
    weights = (np.bincount(level, null.weights) / np.bincount(level))[level]
    working = replace(group, values=(null.residuals / weights)[:, None], is_binary=False)
    for markers, model, mixed in null_models(tested, background, [working], settings, device, done=done):
        residuals = model.residuals[:, 0]
        total = float(residuals @ (residuals if mixed is None else download(mixed.projected(0))))
        variance = total / (model.records - model.rank)
        yield (
            markers,
            null,
            design,
            LinearScores(model, mixed, 1 / variance, 1 / variance, len(group.samples)),
        )


def score_models(
    test: str,
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    done: Done,
) -> Iterator[tuple[NDArray[np.intp], LogisticNull, Design, Scores]]:
    """Indexes into `tested`, with their null model and what scores them."""
    for group in groups:
        if _is_trial(group, settings):
            yield from _marginal_scores(group, tested, background, settings, device, done)
    others = [group for group in groups if not _is_trial(group, settings)]
    for markers, null in logistic_nulls(tested, background, others, settings, device, done=done):
        components, design = null.components, Design(test, null.group, settings.drops_missing, device)
        if isinstance(components, StreamedComponents):
            folds = fold_numbers(tested, background) if settings.relatedness == "loco" else None
            own = tested.subset(samples=null.group.samples)
            yield from _streamed_scores(null, components, design, own, folds, settings)
        elif components is not None and components.genomic:
            dispersion = fit_dispersion(null, settings.seed)
            yield markers, null, design, ExactScores(null, components.latest_inverse, dispersion, device)
        else:
            yield (
                markers,
                null,
                design,
                LinearScores(_working_model(null, settings, tested.hard_calls, device)),
            )
