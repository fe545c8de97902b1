"""The dense form: V itself is factored. Best where there are about as many related levels as records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky
from warploci.device.select import Device, download
from warploci.mixed.model import Component, Effects, complete_products

# A stored relationship matrix has float32 rounding, which V must outweigh to stay positive definite.
_LEAST_RESIDUAL = 1e-6


def _covariance(component: Component) -> NDArray:
    """Z K Z'."""
    z = component.coefficients
    return (z @ z.T).toarray() if component.relationship is None else z @ (z @ component.relationship).T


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

    def traces(self) -> NDArray[np.float64]:
        traces = [self._projection.ravel() @ matrix.ravel() for matrix in self._form.matrices]
        return np.array([float(trace) for trace in (*traces, self._projection.trace())])

    def trace_products(self) -> NDArray[np.float64]:
        traces, matrices = self.traces(), self._form.matrices
        # Each component but the residual costs a matrix product, except the one that is left out.
        shares = (self._variances * traces)[:-1]
        left_out = int(shares.argmax()) if shares.max(initial=0) > 1e-3 else len(matrices)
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
            z, related = component.coefficients, component.relationship
            cross = z.toarray() if related is None else z @ related
            prior = 1.0 if related is None else related.diagonal()
            random.append(variance * (projected @ cross))
            error_variances.append(variance * prior - variance**2 * self._quadratic_forms(cross))
        return Effects(download(fixed), download(self._normal.inverse()), random, error_variances)

    def _quadratic_forms(self, columns: NDArray) -> NDArray:
        """The diagonal of columns' P columns, for half the work of multiplying by P."""
        right = self._device.upload(columns)
        whitened, absorbed = self._covariance.half_solve(right), self._absorbed @ right
        return download((whitened * whitened).sum(axis=0) - (absorbed * absorbed).sum(axis=0))
