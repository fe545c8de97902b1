"""The sparse form: Henderson's mixed-model equations, with one unknown for each effect.

Their matrix is W'W plus residual / variance on each random effect's diagonal, where W joins X and every Z.
A relationship matrix need not have an inverse: its effects stay in the dense tail, and are there rewritten
as a square root of the matrix times independent effects.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky, mirror_upper
from warploci.device.select import Device, download
from warploci.mixed import absorption
from warploci.mixed.elimination import Elimination, plan_elimination
from warploci.mixed.model import Component, Effects, complete_products, not_semidefinite, record_weights

# Traces are differences that lose as many digits as a variance is small: this leaves seven.
_LEAST_VARIANCE = 1e-9
# Effects as many as the records may leave the residual no degrees of freedom, and its trace loses twice that.
_LEAST_SATURATED_RESIDUAL = 1e-6
# Relative to the mean eigenvalue: what float32 rounding makes of a zero, and what rounding cannot explain.
_ZERO_EIGENVALUE, _NEGATIVE_EIGENVALUE = 1e-9, -1e-3
_DIFFERENCE_STEP = 1e-5


class Layout:
    """W'W arranged for elimination. Its `plan` tells the cost before any dense matrix is made."""

    def __init__(self, fixed: sparse.csc_array, components: Sequence[Component]) -> None:
        self.components = components
        blocks = [
            each.coefficients if each.relationship is None else each.coefficients[:, each.recorded()]
            for each in components
        ]
        joined = sparse.hstack([fixed, *blocks], format="csr")
        edges = np.cumsum([0, fixed.shape[1], *(block.shape[1] for block in blocks)])
        related = np.repeat([False, *(each.relationship is not None for each in components)], np.diff(edges))
        products = (joined.T @ joined).tocsr()
        self.plan = plan_elimination(products.astype(bool), related)
        place = np.argsort(self.plan.order)
        self.fixed_places, *self.places = (place[start:end] for start, end in pairwise(edges))
        self.coefficients = joined[:, self.plan.order]
        self.products = products[self.plan.order][:, self.plan.order]


def _square_root(component: Component, device: Device) -> Any:
    """R, shape (levels, recorded levels), such that R R' is K in the rows of the recorded levels."""
    assert component.relationship is not None
    xp, recorded = device.xp, component.recorded()
    cross = device.upload(component.relationship[:, recorded])
    values, vectors = xp.linalg.eigh(cross[device.upload(recorded)])
    if float(values[0]) < _NEGATIVE_EIGENVALUE * float(values.mean()):
        raise not_semidefinite([component])
    return cross @ (vectors / xp.sqrt(xp.where(values > _ZERO_EIGENVALUE * values.mean(), values, np.inf)))


def _kernels(plan: Elimination) -> Any:
    if absorption.suits(plan):
        return absorption
    from warploci.mixed import sparse_kernels  # late, as it loads Numba

    return sparse_kernels


class Equations:
    """The head is eliminated on the CPU, and the tail is solved on `device`."""

    def __init__(self, layout: Layout, device: Device) -> None:
        self.layout, self.components, self.device = layout, layout.components, device
        plan, products = layout.plan, layout.products
        self.degrees_of_freedom = layout.coefficients.shape[0] - len(layout.fixed_places)
        self.kernels = _kernels(plan)
        self.pivots = products.diagonal()[: plan.head]
        self.tail = products[plan.head :, plan.head :].toarray()
        above = sparse.triu(products[: plan.head], 1, format="coo")
        size, columns = len(plan.order), np.repeat(np.arange(plan.head), np.diff(plan.starts))
        self.lower = np.zeros(len(plan.rows))
        wanted = above.row.astype(np.int64) * size + above.col
        self.lower[np.searchsorted(columns * size + plan.rows, wanted)] = above.data
        self.roots, self._rotations = {}, []
        for k, component in enumerate(self.components):
            if component.relationship is not None:
                self.roots[k] = _square_root(component, device)
                self._rotations.append((self.span(k), self.roots[k][device.upload(component.recorded())]))
        per_level = [layout.coefficients.shape[0] / len(places) for places in layout.places]
        self.least_variances = _LEAST_VARIANCE / record_weights(self.components) / np.append(per_level, 1)
        if len(plan.order) >= layout.coefficients.shape[0]:
            self.least_variances[-1] = _LEAST_SATURATED_RESIDUAL

    def span(self, k: int) -> slice:
        """Where a component with a relationship is in the tail."""
        start = int(self.layout.places[k][0]) - self.layout.plan.head
        return slice(start, start + len(self.layout.places[k]))

    def rotated(self, rows: Any, back: bool = False) -> Any:
        """Rows of the tail in terms of independent effects or, `back`, of the levels."""
        rows = rows.copy() if self._rotations else rows
        for span, root in self._rotations:
            rows[span] = (root if back else root.T) @ rows[span]
        return rows

    def factor(self, variances: NDArray) -> "_Factored":
        return _Factored(self, variances)


class _Factored:
    def __init__(self, form: Equations, variances: NDArray) -> None:
        self._form, self._variances, self._device = form, variances, form.device
        layout, plan = form.layout, form.layout.plan
        self._head, self._ratios = plan.head, variances[:-1] / variances[-1]
        shrinkage = np.zeros(len(plan.order))
        for places, ratio in zip(layout.places, self._ratios, strict=True):
            shrinkage[places] = 1 / ratio
        self._pivots, tail = form.pivots + shrinkage[: plan.head], form.tail.copy()
        self._factor = plan.starts, plan.rows, form.lower.copy()
        if plan.head:
            form.kernels.eliminate(*self._factor, self._pivots, tail)
            mirror_upper(tail)
        if not (self._pivots > 0).all():
            raise np.linalg.LinAlgError("the equations are not positive definite")
        dense = form.device.upload(form.rotated(form.rotated(form.device.upload(tail)).T).T)
        dense.ravel()[:: plan.tail + 1] += form.device.upload(shrinkage[plan.head :])
        self._tail = Cholesky(dense, form.device)
        self.log_determinant = float(
            self._tail.log_determinant
            + np.log(self._pivots).sum()
            + np.log(self._ratios) @ [len(places) for places in layout.places]
            + np.log(variances[-1]) * form.degrees_of_freedom
        )

    def _solve(self, right: NDArray) -> tuple[NDArray, Any]:
        """The effects, and the tail's part of them as independent effects."""
        solution, form, head = np.ascontiguousarray(right), self._form, self._head
        if head:
            form.kernels.substitute(*self._factor, solution, False)
            solution[:head] /= self._pivots[:, None]
        independent = self._tail.solve(form.rotated(self._device.upload(solution[head:])))
        solution[head:] = download(form.rotated(independent, back=True))
        if head:
            form.kernels.substitute(*self._factor, solution, True)
        return solution, independent

    def project(self, vectors: NDArray) -> NDArray:
        coefficients = self._form.layout.coefficients
        return (vectors - coefficients @ self._solve(coefficients.T @ vectors)[0]) / self._variances[-1]

    @cached_property
    def _tail_inverse(self) -> Any:
        return self._tail.inverse()

    @cached_property
    def _inverse_diagonal(self) -> NDArray:
        """For a component with a relationship, that of its independent effects."""
        form, diagonal = self._form, np.zeros(self._head)
        if self._head:
            tail = form.rotated(form.rotated(self._tail_inverse, back=True).T, back=True).T
            on_host = np.ascontiguousarray(download(tail))
            diagonal = form.kernels.inverse_diagonal(*self._factor, self._pivots, on_host)
        return np.append(diagonal, download(self._tail_inverse.diagonal()))

    def traces(self) -> NDArray[np.float64]:
        spent = [
            (1 - self._inverse_diagonal[places] / ratio).sum()
            for places, ratio in zip(self._form.layout.places, self._ratios, strict=True)
        ]
        return np.append(spent, self._form.degrees_of_freedom - sum(spent)) / self._variances

    def trace_products(self) -> NDArray[np.float64]:
        """As differences of the traces, whose derivatives they are: exact ones need the whole inverse."""
        traces, variances = self.traces(), self._variances
        products = np.zeros((len(traces), len(traces)))
        for k, places in enumerate(self._form.layout.places):
            moved = variances.copy()
            # levels / trace is the variance of a level's mean, the scale on which the traces change
            moved[k] += (step := _DIFFERENCE_STEP * max(variances[k], min(1, len(places) / traces[k])))
            products[k, :-1] = (traces - _Factored(self._form, moved).traces())[:-1] / step
        # A trace's rounding error is larger the smaller its variance, so of each pair take the better.
        spent = np.argsort(np.argsort(traces * variances))
        products = np.where(spent[:, None] <= spent, products, products.T)
        return complete_products(products, len(traces) - 1, variances, traces)

    def effects(self, response: NDArray) -> Effects:
        form, layout, residual = self._form, self._form.layout, self._variances[-1]
        solution, independent = self._solve(layout.coefficients.T @ response[:, None])
        random, error_variances = [], []
        for k, (component, places) in enumerate(zip(form.components, layout.places, strict=True)):
            if component.relationship is None:
                random.append(solution[places, 0])
                error_variances.append(residual * self._inverse_diagonal[places])
                continue
            root, span = form.roots[k], form.span(k)
            unexplained = component.relationship.diagonal() - download((root * root).sum(axis=1))
            uncertain = download(((root @ self._tail_inverse[span, span]) * root).sum(axis=1))
            random.append(download(root @ independent[span, 0]))
            error_variances.append(self._variances[k] * unexplained + residual * uncertain)
        fixed = solution[layout.fixed_places, 0]
        return Effects(fixed, residual * self._fixed_inverse(), random, error_variances)

    def _fixed_inverse(self) -> NDArray:
        """The fixed effects' block of the inverse, a few columns at a time."""
        places, size = self._form.layout.fixed_places, len(self._form.layout.plan.order)
        block = np.empty((len(places), len(places)))
        for columns in np.array_split(np.arange(len(places)), 1 + len(places) // 32):
            units = np.zeros((size, len(columns)))
            units[places[columns], np.arange(len(columns))] = 1
            block[columns] = self._solve(units)[0][places].T
        return block
