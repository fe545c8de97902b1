"""A start for one component that is within a fraction of a standard error, from matrix products alone.

Lanczos steps on random vectors estimate the spectrum of the component's matrix, and on the trait its share
in each part of it (stochastic Lanczos quadrature). Together they give the likelihood of every variance ratio.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.mixed.fixed import FixedBasis
from warploci.mixed.krylov import Lanczos
from warploci.mixed.structure import Structure

_PROBES, _STEPS = 15, 16
_SHARES = np.linspace(0.002, 0.998, 997)


def lone_start(basis: FixedBasis, structure: Structure, residuals: NDArray) -> NDArray[np.float64]:
    """The component's and the residual's relative variances, given the trait's least-squares residuals."""
    probes = basis.regress(np.random.default_rng(0).choice([-1.0, 1.0], (len(residuals), _PROBES)))[1]
    vectors = np.column_stack([residuals, probes])
    lanczos = Lanczos(
        lambda each: basis.regress(next(structure.images(each)))[1],
        vectors / np.linalg.norm(vectors, axis=0),
        Device(),
    )
    for _ in range(_STEPS):
        lanczos.step()
    nodes, weights = lanczos.rule()
    ratios = _SHARES / (1 - _SHARES) / structure.weights[0]
    variances = 1 + ratios[:, None, None] * nodes
    log_determinant = (weights[1:] * np.log(variances[:, 1:])).sum(axis=(1, 2)) / _PROBES
    criterion = log_determinant + np.log((weights[0] / variances[:, 0]).sum(axis=1))
    return np.array([ratios[criterion.argmin()], 1.0])
