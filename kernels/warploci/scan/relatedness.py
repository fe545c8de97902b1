"""The relationship matrices that a scan corrects with: of all markers, or leaving out one "
"chromosome at a time."""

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
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

MOST_FOLDS = 50


def folds(tested: Genotypes, background: Genotypes) -> Iterator[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """The tested markers of each chromosome, and the background markers to leave out for them.

    Beyond 50 chromosomes or contigs, neighbours are left out together. For markers with no chromosome nothing
    is.
    """
    own, theirs = tested.markers["chromosome"], background.markers["chromosome"]
    codes, names = pd.concat([theirs, own]).factorize()
    fold_of = np.arange(len(names))
    if len(names) > MOST_FOLDS:
        sizes = np.bincount(codes[: len(theirs)], minlength=len(names))
        fold_of = (np.cumsum(sizes) - sizes) * MOST_FOLDS // sizes.sum()
    fold_of[np.asarray(names == UNPLACED, bool)] = -1
    of_background, of_tested = np.split(fold_of[codes], [len(theirs)])
    for fold in pd.unique(of_tested):
        left_out = (of_background == fold) & (fold >= 0)
        if left_out.all() or (of_background < 0).all():
            logger.info("There is no other chromosome to estimate relatedness from, so all markers are used")
        yield np.flatnonzero(of_tested == fold), left_out & ~left_out.all()


class Relationships:
    """Up to a constant factor, and among all samples, so that it does not matter which traits are scanned."""

    def __init__(self, background: Genotypes, settings: ScanSettings, device: Device) -> None:
        self._background, self._device, self._scaled = background, device, settings.grm == "scaled"
        require_memory(background, 8, device, "Use `relatedness: none` with principal components (`pcs`).")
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
