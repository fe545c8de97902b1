"""The null models of a scan: for each group of traits and, with relatedness, each part of the genome."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns
from warploci.scan.least_squares import Sums
from warploci.scan.linear import LinearModel, needs_covariance
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import Relationships, among, folds
from warploci.scan.settings import ScanSettings
from warploci.scan.spectral import SpectralModel


class MixedModel(Protocol):
    """Turns a linear model's sums into those under a genomic random effect.

    It needs each column's products with `rotation`, which has one set of columns for each multiplier.
    """

    rotation: Columns

    def rotate(self, block: Block) -> Any: ...
    def projected(self, trait: int) -> Any: ...
    def heritability(self, trait: int) -> float: ...
    def at_null_ratio(self, sums: Sums, rotated: Any, trait: int) -> Sums: ...
    def refitted(self, sums: Sums, rotated: Any, trait: int) -> Sums: ...


class NullModel(NamedTuple):
    """Holds for `markers`, which are indexes into the tested genotypes."""

    markers: NDArray[np.intp]
    linear: LinearModel
    mixed: MixedModel | None


def _linear_models(
    groups: list[TraitGroup], settings: ScanSettings, hard_calls: bool, relationship: Any, device: Device
) -> Iterator[LinearModel]:
    for group in groups:
        for part in group.one_by_one() if needs_covariance(group, settings) else [group]:
            related = among(relationship, part.samples, device) if needs_covariance(part, settings) else None
            yield LinearModel(part, settings, hard_calls, related, device)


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
    everything = np.arange(tested.shape[0])
    if settings.relatedness == "none":
        for model in _linear_models(groups, settings, tested.hard_calls, None, device):
            yield NullModel(everything, model, None)
        return
    if not groups:
        return
    related = Relationships(background, settings, device)
    models = list(_linear_models(groups, settings, tested.hard_calls, related.whole, device))
    leaves_out = settings.relatedness == "loco" and not for_pairs
    for markers, left_out in folds(tested, background) if leaves_out else [(everything, np.array(False))]:
        relationship = related.without(left_out)
        for model in models:
            yield NullModel(
                markers, model, SpectralModel(model, among(relationship, model.group.samples, device))
            )
