"""The one engine: checks a design's matrices, picks the form that suits their shape, and fits traits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.select import Device
from warploci.errors import some
from warploci.mixed.equations import Equations, Layout
from warploci.mixed.errors import ModelError
from warploci.mixed.fixed import FixedBasis
from warploci.mixed.model import RESIDUAL, Component, Form, record_weights
from warploci.mixed.record_space import RecordSpace
from warploci.mixed.reml import maximise
from warploci.mixed.start import lone_start

logger = logging.getLogger(__name__)

# Relative size below which two matrices are the same, allowing for a relationship stored in float32.
_CONFOUNDED = 1e-6
# Rotating a related level makes it cost the equations as much as this many records cost the dense form.
_RELATED_LEVEL_COST = 1.7
_WORTH_A_START = 1000  # records
_FLOPS, _FACTORINGS = 4e10, 8


@dataclass(frozen=True)
class Fit:
    """One trait's results, in its own units. Aliased fixed effects and zero variances' errors are NaN."""

    variances: NDArray[np.float64]  # the residual's last
    variance_errors: NDArray[np.float64]
    proportions: NDArray[np.float64]
    proportion_errors: NDArray[np.float64]
    fixed: NDArray[np.float64]
    fixed_errors: NDArray[np.float64]
    random: list[NDArray[np.float64]]
    random_errors: list[NDArray[np.float64]]
    criterion: float
    steps: int


def _check_identifiable(basis: FixedBasis, components: Sequence[Component]) -> None:
    """The components' matrices must stay linearly independent once the fixed effects are projected out.

    Their images of a few random vectors are independent just when they are, and cost no more than a product.
    """
    probes = np.random.default_rng(0).standard_normal((basis.matrix.shape[0], 4))
    contrasts, images = basis.regress(probes)[1], []
    for component in components:
        images.append(basis.regress(component.times(contrasts))[1].ravel())
        if np.linalg.norm(images[-1]) <= _CONFOUNDED**2 * np.linalg.norm(component.times(probes)):
            problem = f"the fixed effects absorb the component {component.name!r}"
            raise ModelError(problem, "Drop it, or the fixed term that has the same levels.")
    unit = np.column_stack([image / np.linalg.norm(image) for image in (*images, contrasts.ravel())])
    _, sizes, combinations = np.linalg.svd(unit, full_matrices=False)
    tied = np.abs(combinations[sizes < _CONFOUNDED]).max(axis=0, initial=0) > np.sqrt(_CONFOUNDED)
    if tied.any():
        names = np.array([*(each.name for each in components), RESIDUAL])[tied]
        remedy = "Drop one of them. A term with one record for each level is the residual."
        raise ModelError(f"these records cannot tell the components {some(names, 20)} apart", remedy)


class Model:
    """The matrices of a design, ready for any trait that is measured on its records.

    `layout` is None where the dense record-space form is the cheaper one.
    """

    def __init__(self, fixed: sparse.csc_array, components: Sequence[Component]) -> None:
        self.basis, self.components = FixedBasis(fixed), components
        self.records, rank = self.basis.matrix.shape
        if self.records - rank <= len(components):
            problem = (
                f"{self.records} records are too few for {rank} fixed effects"
                f" and {len(components) + 1} variances"
            )
            raise ModelError(problem, "Use more records or fewer terms.")
        _check_identifiable(self.basis, components)
        related = sum(len(each.recorded()) for each in components if each.relationship is not None)
        self.layout: Layout | None = None
        self._dense_size = float(self.records)
        if _RELATED_LEVEL_COST * related < self.records:
            layout = Layout(self.basis.matrix, components)
            size = layout.plan.tail + (_RELATED_LEVEL_COST - 1) * related
            if size < self.records or not related:
                self.layout, self._dense_size = layout, size

    @property
    def cpu_seconds(self) -> float:
        """Roughly how long one core takes over one trait's dense algebra."""
        return _FACTORINGS * self._dense_size**3 / _FLOPS

    def form(self, device: Device) -> Form:
        """The model's matrices on `device`."""
        matrices = 7 if self.layout else 4 + 2 * len(self.components)
        needed, free = 8 * matrices * self._dense_size**2, device.free_bytes()
        if needed > free:
            problem = (
                f"the fit needs {needed / 1e9:.1f} GB, and the {device.name} has {free / 1e9:.1f} GB free"
            )
            raise ModelError(problem, "Use a machine with more memory, or fewer records with `subset`.")
        if self.layout is None:
            logger.debug("Factoring the covariance of %d records", self.records)
            return RecordSpace(self.basis.matrix, self.components, device)
        logger.debug("Solving %d sparse and %d dense equations", self.layout.plan.head, self.layout.plan.tail)
        return Equations(self.layout, device)

    def fit(self, form: Form, response: NDArray, start: NDArray | None = None) -> Fit:
        """Fit one trait by REML. `start` gives the variances' relative sizes."""
        ordinary, residuals = self.basis.regress(response)
        unit = np.linalg.norm(residuals) / np.sqrt(form.degrees_of_freedom)
        if unit <= 1e-13 * np.abs(response).max():
            problem = "the trait does not vary once the fixed effects are fitted"
            raise ModelError(problem, "Check that it is not constant or a copy of a covariate.")
        # A GPU factors faster than the host could find this start.
        slow = isinstance(form, RecordSpace) and not form.device.is_gpu and self.records >= _WORTH_A_START
        if start is None and slow and len(self.components) == 1:
            start = lone_start(self.basis, self.components[0], residuals)
        optimum = maximise(form, residuals / unit, start)
        effects, spread = optimum.factored.effects(residuals / unit), unit * np.sqrt(optimum.scale)

        weights = record_weights(self.components)
        total = weights @ optimum.variances
        proportions, positive = weights * optimum.variances / total, optimum.variances > 0
        slopes = (np.eye(len(weights)) - proportions[:, None]) * weights / total  # the delta method
        proportion_variances = ((slopes @ np.nan_to_num(optimum.covariance)) * slopes).sum(axis=1)

        to_columns, aliased = self.basis.to_columns, self.basis.aliased
        fixed_variances = to_columns.multiply(to_columns @ effects.fixed_covariance).sum(axis=1)
        scales = positive[:-1].astype(float)
        return Fit(
            variances=unit**2 * optimum.variances,
            variance_errors=unit**2 * np.sqrt(optimum.covariance.diagonal()),
            proportions=proportions,
            proportion_errors=np.where(positive, np.sqrt(proportion_variances), np.nan),
            fixed=np.where(aliased, np.nan, to_columns @ (ordinary + unit * effects.fixed)),
            fixed_errors=np.where(aliased, np.nan, spread * np.sqrt(fixed_variances)),
            random=[unit * on * each + 0.0 for on, each in zip(scales, effects.random, strict=True)],
            random_errors=[
                spread * on * np.sqrt(np.maximum(each, 0))
                for on, each in zip(scales, effects.error_variances, strict=True)
            ],
            criterion=optimum.criterion + 2 * form.degrees_of_freedom * np.log(unit) + self.basis.log_scale,
            steps=optimum.steps,
        )
