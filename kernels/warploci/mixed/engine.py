"""The one engine: checks a design's matrices, and picks the form that suits their shape."""

import logging
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.select import Device
from warploci.errors import some
from warploci.mixed.costs import of_fitting
from warploci.mixed.errors import ModelError
from warploci.mixed.fixed import FixedBasis
from warploci.mixed.forms.base import Form
from warploci.mixed.forms.elimination import Elimination
from warploci.mixed.forms.equations import Equations
from warploci.mixed.forms.layout import Layout, is_dense
from warploci.mixed.forms.record_space import RecordSpace
from warploci.mixed.forms.spectral import Spectral, shared_levels
from warploci.mixed.reml import Optimum, maximise
from warploci.mixed.settings import MOST_DENSE_RECORDS
from warploci.mixed.start import lone_start
from warploci.mixed.structure import Structure, all_dots

logger = logging.getLogger(__name__)

# Relative size below which two matrices are the same, allowing for a relationship stored in float32.
_CONFOUNDED = 1e-6
# Rotating a related level makes it cost the equations as much as this many records cost the dense form.
_RELATED_LEVEL_COST = 1.7
_WORTH_A_START, _WORTH_A_SPECTRUM = 1000, 4  # records; fits
# Beyond these, `auto` iterates.
_MOST_DENSE_EQUATIONS, _MOST_PEDIGREE_EFFECTS = 8000, 300_000


def _unobserved(basis: FixedBasis, structure: Structure) -> NDArray[np.bool_]:
    """The matrices Vi must stay linearly independent once the fixed effects are projected out.

    Their products with a few random vectors are independent just when they are. Returns the covariances of
    two traits that no records tell anything about.
    """
    count = 3 + max(int(np.sqrt(2 * len(structure))), *map(len, structure.every))
    probes = np.random.default_rng(0).standard_normal((structure.records, 2 * count + 1))
    probes[:, 1:] = basis.regress(probes[:, 1:])[1]
    products = structure.products(
        probes[:, : count + 1], probes[:, np.r_[0, count + 1 : 2 * count + 1]], all_dots
    )
    sketches, wholes = products[:, 1:, 1:].reshape(len(structure), -1), np.abs(products[:, 0, 0])
    lengths = np.linalg.norm(sketches, axis=1)
    traits = np.array([each.trait for each in structure.members])
    empty = lengths <= _CONFOUNDED**2 * wholes
    if (absorbed := empty & (traits[structure.first] == traits[structure.second])).any():
        name = structure.names[absorbed][0]
        if not wholes[absorbed][0]:
            raise ModelError(f"these records say nothing about the component {name!r}", "Drop it.")
        problem = f"the fixed effects absorb the component {name!r}"
        raise ModelError(problem, "Drop it, or the fixed term that has the same levels.")
    _, sizes, combinations = np.linalg.svd((sketches[~empty] / lengths[~empty, None]).T, full_matrices=False)
    tied = np.abs(combinations[sizes < _CONFOUNDED]).max(axis=0, initial=0) > np.sqrt(_CONFOUNDED)
    if tied.any():
        names = some(dict.fromkeys(structure.names[~empty][tied]), 20)
        remedy = "Drop one of them. A term with one record for each level is the residual."
        raise ModelError(f"these records cannot tell the components {names} apart", remedy)
    return empty


class Model:
    """The matrices of a design, ready for any trait that is measured on its records.

    `solver` is "exact", "iterative" or "auto". Parameters that are `unobserved` have no estimate.
    """

    def __init__(
        self, fixed: sparse.csc_array, structure: Structure, solver: str = "auto", seed: int = 1
    ) -> None:
        self.basis, self.structure, self._solver, self._seed = FixedBasis(fixed), structure, solver, seed
        self.records, rank = self.basis.matrix.shape
        if self.records - rank < len(structure):
            problem = (
                f"{self.records} records are too few for {rank} fixed effects and {len(structure)} variances"
            )
            raise ModelError(problem, "Use more records or fewer terms.")
        self._is_genomic = any(map(is_dense, structure.terms))
        self._is_streamed = any(
            each.relationship and not each.relationship.block for each in structure.random
        )

    @cached_property
    def unobserved(self) -> NDArray[np.bool_]:
        """Raises `ModelError` unless the records identify the rest."""
        return _unobserved(self.basis, self.structure)

    @cached_property
    def _exact(self) -> tuple[tuple[Layout, Elimination] | None, float]:
        """The equations, or None if the record space is cheaper; and the size of the dense matrices."""
        structure = self.structure
        animals = sum(
            len(each.levels) for each in structure.random if each.relationship and each.relationship.inverse
        )
        if (
            self._is_streamed
            or self._solver == "iterative"
            or (self._solver == "auto" and animals > _MOST_PEDIGREE_EFFECTS)
        ):
            return None, np.inf
        related = sum(
            len(term) * np.any([each.recorded() for each in term], axis=0).sum()
            for term in structure.terms
            if is_dense(term)
        )
        if _RELATED_LEVEL_COST * related < self.records:
            layout = Layout(self.basis.matrix, structure)
            plan = layout.complete_plan()
            size = plan.tail + (_RELATED_LEVEL_COST - 1) * related
            if size < self.records or not related:
                return (layout, plan), size
        return None, float(self.records)

    @property
    def cpu_seconds(self) -> float:
        """Roughly how long one core takes over one trait's dense algebra."""
        return of_fitting(self._exact[1], 0, 1).cpu_seconds if np.isfinite(self._exact[1]) else 0

    def form(self, device: Device, fits: int = 1) -> Form:
        """The model's matrices on `device`, for so many fits."""
        (equations, size), structure = self._exact, self.structure
        traits = 1 + structure.members[-1].trait
        levels = (
            shared_levels(structure)
            if np.isfinite(size) and (traits > 1 or fits >= _WORTH_A_SPECTRUM)
            else None
        )
        if levels is not None and 8 * 6 * len(levels) ** 2 < device.free_bytes():
            logger.debug("Diagonalising the relationships of %d samples", len(levels))
            return Spectral(self.basis.matrix, structure, levels, device)
        blocks = (structure.first < len(structure.random)).sum() / traits**2
        needed = 8 * (7 if equations else 4 + 2 * blocks) * size**2
        most = MOST_DENSE_RECORDS if self._is_genomic else _MOST_DENSE_EQUATIONS
        fits, is_forced = needed <= device.free_bytes(), self._solver == "exact"
        if is_forced and not fits:
            problem = f"the fit needs {needed / 1e9:.1f} GB, and has {device.free_bytes() / 1e9:.1f} GB free"
            raise ModelError(problem, "Use a machine with more memory, or `solver: auto`.")
        if not fits or (size > most and not is_forced and structure.terms):
            from warploci.mixed.forms.iterative import EquationIteration, RecordIteration

            logger.info("The model of %d records is solved by iteration", self.records)
            if self._is_genomic or not structure.terms:
                return RecordIteration(self.basis, structure, self._seed)
            return EquationIteration(self.basis, structure, self._seed, Device(device.threads))
        if equations is None:
            logger.debug("Factoring the covariance of %d records", self.records)
            return RecordSpace(self.basis.matrix, structure, device)
        logger.debug("Solving %d sparse and %d dense equations", equations[1].head, equations[1].tail)
        return Equations(*equations, device)

    def maximise(self, form: Form, residuals: NDArray, start: NDArray | None = None) -> Optimum:
        """REML for one trait's least-squares residuals, of variance near 1."""
        # A GPU factors faster than the host could find this start.
        slow = form.probes or (isinstance(form, RecordSpace) and not form.device.is_gpu)
        if start is None and slow and self.records >= _WORTH_A_START and len(self.structure) == 2:
            start = lone_start(self.basis, self.structure, residuals) if self.structure.terms else None
        return maximise(form, residuals, start)
