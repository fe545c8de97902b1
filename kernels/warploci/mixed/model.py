"""What a design hands to the engine: coefficient matrices, and nothing about where they came from.

The model is y = X b + sum of Z u + e. Each u has covariance variance * K, so a component adds
variance * Z K Z' to V, the covariance of the records. P is V's inverse with X projected out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.errors import some
from warploci.mixed.errors import ModelError

RESIDUAL = "residual"


@dataclass(frozen=True)
class Component:
    """A random term: Z as `coefficients` (records, levels), and K as `relationship` or else the identity."""

    name: str
    coefficients: sparse.csr_array
    levels: NDArray[np.object_]
    relationship: NDArray[np.float64] | None = None

    def times(self, vectors: NDArray) -> NDArray:
        """Z K Z' times `vectors`."""
        totals = self.coefficients.T @ vectors
        return self.coefficients @ (totals if self.relationship is None else self.relationship @ totals)

    def recorded(self) -> NDArray[np.intp]:
        """The levels that act on some record."""
        return np.flatnonzero(np.bincount(self.coefficients.indices))

    def record_levels(self) -> NDArray | None:
        """Each record's level, if Z does nothing but pick one."""
        z = self.coefficients
        return z.indices if (np.diff(z.indptr) == 1).all() and (z.data == 1).all() else None

    def mean_diagonal(self) -> float:
        """What a unit of variance adds to a record's. With a relationship, about the records' mean."""
        size = self.coefficients.shape[0]
        if self.relationship is None:
            return float(np.square(self.coefficients.data).sum() / size)
        shared = (self.coefficients.T @ self.coefficients).tocoo()
        trace = shared.data @ self.relationship[shared.row, shared.col]
        return float((trace - self.times(np.ones(size)).mean()) / size)


def record_weights(components: Sequence[Component]) -> NDArray[np.float64]:
    """What turns variances, the residual's last, into parts of a record's variance."""
    weights = np.array([*(each.mean_diagonal() for each in components), 1.0])
    if weights.min() <= 0:
        raise not_semidefinite(components)
    return weights


def not_semidefinite(components: Sequence[Component]) -> ModelError:
    names = some(each.name for each in components if each.relationship is not None)
    return ModelError(
        f"the matrix of {names} has negative eigenvalues", "Give one that is positive semidefinite."
    )


@dataclass(frozen=True)
class Effects:
    """BLUEs with their covariance, and each component's BLUPs with their prediction error variances."""

    fixed: NDArray[np.float64]
    fixed_covariance: NDArray[np.float64]
    random: list[NDArray[np.float64]]
    error_variances: list[NDArray[np.float64]]


class Factored(Protocol):
    """A model factored at one set of variances, the residual's last. Arrays are in host memory."""

    log_determinant: float  # log |V| + log |X' inverse(V) X|

    def project(self, vectors: NDArray) -> NDArray:
        """P times `vectors`, shape (records, any)."""

    def traces(self) -> NDArray[np.float64]:
        """tr(P Vi) for each component's matrix Vi."""

    def trace_products(self) -> NDArray[np.float64]:
        """tr(P Vi P Vj) for each pair."""

    def effects(self, response: NDArray) -> Effects:
        """The solutions for one trait."""


class Form(Protocol):
    """One way of doing a model's linear algebra. It serves any number of traits."""

    components: Sequence[Component]
    degrees_of_freedom: int
    least_variances: NDArray[np.float64]  # that it can tell from zero, when a record's variance is 1

    def factor(self, variances: NDArray) -> Factored:
        """Raises `numpy.linalg.LinAlgError` if V is not positive definite."""


def complete_products(products: NDArray, left_out: int, variances: NDArray, traces: NDArray) -> NDArray:
    """Fill one zeroed row and column of tr(P Vi P Vj). As P V P = P, weighted rows sum to tr(P Vi)."""
    products[left_out] = products[:, left_out] = (traces - products @ variances) / variances[left_out]
    products[left_out, left_out] = 0
    products[left_out, left_out] = (traces[left_out] - products[left_out] @ variances) / variances[left_out]
    return products
