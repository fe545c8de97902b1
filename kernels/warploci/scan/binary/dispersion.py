"""How far quasi-likelihood overstates the variance of a score.

REML makes x'Px right on average for the markers that the relationships are made of. Nothing makes it so for
others, as the residual variances are held at the inverse weights, and among close relatives it is a tenth too
large. So the working response gets the covariance c V - d inverse(W), where c and d make the squared scores
right on average both for those markers and for ones that are independent between samples.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.scan.binary.null import LogisticNull

_PROBES = 30
_LARGEST_DEFICIT = 0.9  # with hardly any relatives the two kinds of marker are alike, and d means little


class Dispersion(NamedTuple):
    """A score's variance is `whole` x'Px less `deficit` x'P inverse(W) Px."""

    whole: float = 1.0
    deficit: float = 0.0


def residual_share(columns: NDArray, images: NDArray, null: LogisticNull) -> float:
    """The part of x'Px that is owed to the residuals, for columns x with the images Px."""
    return float(np.vdot(images, images / null.weights[:, None]) / max(np.vdot(columns, images), 1e-300))


def fit_dispersion(null: LogisticNull, seed: int) -> Dispersion:
    """For a model with a genomic effect. Traces come from random probes."""
    components, owner = null.components, null.group.owner
    if components is None or not null.variances[genomic := len(components.entries) - 1] > 0:
        return Dispersion()
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (len(owner), 2 * _PROBES))
    probes, independent = signs[:, :_PROBES] / np.sqrt(null.weights)[:, None], signs[owner, _PROBES:]
    related = components.times(probes * null.weights[:, None])[1 + genomic]
    images = np.split(null.project(np.hstack([probes, related, independent])), 3, axis=1)
    of_related = np.vdot(images[0], images[1] / null.weights[:, None]) / np.vdot(images[0], related)
    gap = residual_share(independent, images[2], null) - of_related
    expected = np.vdot(independent, images[2]) / _PROBES
    shortfall = 1 - (np.bincount(owner, null.residuals) ** 2).sum() / expected
    deficit = float(np.clip(shortfall / max(gap, 1e-9), 0, _LARGEST_DEFICIT))
    return Dispersion(1 + deficit * float(of_related), deficit)
