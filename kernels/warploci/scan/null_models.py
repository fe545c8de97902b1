"""The null models of a scan: for each group of traits and, with relatedness, each part of the genome."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns
from warploci.genotypes.streamed import StreamedRelationship
from warploci.scan.done import Done
from warploci.scan.least_squares import Sums
from warploci.scan.linear import LinearModel, needs_covariance
from warploci.scan.matrix_free import matrix_free_models
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import Relationships, among, fold_numbers, folds, is_exact
from warploci.scan.settings import MOST_EXACT_SAMPLES, ScanSettings
from warploci.scan.spectral import SpectralModel

logger = logging.getLogger(__name__)

Model = TypeVar("Model")
# Gets some of the tested markers, and the relationships that hold for them.
Fitter = Callable[[NDArray[np.intp], Any], Iterable[Model]]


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


def by_relatedness(
    prepare: Callable[[TraitGroup, Any], Fitter[Model]],
    dense_size: Callable[[TraitGroup], int],
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    leaves_out: bool,
    done: Done | None,
) -> Iterator[Model]:
    """Fit each group with the relationships of its samples: None, streamed, or a matrix for each fold.

    `prepare` gets a group with its relationships from all the markers. `dense_size` is that of the largest
    matrix that its exact model would form. A streamed model leaves out its folds by itself. What is `done`
    is passed over, but for a binary trait's first fold, which its others start from.
    """
    everything, sharing, done = np.arange(tested.shape[0]), [], done or Done()

    def exact(cohort: Genotypes, members: list[tuple[TraitGroup, NDArray]]) -> Iterator[Model]:
        related = Relationships(cohort, settings, device)
        fitters = [prepare(group, among(related.whole, places, device)) for group, places in members]
        for markers, left_out in folds(tested, cohort) if leaves_out else [(everything, np.array(False))]:
            left = [
                (fit, places)
                for fit, (group, places) in zip(fitters, members, strict=True)
                if not done.has_fold(group, markers) or (group.is_binary and markers[0] == 0)
            ]
            relationship = related.without(left_out) if left else None
            for fit, places in left:
                yield from fit(markers, among(relationship, places, device))

    for group in groups:
        if done.has_all(group, len(everything)):
            continue
        if settings.relatedness == "none":
            yield from prepare(group, None)(everything, None)
        elif not is_exact(size := dense_size(group), settings, device):
            logger.info(
                "%s: %d samples or records, so the mixed model forms no matrix", group.traits[0], size
            )
            own = background.subset(samples=group.samples)
            streamed = StreamedRelationship(own, settings.grm == "scaled", device)
            yield from prepare(group, streamed)(everything, streamed)
        elif background.shape[1] > MOST_EXACT_SAMPLES:  # a trait of few samples in a large cohort
            yield from exact(
                background.subset(samples=group.samples), [(group, np.arange(len(group.samples)))]
            )
        else:
            sharing.append((group, group.samples))
    if sharing:
        yield from exact(background, sharing)


def null_models(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    *,
    for_pairs: bool = False,
    done: Done | None = None,
) -> Iterator[NullModel]:
    """One at a time, as they are large.

    For pairs no chromosome is left out: both main effects are fitted, and their product is not in the matrix.
    """
    leaves_out = settings.relatedness == "loco" and not for_pairs

    def prepare(group: TraitGroup, whole: Any) -> Fitter[NullModel]:
        parts = _parts(group, settings)
        models: Iterable[LinearModel] = (
            LinearModel(part, settings, tested.hard_calls, whole, device) for part in parts
        )
        if whole is None:
            return lambda markers, _: (NullModel(markers, model, None) for model in models)
        if not isinstance(whole, StreamedRelationship):
            models = list(models)
            return lambda markers, matrix: (
                NullModel(markers, model, SpectralModel(model, matrix)) for model in models
            )
        own, numbers = tested.subset(samples=group.samples), None
        if leaves_out:
            numbers = fold_numbers(tested, background)
        return lambda _, streamed: (
            NullModel(markers, model, mixed)
            for model in models
            for markers, mixed in matrix_free_models(model, streamed, own, numbers, settings.seed)
        )

    size = partial(_dense_size, settings=settings)
    return by_relatedness(prepare, size, tested, background, groups, settings, device, leaves_out, done)
