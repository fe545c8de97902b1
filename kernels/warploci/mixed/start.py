"""A start for one component that is within a fraction of a standard error, from matrix products alone.

Lanczos steps on random vectors estimate the spectrum of the component's matrix, and on the trait its share
in each part of it (stochastic Lanczos quadrature). Together they give the likelihood of every variance ratio.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.mixed.fixed import FixedBasis
from warploci.mixed.model import Component, record_weights

_PROBES, _STEPS = 15, 16
_SHARES = np.linspace(0.002, 0.998, 997)


def _quadrature(basis: FixedBasis, component: Component, vectors: NDArray) -> tuple[NDArray, NDArray]:
    """Nodes and weights, shape (vectors, steps), of each vector's spectrum, fixed effects aside."""
    tridiagonal = np.zeros((vectors.shape[1], _STEPS + 1, _STEPS))
    current, behind = vectors / np.linalg.norm(vectors, axis=0), np.zeros_like(vectors)
    for step in range(_STEPS):
        ahead = basis.regress(component.times(current))[1] - behind
        tridiagonal[:, step, step] = along = (ahead * current).sum(axis=0)
        ahead -= along * current
        tridiagonal[:, step + 1, step] = length = np.linalg.norm(ahead, axis=0)
        current, behind = ahead / np.where(length > 0, length, 1), length * current
    nodes, rotations = np.linalg.eigh(tridiagonal[:, :-1], UPLO="L")
    return np.maximum(nodes, 0), rotations[:, 0] ** 2


def lone_start(basis: FixedBasis, component: Component, residuals: NDArray) -> NDArray[np.float64]:
    """The component's and the residual's relative variances, given the trait's least-squares residuals."""
    probes = basis.regress(np.random.default_rng(0).choice([-1.0, 1.0], (len(residuals), _PROBES)))[1]
    nodes, weights = _quadrature(basis, component, np.column_stack([residuals, probes]))
    ratios = _SHARES / (1 - _SHARES) / record_weights([component])[0]
    variances = 1 + ratios[:, None, None] * nodes
    log_determinant = (weights[1:] * np.log(variances[:, 1:])).sum(axis=(1, 2)) / _PROBES
    criterion = log_determinant + np.log((weights[0] / variances[:, 0]).sum(axis=1))
    return np.array([ratios[criterion.argmin()], 1.0])
