"""The dense form: V itself is factored. Best where there are about as many related levels as records."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky, column_products
from warploci.device.select import Device, download
from warploci.mixed.forms.base import complete_products
from warploci.mixed.structure import Component, Structure

# A stored relationship matrix has float32 rounding, which V must outweigh to stay positive definite.
LEAST_RESIDUAL = 1e-6
# The degrees of freedom that a component must take, for its traces to be found by subtraction.
_LEAST_SPENT = 0.01
_FLOATS_AT_ONCE = 1 << 26


def _span(member: Component) -> slice:
    reached = member.reached()
    return slice(int(reached[0]), int(reached[-1]) + 1)


def picks(z: sparse.csr_array) -> bool:
    return bool((np.diff(z.indptr) == 1).all() and (z.data == 1).all())


def _related_rows(member: Component, levels: NDArray, device: Device) -> Any:
    """Z K, in the member's `_span` of records and the columns `levels`."""
    z, related = member.coefficients[_span(member)], member.relationship
    if related is None:
        return device.upload(z[:, levels].toarray())
    assert related.block is not None
    if picks(z):
        return device.upload(related.block(z.indices, levels))
    recorded = np.flatnonzero(member.recorded())
    return device.upload(z[:, recorded] @ download(related.block(recorded, levels)))


class _Block(NamedTuple):
    """Za K Zb', which is zero but in these rows and columns. A residual's lists its entries."""

    rows: Any
    columns: Any
    values: Any


def _block(a: Component, b: Component, is_residual: bool, device: Device) -> _Block:
    if is_residual:
        entries = (a.coefficients @ b.coefficients.T).tocoo()
        return _Block(*map(device.upload, (entries.row, entries.col, entries.data)))
    z = b.coefficients[_span(b)]
    if picks(z):
        return _Block(_span(a), _span(b), _related_rows(a, z.indices, device))
    recorded = np.flatnonzero(b.recorded())
    values = z[:, recorded] @ download(_related_rows(a, recorded, device)).T
    return _Block(_span(a), _span(b), device.upload(values.T))


class RecordSpace:
    """Holds a dense block of records by records for each parameter of the random terms."""

    probes = 0

    def __init__(self, fixed: sparse.csc_array, structure: Structure, device: Device) -> None:
        self.structure, self.device, members = structure, device, structure.members
        self.degrees_of_freedom = fixed.shape[0] - fixed.shape[1]
        self.floors = np.repeat([0, LEAST_RESIDUAL], [len(structure.terms), len(structure.residuals)])
        self.fixed = device.upload(fixed.toarray())
        self.blocks = [
            _block(members[a], members[b], a >= len(structure.random), device)
            for a, b in zip(structure.first, structure.second, strict=True)
        ]
        self.has_lone_component = len(structure) == 2 and structure.is_plain

    def covariance(self, parameters: NDArray) -> Any:
        matrix = self.device.xp.zeros((len(self.fixed),) * 2)
        for (rows, columns, values), size, own in zip(
            self.blocks, parameters.tolist(), self.structure.is_variance, strict=True
        ):
            if size:
                matrix[rows, columns] += size * values
            if size and not own:
                matrix[columns, rows] += size * values.T
        return matrix

    def factor(self, parameters: NDArray) -> "_Factored":
        return _Factored(self, parameters)


class ByRecords:
    """What follows from a `covariance` that solves with V on the form's device."""

    def __init__(self, form: Any, parameters: NDArray, covariance: Any) -> None:
        self._form, self._parameters, self._device, self._covariance = (
            form,
            parameters,
            form.device,
            covariance,
        )
        weighted = self._covariance.solve(form.fixed)
        self._normal = Cholesky(form.fixed.T @ weighted, form.device)
        self._absorbed = self._normal.half_solve(weighted.T)  # P = inverse(V) - absorbed' absorbed
        self.log_determinant = self._covariance.log_determinant + self._normal.log_determinant

    def project(self, vectors: NDArray) -> NDArray:
        right = self._device.upload(vectors)
        return download(self._covariance.solve(right) - self._absorbed.T @ (self._absorbed @ right))

    def solve(self, responses: NDArray) -> tuple[NDArray, list[NDArray]]:
        fixed = self._normal.half_solve(self._absorbed @ self._device.upload(responses), transposed=True)
        return download(fixed), self._form.structure.effects(self._parameters, self.project(responses))

    def fixed_weights(self, functions: NDArray) -> NDArray:
        return download(self._absorbed.T @ self._normal.half_solve(self._device.upload(functions)))

    def fixed_variances(self) -> NDArray[np.float64]:
        return download(self._normal.inverse_diagonal())


class _Factored(ByRecords):
    def __init__(self, form: RecordSpace, parameters: NDArray) -> None:
        super().__init__(form, parameters, Cholesky(form.covariance(parameters), form.device))

    @cached_property
    def _projection(self) -> Any:
        projection = self._covariance.inverse()
        projection -= self._absorbed.T @ self._absorbed
        return projection

    @cached_property
    def _projection_diagonal(self) -> Any:
        absorbed = column_products(self._absorbed, self._absorbed, self._device)
        return self._covariance.inverse_diagonal() - absorbed

    def traces(self) -> NDArray[np.float64]:
        form = self._form
        if form.has_lone_component:  # tr(P V) is the degrees of freedom, so P need not be formed
            of_residual = float(self._projection_diagonal.sum())
            spent = form.degrees_of_freedom - self._parameters[-1] * of_residual
            if spent > _LEAST_SPENT:
                return np.array([spent / self._parameters[0], of_residual])
        traces = [
            float(self._projection[rows, columns].ravel() @ values.ravel())
            for rows, columns, values in form.blocks
        ]
        return np.array(traces) * (2 - form.structure.is_variance)

    def trace_products(self, precise: bool = False) -> NDArray[np.float64]:
        form, traces, units = self._form, self.traces(), np.eye(len(self._parameters))
        # Each parameter but a lone residual costs a matrix product, except the one that is left out.
        shares = (self._parameters * traces * form.structure.is_variance)[:-1]
        left_out = int(shares.argmax()) if shares.max(initial=0) > _LEAST_SPENT else len(shares)
        factors = {k: self._projection for k in range(len(traces)) if k != left_out}
        for k in factors.keys() - {len(shares)} if form.structure.has_one_residual else factors:
            factors[k] = self._projection @ form.covariance(units[k])
        products = np.zeros((len(traces), len(traces)))
        for j, right in factors.items():
            transposed = (right if right is self._projection else right.T).ravel()
            for i, left in factors.items():
                products[i, j] = float(left.ravel() @ transposed)
        return complete_products(products, left_out, self._parameters, traces)

    def error_variances(self) -> list[NDArray[np.float64]]:
        structure, found = self._form.structure, []
        for term, span in zip(structure.terms, structure.spans, strict=False):
            for n, row in enumerate(structure.block(self._parameters, span)):
                member, rest = term[n], np.arange(len(term[n].levels))
                errors = row[n] * member.diagonal()
                if self._form.has_lone_component and picks(member.coefficients):
                    errors[member.coefficients.indices], rest = (
                        self._lone_error_variances(),
                        rest[~member.recorded()],
                    )
                step = max(1, _FLOATS_AT_ONCE // structure.records)
                for start in range(0, len(rest) if row.any() else 0, step):
                    errors[rest[start : start + step]] -= self._explained(
                        term, row, rest[start : start + step]
                    )
                found.append(errors)
        return found

    def _explained(self, term: tuple[Component, ...], covariances: NDArray, levels: NDArray) -> NDArray:
        """The diagonal of C' P C, where C is the records' covariance with some of a member's effects."""
        device, cross = self._device, self._device.xp.zeros((len(self._form.fixed), len(levels)))
        for member, size in zip(term, covariances.tolist(), strict=True):
            cross[_span(member)] += size * _related_rows(member, levels, device)
        whole, absorbed = self._covariance.half_solve(cross), self._absorbed @ cross
        return download(column_products(whole, whole, device) - column_products(absorbed, absorbed, device))

    def _lone_error_variances(self) -> NDArray:
        """For each record's level. With one component, Z G Z' is V less the residual, so V cancels P."""
        residual, spread = float(self._parameters[-1]), self._normal.half_solve(self._form.fixed.T)
        from_fixed = column_products(spread, spread - 2 * residual * self._absorbed, self._device)
        return download(residual - residual**2 * self._projection_diagonal + from_fixed)
