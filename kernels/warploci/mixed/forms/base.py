"""What the estimators ask of a form. Arrays are in host memory, with a column for each vector."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from warploci.mixed.structure import Structure

_DIFFERENCE_STEP = 1e-5


class Factored(Protocol):
    """A model at one set of parameters. Fixed effects are those of the `FixedBasis`."""

    log_determinant: float  # log |V| + log |X' inverse(V) X|, or NaN if the form iterates

    def project(self, vectors: NDArray) -> NDArray:
        """P times `vectors`."""

    def traces(self) -> NDArray[np.float64]:
        """tr(P Vi) for each parameter."""

    def trace_products(self, precise: bool = False) -> NDArray[np.float64]:
        """tr(P Vi P Vj) for each pair, to four digits or if `precise` to eight."""

    def solve(self, responses: NDArray) -> tuple[NDArray, list[NDArray]]:
        """The BLUEs, and each random member's BLUPs."""

    def fixed_weights(self, functions: NDArray) -> NDArray:
        """The records' weights in the BLUEs of some linear functions of the fixed effects."""

    def fixed_variances(self) -> NDArray[np.float64]:
        """Of the BLUEs, or NaN."""

    def error_variances(self) -> list[NDArray[np.float64]]:
        """Of each random member's BLUPs, or NaN."""


class Form(Protocol):
    """One way of doing a model's linear algebra. It serves any number of traits."""

    structure: Structure
    degrees_of_freedom: int
    floors: NDArray[np.float64]  # for each term, what it can tell from zero when a record's variance is 1
    probes: int  # the random vectors behind its traces, or 0 if they are exact

    def factor(self, parameters: NDArray) -> Factored:
        """Raises `numpy.linalg.LinAlgError` if V is not positive definite."""


def complete_products(products: NDArray, left_out: int, parameters: NDArray, traces: NDArray) -> NDArray:
    """Fill one zeroed row and column of tr(P Vi P Vj). As P V P = P, weighted rows sum to tr(P Vi)."""
    products[left_out] = products[:, left_out] = (traces - products @ parameters) / parameters[left_out]
    products[left_out, left_out] = 0
    products[left_out, left_out] = (traces[left_out] - products[left_out] @ parameters) / parameters[left_out]
    return products


def differenced_products(form: Form, parameters: NDArray, traces: NDArray, precise: bool) -> NDArray:
    """tr(P Vi P Vj) as differences of the traces, whose derivatives they are."""
    structure, own = form.structure, form.structure.is_variance
    # levels / trace is the variance of a level's mean, the scale on which the traces change
    levels = np.array([each.recorded().sum() for each in structure.members])
    scales = np.maximum(parameters[own], np.minimum(structure.units**2, levels / traces[own]))
    steps = _DIFFERENCE_STEP * np.sqrt(scales[structure.first] * scales[structure.second])
    count, products = len(traces) - structure.has_one_residual, np.zeros((len(traces),) * 2)
    for k, move in enumerate(np.diag(steps)[:count]):
        before = form.factor(parameters - move).traces() if precise else traces
        products[k, :count] = (before - form.factor(parameters + move).traces())[:count] / steps[k]
    # A trace's rounding error is larger the smaller its variance, so of each pair take the better.
    spent = np.argsort(np.argsort(traces * parameters))
    products = np.where(spent[:, None] <= spent, products, products.T) / (1 + precise)
    return complete_products(products, count, parameters, traces) if count < len(traces) else products
