"""The matrix-free forms: conjugate gradients, with traces from random probes.

The probes are the same at every step, so REML converges to one answer, whose error variance is larger than
the exact one's by a share of 1 / `probes`.
"""

import logging
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.errors import WarplociError
from warploci.mixed.errors import ModelError
from warploci.mixed.fixed import FixedBasis
from warploci.mixed.forms.equations import Equations, FactoredEquations
from warploci.mixed.forms.layout import Layout
from warploci.mixed.krylov import Product, conjugate_gradients
from warploci.mixed.structure import Structure

logger = logging.getLogger(__name__)

# The estimates are not resolved below this share, and the equations converge ever more slowly.
_LEAST_VARIANCE, _LEAST_RESIDUAL = 1e-6, 5e-3
_MOST_PROBES, _FEWEST_PROBES, _PROBED_RECORDS = 31, 6, 4_000_000
_SHIFTS = (0, 0.01, 0.1, 1, 10)


class _Iterative:
    def __init__(self, basis: FixedBasis, structure: Structure, seed: int) -> None:
        self.basis, self.structure = basis, structure
        self.degrees_of_freedom = structure.records - basis.matrix.shape[1]
        self.floors = np.repeat(
            [_LEAST_VARIANCE, _LEAST_RESIDUAL], [len(structure.terms), len(structure.residuals)]
        )
        self.probes = int(np.clip(_PROBED_RECORDS // structure.records, _FEWEST_PROBES, _MOST_PROBES))
        self._seed = seed
        self.latest: dict[str, NDArray] = {}  # solutions, from which the next of their kind start

    @cached_property
    def vectors(self) -> NDArray:
        signs = np.random.default_rng(self._seed).choice([-1.0, 1.0], (self.structure.records, self.probes))
        return self.basis.regress(signs)[1]

    @cached_property
    def images(self) -> list[NDArray]:
        return list(self.structure.images(self.vectors))


def _iterate(times: Product, right: NDArray, **options: Any) -> NDArray:
    try:
        return np.asarray(conjugate_gradients(times, right, Device(), **options))
    except WarplociError:
        remedy = "Check that the model's variances are plausible, or set `solver: exact`."
        raise ModelError("the iterative solution did not converge", remedy) from None


class _Solved:
    log_determinant = np.nan

    def __init__(self, form: _Iterative, parameters: NDArray) -> None:
        self._form, self._parameters = form, parameters

    def _project(self, vectors: NDArray, kind: str | None) -> NDArray:
        """Vectors of one `kind` change little from one set of parameters to the next."""
        raise NotImplementedError

    def project(self, vectors: NDArray) -> NDArray:
        return self._project(vectors, f"{vectors.shape[1]} columns")

    @cached_property
    def _probed(self) -> NDArray:
        return self._project(self._form.vectors, "probes")

    def traces(self) -> NDArray[np.float64]:
        traces = np.array([np.vdot(self._probed, each) for each in self._form.images])
        return traces * self._form.degrees_of_freedom / (traces @ self._parameters)

    def trace_products(self, precise: bool = False) -> NDArray[np.float64]:
        right = [self._project(each, None) for each in self._form.images]
        products = np.array(
            [[np.vdot(a, b) for b in right] for a in self._form.structure.images(self._probed)]
        )
        return (
            (products + products.T)
            / 2
            * self._form.degrees_of_freedom
            / (self._parameters @ products @ self._parameters)
        )

    def fixed_variances(self) -> NDArray[np.float64]:
        return np.full(self._form.basis.matrix.shape[1], np.nan)


class RecordIteration(_Iterative):
    """Solves with V, through products with each relationship matrix. Those may be streamed."""

    def factor(self, parameters: NDArray) -> "_SolvedRecords":
        return _SolvedRecords(self, parameters)


class _SolvedRecords(_Solved):
    def _project(self, vectors: NDArray, kind: str | None) -> NDArray:
        form = self._form

        def times(each: NDArray) -> NDArray:
            return form.basis.regress(form.structure.times(self._parameters, each), passes=1)[1]

        right = form.basis.regress(vectors)[1]
        # In balanced data some lie in the span of X, and what is left of them is the products' rounding.
        right *= np.linalg.norm(right, axis=0) > 1e-9 * np.linalg.norm(vectors, axis=0)
        solved = _iterate(times, right, start=form.latest.get(kind or ""))
        form.latest |= {kind: solved} if kind else {}
        return solved

    def solve(self, responses: NDArray) -> tuple[NDArray, list[NDArray]]:
        structure = self._form.structure
        effects = structure.effects(self._parameters, self.project(responses), residuals=True)
        fitted = sum(
            member.coefficients @ each for member, each in zip(structure.members, effects, strict=True)
        )
        return self._form.basis.regress(responses - fitted)[0], effects[: len(structure.random)]

    def fixed_weights(self, functions: NDArray) -> NDArray:
        ordinary = self._form.basis.matrix @ self._form.basis.solve(functions)
        return ordinary - self._project(self._form.structure.times(self._parameters, ordinary), None)

    def error_variances(self) -> list[NDArray[np.float64]]:
        return [np.full(len(each.levels), np.nan) for each in self._form.structure.random]


class EquationIteration(_Iterative):
    """Solves the mixed-model equations with the fixed effects absorbed.

    An incomplete factor is the preconditioner, and its inverse approximates the prediction error variances.
    In it, a record counts for less by its leverage in its smallest fixed class.
    """

    def __init__(self, basis: FixedBasis, structure: Structure, seed: int, device: Device) -> None:
        super().__init__(basis, structure, seed)
        layout, self.device = Layout(basis.matrix[:, :0], structure), device
        self.equations = Equations(layout, layout.incomplete_plan(), device)
        squares = sparse.hstack([basis.matrix.power(2), sparse.csc_array((structure.records, 1))])
        self.shrinkage = np.sqrt(np.maximum(1 - squares.tocsr().max(axis=1).toarray().ravel(), 0))

    def factor(self, parameters: NDArray) -> "_SolvedEquations":
        return _SolvedEquations(self, parameters)


class _SolvedEquations(_Solved):
    _form: EquationIteration

    def __init__(self, form: EquationIteration, parameters: NDArray) -> None:
        super().__init__(form, parameters)
        for shift in _SHIFTS:
            try:
                self._rough = FactoredEquations(form.equations, parameters, form.shrinkage, shift)
                break
            except np.linalg.LinAlgError:
                logger.debug("The incomplete factor broke down at a shift of %g", shift)
        else:
            raise np.linalg.LinAlgError("the equations are not positive definite")
        self._is_shifted, self._whitening, layout = shift > 0, self._rough.whitening, form.equations.layout
        self._coefficients, self._basis = self._whitening @ self._rough.coefficients, form.basis
        if not form.structure.has_one_residual:
            self._basis = FixedBasis(sparse.csc_array(self._whitening @ form.basis.matrix))
        self._links = sparse.csr_array(self._coefficients.T @ self._basis.matrix)
        members = [
            (layout.inverses[n], *each)
            for n, variances in enumerate(self._rough.variances)
            for each in zip(variances, layout.unknowns[n], strict=True)
        ]
        priors = _diagonal_blocks([inverse.entries / variance for inverse, variance, _ in members])
        self._matrix = self._coefficients.T.tocsr() @ self._coefficients + priors
        self._blocks = [
            (own[levels], block, 1 / variance)
            for inverse, variance, own in members
            for levels, block in inverse.blocks
        ]

    def _times(self, vectors: NDArray) -> NDArray:
        images = self._matrix @ vectors
        images -= self._links @ self._basis.solve(self._links.T @ vectors)
        for unknowns, block, scale in self._blocks:
            images[unknowns] += block @ vectors[unknowns] * scale
        return images

    def _solution(self, right: NDArray, kind: str | None) -> NDArray:
        """Each column on its own, so that they share out over the threads and stay in cache."""
        latest, device = self._form.latest.get(kind or ""), self._form.device

        def rough(residual: NDArray) -> NDArray:
            return self._rough.solution(residual.copy())[0]

        def solve(n: int) -> NDArray:
            start = None if latest is None else latest[:, [n]]
            return _iterate(self._times, right[:, [n]], precondition=rough, start=start, tolerance=1e-5)

        solved = np.hstack(list(map_batches(solve, range(right.shape[1]), device, label="Equations")))
        self._form.latest |= {kind: solved} if kind else {}
        return solved

    def _effects(self, whitened: NDArray, kind: str | None) -> tuple[NDArray, NDArray]:
        """The unknowns, and the whitened records less their effects."""
        solution = self._solution(self._coefficients.T @ self._basis.regress(whitened)[1], kind)
        return solution, whitened - self._coefficients @ solution

    def _project(self, vectors: NDArray, kind: str | None) -> NDArray:
        return self._whitening.T @ self._basis.regress(self._effects(self._whitening @ vectors, kind)[1])[1]

    def _to_own_basis(self) -> sparse.csc_array:
        """From the whitened basis, which is the plain one over the residual's deviation if there is one."""
        if self._form.structure.has_one_residual:
            return sparse.eye_array(self._basis.matrix.shape[1], format="csc") * self._parameters[-1] ** 0.5
        return self._basis.to_columns

    def solve(self, responses: NDArray) -> tuple[NDArray, list[NDArray]]:
        solution, rest = self._effects(self._whitening @ responses, f"{responses.shape[1]} columns")
        return self._to_own_basis() @ self._basis.regress(rest)[0], self._rough.effects(solution)

    def fixed_weights(self, functions: NDArray) -> NDArray:
        ordinary = self._basis.matrix @ self._basis.solve(self._to_own_basis().T @ functions)
        taken = self._coefficients @ self._solution(self._coefficients.T @ ordinary, None)
        return self._whitening.T @ (ordinary - self._basis.regress(taken)[1])

    def error_variances(self) -> list[NDArray[np.float64]]:
        return [each * np.nan if self._is_shifted else each for each in self._rough.error_variances()]


def _diagonal_blocks(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    return blocks[0] if len(blocks) == 1 else sparse.csr_array(sparse.block_diag(blocks, "csr"))
