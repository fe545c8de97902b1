"""Standard errors of any function of the parameters, from replicates of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TAIL = 0.025  # on each side of an interval
_STEP = 1e-4  # in standard errors


@dataclass(frozen=True)
class Uncertain:
    """`values` has the shape (sets, parameters). A variance is `factor` times the replicates' squares."""

    values: NDArray[np.float64]
    replicates: NDArray[np.float64]
    factor: float
    freedom: float = np.inf

    @classmethod
    def by_jackknife(cls, values: NDArray, replicates: NDArray) -> "Uncertain":
        return cls(values, replicates, 1 - 1 / len(replicates), len(replicates) - 1)

    @classmethod
    def by_delta_method(cls, values: NDArray, covariance: NDArray) -> "Uncertain":
        """The replicates are small steps along the axes of the covariance."""
        errors = np.sqrt(np.maximum(covariance.diagonal(0, 1, 2), 0))[:, :, None]
        sizes, axes = np.linalg.eigh(
            covariance / np.maximum(errors * errors.mT, 1e-300) * (errors * errors.mT > 0)
        )
        steps = _STEP * (errors * axes * np.sqrt(np.maximum(sizes, 0))[:, None]).transpose(2, 0, 1)
        return cls(values, values + np.concatenate([steps, -steps]), 0.5 / _STEP**2)

    def mapped(self, function: Callable[[NDArray], NDArray]) -> "Uncertain":
        """`function` must take any leading axes."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return Uncertain(function(self.values), function(self.replicates), self.factor, self.freedom)

    def errors(self) -> NDArray[np.float64]:
        """NaN for what does not vary, as a variance on its bound does not."""
        moved = self.replicates - self.values
        errors = np.sqrt(self.factor * ((moved - moved.mean(axis=0)) ** 2).sum(axis=0))
        return np.where(errors > 1e-9 * np.abs(self.values), errors, np.nan)
