"""The relationship matrices that a scan corrects with: of all markers, or all but a chromosome."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.genotypes import UNPLACED, Genotypes
from warploci.genotypes.relationship import relationship_sum, require_memory
from warploci.scan.settings import MOST_EXACT_SAMPLES, ScanSettings

logger = logging.getLogger(__name__)

MOST_FOLDS = 50
NO_FOLD = -2
_MATRICES = 8  # that the exact model holds at once


def fold_numbers(tested: Genotypes, background: Genotypes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A tested marker leaves out the background markers that have its number: those of its chromosome.

    Beyond 50 chromosomes or contigs, neighbours are left out together. A marker with none leaves out nothing.
    """
    own, theirs = tested.markers["chromosome"], background.markers["chromosome"]
    codes, names = pd.concat([theirs, own]).factorize()
    fold_of = np.arange(len(names))
    if len(names) > MOST_FOLDS:
        sizes = np.bincount(codes[: len(theirs)], minlength=len(names))
        fold_of = (np.cumsum(sizes) - sizes) * MOST_FOLDS // sizes.sum()
    fold_of[np.asarray(names == UNPLACED, bool)] = -1
    of_background, of_tested = np.split(fold_of[codes], [len(theirs)])
    if not np.ptp(of_background):
        logger.info("There is only one chromosome to estimate relatedness from, so none is left out")
    leaves_some = np.isin(of_tested, of_background) & (of_tested >= 0) & (np.ptp(of_background) > 0)
    return np.where(leaves_some, of_tested, NO_FOLD), of_background


def folds(tested: Genotypes, background: Genotypes) -> Iterator[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """The tested markers of each fold, and the background markers to leave out for them."""
    of_tested, of_background = fold_numbers(tested, background)
    for fold in pd.unique(of_tested):
        yield np.flatnonzero(of_tested == fold), of_background == fold


def is_exact(samples: int, settings: ScanSettings, device: Device) -> bool:
    """Whether the mixed model forms the matrix of so many samples (or records)."""
    if settings.mixed_model != "auto":
        return settings.mixed_model == "exact"
    return samples <= MOST_EXACT_SAMPLES and 8 * _MATRICES * samples**2 < device.free_bytes()


class Relationships:
    """Up to a constant factor, and among all samples, so that it does not matter which traits are scanned."""

    def __init__(self, background: Genotypes, settings: ScanSettings, device: Device) -> None:
        self._background, self._device, self._scaled = background, device, settings.grm == "scaled"
        require_memory(background, _MATRICES, device, "Set `mixed_model: matrix_free`.")
        self.whole = relationship_sum(background, self._scaled, device)
        if not float(self.whole.trace()) > 0:
            raise InputError(
                background.source, "no marker varies among the samples", "Use `relatedness: none`."
            )

    def without(self, left_out: NDArray[np.bool_]) -> Any:
        if not left_out.any():
            return self.whole
        rest = self.whole - relationship_sum(
            self._background.subset(markers=left_out), self._scaled, self._device
        )
        return rest if float(rest.trace()) > 1e-9 * float(self.whole.trace()) else self.whole


def among(relationship: Any, samples: NDArray[np.intp], device: Device) -> Any:
    if relationship is None or len(samples) == len(relationship):
        return relationship
    index = device.upload(samples)
    return relationship[index[:, None], index]
