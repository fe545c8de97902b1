"""The dense form: V itself is factored. Best where there are about as many related levels as records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky, column_products
from warploci.device.select import Device, download
from warploci.mixed.model import Component, Effects, complete_products

# A stored relationship matrix has float32 rounding, which V must outweigh to stay positive definite.
_LEAST_RESIDUAL = 1e-6
# The degrees of freedom that a component must take, for its traces to be found by subtraction.
_LEAST_SPENT = 0.01


def _covariance(component: Component) -> NDArray:
    """Z K Z'."""
    z, related, levels = component.coefficients, component.relationship, component.record_levels()
    if related is None:
        return (z @ z.T).toarray()
    return z @ (z @ related).T if levels is None else related[np.ix_(levels, levels)]


class RecordSpace:
    """Holds one records x records matrix for each component."""

    def __init__(self, fixed: sparse.csc_array, components: Sequence[Component], device: Device) -> None:
        self.components, self.device = components, device
        self.degrees_of_freedom = fixed.shape[0] - fixed.shape[1]
        self.least_variances = np.append(np.zeros(len(components)), _LEAST_RESIDUAL)
        self.fixed = device.upload(fixed.toarray())
        self.matrices = [device.upload(_covariance(component)) for component in components]

    def factor(self, variances: NDArray) -> "_Factored":
        return _Factored(self, variances)


class _Factored:
    def __init__(self, form: RecordSpace, variances: NDArray) -> None:
        self._form, self._variances, self._device = form, variances, form.device
        xp, size = form.device.xp, len(form.fixed)
        covariance = float(variances[0]) * form.matrices[0] if form.matrices else xp.zeros((size, size))
        for variance, matrix in zip(variances[1:-1], form.matrices[1:], strict=True):
            covariance += float(variance) * matrix
        covariance.ravel()[:: size + 1] += float(variances[-1])
        self._covariance = Cholesky(covariance, form.device)
        weighted = self._covariance.solve(form.fixed)
        self._normal = Cholesky(form.fixed.T @ weighted, form.device)
        self._absorbed = self._normal.half_solve(weighted.T)  # P = inverse(V) - absorbed' absorbed
        self.log_determinant = self._covariance.log_determinant + self._normal.log_determinant

    def project(self, vectors: NDArray) -> NDArray:
        right = self._device.upload(vectors)
        return download(self._covariance.solve(right) - self._absorbed.T @ (self._absorbed @ right))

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
        of_residual = float(self._projection_diagonal.sum())
        # tr(P V) is the degrees of freedom, which gives a lone component's trace without forming P.
        spent = self._form.degrees_of_freedom - self._variances[-1] * of_residual
        if len(self._form.matrices) == 1 and spent > _LEAST_SPENT:
            return np.array([spent / self._variances[0], of_residual])
        traces = [self._projection.ravel() @ matrix.ravel() for matrix in self._form.matrices]
        return np.array([float(trace) for trace in (*traces, of_residual)])

    def trace_products(self) -> NDArray[np.float64]:
        traces, matrices = self.traces(), self._form.matrices
        # Each component but the residual costs a matrix product, except the one that is left out.
        shares = (self._variances * traces)[:-1]
        left_out = int(shares.argmax()) if shares.max(initial=0) > _LEAST_SPENT else len(matrices)
        factors = {k: self._projection @ matrix for k, matrix in enumerate(matrices) if k != left_out}
        if left_out < len(matrices):
            factors[len(matrices)] = self._projection
        products = np.zeros((len(traces), len(traces)))
        for j, right in factors.items():
            transposed = (right if right is self._projection else right.T).ravel()
            for i, left in factors.items():
                products[i, j] = float(left.ravel() @ transposed)
        return complete_products(products, left_out, self._variances, traces)

    def effects(self, response: NDArray) -> Effects:
        fixed = self._normal.half_solve(self._absorbed @ self._device.upload(response), transposed=True)
        projected, random, error_variances = self.project(response), [], []
        for component, variance in zip(self._form.components, self._variances[:-1], strict=True):
            totals, related = component.coefficients.T @ projected, component.relationship
            random.append(variance * (totals if related is None else related @ totals))
            error_variances.append(self._error_variances(component, variance))
        return Effects(download(fixed), download(self._normal.inverse()), random, error_variances)

    def _error_variances(self, component: Component, variance: float) -> NDArray:
        """The diagonal of G - G Z' P Z G, where G is variance * K."""
        z, related, levels = component.coefficients, component.relationship, component.record_levels()
        errors = variance * (np.ones(z.shape[1]) if related is None else related.diagonal())
        rest = np.arange(z.shape[1])
        if len(self._form.components) == 1 and levels is not None:
            errors[levels], rest = self._lone_error_variances(), np.setdiff1d(rest, levels)
        cross = self._device.upload(z[:, rest].toarray() if related is None else z @ related[:, rest])
        for sign, part in ((-1, self._covariance.half_solve(cross)), (1, self._absorbed @ cross)):
            errors[rest] += sign * variance**2 * download(column_products(part, part, self._device))
        return errors

    def _lone_error_variances(self) -> NDArray:
        """For each record's level. With one component, Z G Z' is V less the residual, so V cancels P."""
        residual, spread = float(self._variances[-1]), self._normal.half_solve(self._form.fixed.T)
        from_fixed = column_products(spread, spread - 2 * residual * self._absorbed, self._device)
        return download(residual - residual**2 * self._projection_diagonal + from_fixed)
