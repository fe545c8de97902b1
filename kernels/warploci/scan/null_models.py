"""The null models of a scan: for each group of traits and, with relatedness, each part of the genome."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns
from warploci.genotypes.streamed import StreamedRelationship
from warploci.scan.least_squares import Sums
from warploci.scan.linear import LinearModel, needs_covariance
from warploci.scan.matrix_free import matrix_free_models
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import MOST_EXACT_SAMPLES, Relationships, among, fold_numbers, folds, is_exact
from warploci.scan.settings import ScanSettings
from warploci.scan.spectral import SpectralModel

logger = logging.getLogger(__name__)


class MixedModel(Protocol):
    """Turns a linear model's sums into those under a genomic random effect.

    It needs each column's products with `rotation`, which has one set of columns for each multiplier.
    """

    rotation: Columns

    def rotate(self, block: Block) -> Any: ...
    def projected(self, trait: int) -> Any: ...
    def heritability(self, trait: int) -> float: ...
    def covariance_power(self, vectors: Any, trait: int, power: float) -> Any: ...
    def held_at(self, trait: int, model: LinearModel) -> "MixedModel": ...
    def at_null_ratio(self, sums: Sums, rotated: Any, trait: int) -> Sums: ...
    def refitted(self, sums: Sums, rotated: Any, trait: int) -> Sums: ...


class NullModel(NamedTuple):
    """Holds for `markers`, which are indexes into the tested genotypes."""

    markers: NDArray[np.intp]
    linear: LinearModel
    mixed: MixedModel | None


def _parts(group: TraitGroup, settings: ScanSettings) -> list[TraitGroup]:
    return group.one_by_one() if needs_covariance(group, settings) else [group]


def _dense_size(group: TraitGroup, settings: ScanSettings) -> int:
    """Of the largest matrix that the exact model would form."""
    return len(group.owner if needs_covariance(group, settings) else group.samples)


def _exact_models(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    places: list[NDArray[np.intp]],
    settings: ScanSettings,
    leaves_out: bool,
    device: Device,
) -> Iterator[NullModel]:
    """`places` are each group's samples in `background`."""
    related, models = Relationships(background, settings, device), []
    for group, samples in zip(groups, places, strict=True):
        own = among(related.whole, samples, device) if needs_covariance(group, settings) else None
        models += [
            (LinearModel(part, settings, tested.hard_calls, own, device), samples)
            for part in _parts(group, settings)
        ]
    for markers, left_out in (
        folds(tested, background) if leaves_out else [(np.arange(tested.shape[0]), np.array(False))]
    ):
        relationship = related.without(left_out)
        for model, samples in models:
            yield NullModel(markers, model, SpectralModel(model, among(relationship, samples, device)))


def _matrix_free_models(
    tested: Genotypes,
    background: Genotypes,
    group: TraitGroup,
    settings: ScanSettings,
    leaves_out: bool,
    device: Device,
) -> Iterator[NullModel]:
    """The genotypes hold just the group's samples."""
    logger.info("%s: %d samples, so the mixed model forms no matrix", group.traits[0], len(group.samples))
    relationship = StreamedRelationship(background, settings.grm == "scaled", device)
    numbers = fold_numbers(tested, background) if leaves_out else None
    for part in _parts(group, settings):
        model = LinearModel(part, settings, tested.hard_calls, relationship, device)
        for markers, mixed in matrix_free_models(model, relationship, tested, numbers, settings.seed):
            yield NullModel(markers, model, mixed)


def null_models(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    *,
    for_pairs: bool = False,
) -> Iterator[NullModel]:
    """One at a time, as they are large.

    For pairs no chromosome is left out: both main effects are fitted, and their product is not in the matrix.
    """
    if settings.relatedness == "none":
        for part in (part for group in groups for part in _parts(group, settings)):
            yield NullModel(
                np.arange(tested.shape[0]), LinearModel(part, settings, tested.hard_calls, None, device), None
            )
        return
    leaves_out, sharing = settings.relatedness == "loco" and not for_pairs, []
    for group in groups:
        if not is_exact(_dense_size(group, settings), settings, device):
            own = (each.subset(samples=group.samples) for each in (tested, background))
            yield from _matrix_free_models(next(own), next(own), group, settings, leaves_out, device)
        elif background.shape[1] > MOST_EXACT_SAMPLES:  # a trait of few samples in a large cohort
            few, places = background.subset(samples=group.samples), [np.arange(len(group.samples))]
            yield from _exact_models(tested, few, [group], places, settings, leaves_out, device)
        else:
            sharing.append(group)
    if sharing:
        places = [group.samples for group in sharing]
        yield from _exact_models(tested, background, sharing, places, settings, leaves_out, device)
