"""Score tests: the sums of a marker's columns under the working model of a logistic null."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.select import Device, download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block
from warploci.scan.binary.components import StreamedComponents
from warploci.scan.binary.null import LogisticNull, logistic_nulls
from warploci.scan.covariance import Covariance
from warploci.scan.least_squares import Sums
from warploci.scan.linear import LinearModel
from warploci.scan.markers import with_heterozygotes
from warploci.scan.matrix_free import MatrixFreeModel, matrix_free_models
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import fold_numbers
from warploci.scan.settings import ScanSettings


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
    """With no genomic effect, or with one that needs no matrix."""

    model: LinearModel
    mixed: MatrixFreeModel | None = None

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
        if self.mixed is None:
            return sums, records
        rotated = self.mixed.rotate(block)
        if design.is_dominance:
            rotated = design.device.xp.stack([rotated[:, 0], factors[1] @ self.mixed.rotation.values], axis=1)
        return self.mixed.at_null_ratio(sums, rotated, 0), records


class ExactScores:
    """With the whole matrix P."""

    def __init__(self, null: LogisticNull, inverse: Any, device: Device) -> None:
        basis, self._residuals, self._weights = map(device.upload, (null.basis, null.residuals, null.weights))
        weighted = inverse @ basis
        self._projection = inverse - weighted @ device.xp.linalg.solve(basis.T @ weighted, weighted.T)

    def floats_per_marker(self, design: Design) -> int:
        return 3 * design.width * design.records

    def sums(self, block: Block, design: Design) -> tuple[Sums, Any]:
        xp, columns = design.device.xp, design.columns(block)
        images = (columns.reshape(-1, design.records) @ self._projection).reshape(columns.shape)
        gram, cross = (images @ columns.transpose(0, 2, 1)).transpose(1, 2, 0), (columns @ self._residuals).T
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


def score_models(
    tested: Genotypes, background: Genotypes, groups: list[TraitGroup], settings: ScanSettings, device: Device
) -> Iterator[tuple[NDArray[np.intp], LogisticNull, Scores]]:
    """Indexes into `tested`, with their null model and what scores them."""
    for markers, null in logistic_nulls(tested, background, groups, settings, device):
        components = null.components
        if components is not None and components.genomic:
            yield markers, null, ExactScores(null, components.latest_inverse, device)
            continue
        model = _working_model(null, settings, tested.hard_calls, device)
        if not isinstance(components, StreamedComponents):
            yield markers, null, LinearScores(model)
            continue
        # Leaving out a chromosome is one more step of the fit, from the model that has them all.
        folds = fold_numbers(tested, background) if settings.relatedness == "loco" else None
        log_ratio = np.log((model.loadings**2).sum(axis=1).mean(keepdims=True))
        own = tested.subset(samples=null.group.samples)
        for part, mixed in matrix_free_models(
            model, components.relationship, own, folds, settings.seed, log_ratio
        ):
            residuals = model.whitening.T @ download(mixed.projected(0))
            log_odds = null.working_response - residuals / null.weights
            yield part, replace(null, log_odds=log_odds, residuals=residuals), LinearScores(model, mixed)
