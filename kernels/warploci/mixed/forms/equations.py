"""The sparse form: Henderson's mixed-model equations, with one unknown for each effect.

Their matrix is W' inverse(R) W plus the inverse of the effects' covariance. A term's members are turned to
the axes of its G, so that a G near singular costs no more digits than a variance near zero. A genomic matrix
need not have an inverse: its effects stay in the dense tail, and are there rewritten as a square root of the
matrix times independent effects.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky, mirror_upper
from warploci.device.select import Device, download
from warploci.mixed.forms import absorption
from warploci.mixed.forms.base import complete_products, differenced_products
from warploci.mixed.forms.elimination import Elimination
from warploci.mixed.forms.layout import Layout
from warploci.mixed.structure import pairs_of

# Traces are differences that lose as many digits as a variance is small: this leaves seven.
_LEAST_VARIANCE = 1e-9
# Effects as many as the records may leave a residual no degrees of freedom, and its trace loses twice that.
_LEAST_SATURATED_RESIDUAL = 1e-6
# Relative to the mean eigenvalue: what float32 rounding makes of a zero, and what rounding cannot explain.
_ZERO_EIGENVALUE, _NEGATIVE_EIGENVALUE = 1e-9, -1e-3


def _kernels(plan: Elimination) -> Any:
    if absorption.suits(plan):
        return absorption
    from warploci.mixed.forms import sparse_kernels  # late, as it loads Numba

    return sparse_kernels


class Equations:
    """The head is eliminated on the CPU, and the tail is solved on `device`."""

    probes = 0

    def __init__(self, layout: Layout, plan: Elimination, device: Device) -> None:
        self.layout, self.plan, self.device, self.structure = layout, plan, device, layout.structure
        structure, self.kernels = layout.structure, _kernels(plan)
        self.degrees_of_freedom = structure.records - layout.fixed_count
        self.roots = {n: self._root(n) for n in range(len(structure.terms)) if n not in layout.inverses}
        self._rotations = [
            (self.span(unknowns), root[device.upload(layout.levels[n])])
            for n, root in self.roots.items()
            for unknowns in layout.unknowns[n]
        ]
        is_saturated = layout.size >= structure.records or not structure.has_one_residual
        self.floors = np.array(
            [_LEAST_VARIANCE * each.size / structure.records for each in layout.unknowns]
            + [_LEAST_SATURATED_RESIDUAL if is_saturated else _LEAST_VARIANCE] * len(structure.residuals)
        )
        self._inverse_slots: dict[tuple[int, int, int], tuple[NDArray, NDArray]] = {}

    def _root(self, n: int) -> Any:
        """R, shape (levels, recorded levels), such that R R' is K in the rows of the recorded levels."""
        member, recorded, xp = self.structure.terms[n][0], self.layout.levels[n], self.device.xp
        assert member.relationship is not None and member.relationship.block is not None
        cross = self.device.upload(member.relationship.block(np.arange(len(member.levels)), recorded))
        values, vectors = xp.linalg.eigh(cross[self.device.upload(recorded)])
        if float(values[0]) < _NEGATIVE_EIGENVALUE * float(values.mean()):
            raise self.structure.not_semidefinite()
        return cross @ (
            vectors / xp.sqrt(xp.where(values > _ZERO_EIGENVALUE * values.mean(), values, np.inf))
        )

    def in_tail(self, unknowns: NDArray) -> NDArray:
        return self.plan.places[unknowns] - self.plan.head

    def span(self, unknowns: NDArray) -> slice:
        """Where a genomic member is in the tail."""
        return slice(start := int(self.in_tail(unknowns[0])), start + len(unknowns))

    def rotated(self, rows: Any, back: bool = False) -> Any:
        """Rows of the tail in terms of independent effects or, `back`, of the levels."""
        rows = rows.copy() if self._rotations else rows
        for span, root in self._rotations:
            rows[span] = (root if back else root.T) @ rows[span]
        return rows

    def slots(self, matrix: Any) -> tuple[NDArray, NDArray]:
        """The slots and values of a symmetric matrix's upper triangle."""
        entries = matrix.tocoo()
        upper = entries.row <= entries.col
        return self.plan.slots(entries.row[upper], entries.col[upper]), entries.data[upper]

    @cached_property
    def plain_products(self) -> tuple[NDArray, NDArray]:
        return self.slots(self.layout.products)

    def inverse_slots(self, n: int, a: int, b: int) -> tuple[NDArray, NDArray]:
        """The same for a term's inverse(K) between two members; if they differ, for all of it."""
        if (n, a, b) not in self._inverse_slots:
            entries, unknowns = self.layout.inverses[n].entries, self.layout.unknowns[n]
            entries = sparse.triu(entries, format="coo") if a == b else entries.tocoo()
            slots = self.plan.slots(unknowns[a, entries.row], unknowns[b, entries.col])
            self._inverse_slots[n, a, b] = slots, entries.data
        return self._inverse_slots[n, a, b]

    @cached_property
    def diagonal_slots(self) -> NDArray:
        return self.plan.slots(*[np.arange(self.layout.size)] * 2)

    def factor(self, parameters: NDArray) -> "FactoredEquations":
        return FactoredEquations(self, parameters)


class FactoredEquations:
    """A preconditioner may scale the whitened records by `shrinkage`, and raise the diagonal by `shift`."""

    def __init__(
        self, form: Equations, parameters: NDArray, shrinkage: NDArray | None = None, shift: float = 0.0
    ) -> None:
        self._form, self._parameters, self._device = form, parameters, form.device
        layout, plan, structure = form.layout, form.plan, form.structure
        self.axes, self.variances = [], []
        for span in structure.spans[: len(structure.terms)]:
            block = structure.block(parameters, span)
            axes, variances = structure.axes(parameters, span) if len(block) > 1 else (np.eye(1), block[0])
            if not variances.min() > 0:
                raise np.linalg.LinAlgError("a term's covariance is not positive definite")
            self.axes.append(axes)
            self.variances.append(variances)
        self.coefficients = layout.coefficients
        if len(structure.random) > len(structure.terms):
            self.coefficients = layout.coefficients @ layout.by_term(self.axes)
        self._values = np.zeros(plan.size)
        if structure.is_plain and shrinkage is None:
            slots, products = form.plain_products
            self._values[slots] = products / parameters[-1]
        else:
            whitened = self.whitening @ self.coefficients
            whitened = whitened if shrinkage is None else sparse.diags_array(shrinkage) @ whitened
            slots, products = form.slots(whitened.T.tocsr() @ whitened)
            self._values[slots] = products
        self.log_determinant = self._add_priors()
        self._values[form.diagonal_slots] *= 1 + shift
        self.log_determinant += self._decompose() + (
            structure.records * np.log(parameters[-1])
            if structure.has_one_residual
            else -2 * np.log(self.whitening.diagonal()).sum()
        )

    @cached_property
    def whitening(self) -> sparse.csr_array:
        return self._form.structure.whitening(self._parameters)

    def _add_priors(self) -> float:
        """Those that are not genomic. Returns the log determinant of all the effects' covariance."""
        form, total = self._form, 0.0
        for variances, levels in zip(self.variances, form.layout.levels, strict=True):
            total += len(levels) * np.log(variances).sum()
        for n, inverse in form.layout.inverses.items():
            for a, variance in enumerate(self.variances[n]):
                slots, entries = form.inverse_slots(n, a, a)
                self._values[slots] += entries / variance
                for levels, block in inverse.blocks:
                    own = form.in_tail(form.layout.unknowns[n][a, levels])
                    form.plan.tail_of(self._values)[np.ix_(own, own)] += block / variance
                total += inverse.log_determinant
        return float(total)

    def _decompose(self) -> float:
        form, plan, upload = self._form, self._form.plan, self._device.upload
        if plan.head and not form.kernels.eliminate(plan, self._values):
            raise np.linalg.LinAlgError("the equations are not positive definite")
        tail = upload(mirror_upper(plan.tail_of(self._values)))
        if form.roots:
            tail, priors = upload(form.rotated(form.rotated(tail).T).T), np.zeros(plan.tail)
            for n in form.roots:
                priors[form.in_tail(form.layout.unknowns[n])] = 1 / self.variances[n][:, None]
            tail.ravel()[:: plan.tail + 1] += upload(priors)
        self._tail = Cholesky(tail, self._device)
        pivots = self._values[form.diagonal_slots[plan.order[: plan.head]]]
        return self._tail.log_determinant + float(np.log(pivots).sum())

    def solution(self, right: NDArray) -> tuple[NDArray, Any]:
        """The unknowns, in place of `right`; and the tail's part of them as independent effects."""
        solution, form, plan = np.ascontiguousarray(right), self._form, self._form.plan
        if plan.head:
            form.kernels.substitute(plan, self._values, solution, False)
        tail = plan.order[plan.head :]
        independent = self._tail.solve(form.rotated(self._device.upload(solution[tail])))
        solution[tail] = download(form.rotated(independent, back=True))
        if plan.head:
            form.kernels.substitute(plan, self._values, solution, True)
        return solution, independent

    def _weighted(self, vectors: Any) -> Any:
        if self._form.structure.has_one_residual:
            return vectors / self._parameters[-1]
        return self.whitening.T @ (self.whitening @ vectors)

    def project(self, vectors: NDArray) -> NDArray:
        solution = self.solution(self.coefficients.T @ self._weighted(vectors))[0]
        return self._weighted(vectors - self.coefficients @ solution)

    def solve(self, responses: NDArray) -> tuple[NDArray, list[NDArray]]:
        solution, independent = self.solution(self.coefficients.T @ self._weighted(responses))
        return solution[: self._form.layout.fixed_count], self.effects(solution, independent)

    def effects(self, solution: NDArray, independent: Any = None) -> list[NDArray]:
        """Each random member's, for all its levels."""
        form, found = self._form, []
        for n, (axes, unknowns) in enumerate(zip(self.axes, form.layout.unknowns, strict=True)):
            turned = [
                download(form.roots[n] @ independent[form.span(each)]) if n in form.roots else solution[each]
                for each in unknowns
            ]
            found += list(np.tensordot(axes, turned, 1))
        return found

    def fixed_weights(self, functions: NDArray) -> NDArray:
        right = np.zeros((self._form.layout.size, functions.shape[1]))
        right[: len(functions)] = functions
        return self._weighted(self.coefficients @ self.solution(right)[0])

    @cached_property
    def _tail_inverse(self) -> Any:
        return self._tail.inverse()

    @cached_property
    def _inverse(self) -> NDArray:
        """The entries of the equations' inverse, in the slots of the factor's."""
        form, plan, inverse = self._form, self._form.plan, np.zeros(self._form.plan.size)
        tail = self._tail_inverse if form.roots else self._tail.inverse()
        plan.tail_of(inverse)[:] = download(form.rotated(form.rotated(tail, back=True).T, back=True).T)
        if plan.head:
            form.kernels.invert(plan, self._values, inverse)
        return inverse

    def _prior_trace(self, n: int, a: int, b: int) -> float:
        """Of inverse(K) times the block of the equations' inverse that two members share."""
        form, unknowns = self._form, self._form.layout.unknowns[n]
        if n in form.roots:
            return float(self._tail_inverse[form.span(unknowns[a]), form.span(unknowns[b])].trace())
        slots, entries = form.inverse_slots(n, a, b)
        total, inverse = self._inverse[slots] @ entries, form.layout.inverses[n]
        if a == b and len(slots) > unknowns.shape[1]:  # the other triangle
            total += total - self._inverse[form.diagonal_slots[unknowns[a]]] @ inverse.entries.diagonal()
        for levels, block in inverse.blocks:
            own = np.ix_(*form.in_tail(unknowns[[a, b]][:, levels]))
            total += np.vdot(form.plan.tail_of(self._inverse)[own], block)
        return float(total)

    def traces(self) -> NDArray[np.float64]:
        form, structure = self._form, self._form.structure
        traces = np.zeros(len(structure))
        for n, (axes, variances) in enumerate(zip(self.axes, self.variances, strict=True)):
            turned = np.diag(len(form.layout.levels[n]) / variances)
            for a, b in pairs_of(len(axes)):
                turned[b, a] = turned[a, b] - self._prior_trace(n, a, b) / (variances[a] * variances[b])
                turned[a, b] = turned[b, a]
            back, span = np.linalg.inv(axes), structure.spans[n]
            traces[structure.index[span, span]] = back.T @ turned @ back * (2 - np.eye(len(axes)))
        if structure.has_one_residual:
            traces[-1] = (form.degrees_of_freedom - traces @ self._parameters) / self._parameters[-1]
        else:
            own = structure.first >= len(structure.random)
            traces[own] = self._residual_traces() * (2 - structure.is_variance[own])
        return traces

    def _residual_traces(self) -> list[float]:
        """tr(Za' P Zb), where P is inverse(R) less inverse(R) W times the equations' inverse, and back."""
        precision, found = sparse.csr_array(self.whitening.T @ self.whitening), []
        for term in self._form.structure.residuals:
            picks = [each.coefficients.T.tocsr() for each in term]
            rows = [each @ precision for each in picks]
            weighted = [each @ self.coefficients for each in rows]
            for a, b in pairs_of(len(term)):
                entries = (weighted[a].T.tocsr() @ weighted[b]).tocoo()
                explained = self._inverse[self._form.plan.slots(entries.row, entries.col)] @ entries.data
                found.append((rows[a] * picks[b]).sum() - explained)
        return found

    def trace_products(self, precise: bool = False) -> NDArray[np.float64]:
        form, structure, variances = self._form, self._form.structure, self._parameters[:-1]
        if form.plan.head or not structure.is_plain or any(each.relationship for each in structure.random):
            return differenced_products(form, self._parameters, self.traces(), precise)
        # The whole inverse is at hand, and gives Z' P Z.
        sizes, fixed = [len(each) for each in form.layout.levels], form.layout.fixed_count
        owners, own = np.repeat(np.eye(len(sizes)), sizes, axis=0), np.repeat(variances, sizes)
        shared = (np.diag(own) - form.plan.tail_of(self._inverse)[fixed:, fixed:]) / np.outer(own, own)
        products = np.pad(owners.T @ shared**2 @ owners, (0, 1))
        return complete_products(products, len(sizes), self._parameters, self.traces())

    def fixed_variances(self) -> NDArray[np.float64]:
        return self._inverse[self._form.diagonal_slots[: self._form.layout.fixed_count]]

    def error_variances(self) -> list[NDArray[np.float64]]:
        form, found = self._form, []
        for n, (axes, unknowns) in enumerate(zip(self.axes, form.layout.unknowns, strict=True)):
            errors = np.zeros((len(axes), len(form.structure.terms[n][0].levels)))
            for a, b in pairs_of(len(axes)):
                if n in form.roots:
                    block = self._tail_inverse[form.span(unknowns[a]), form.span(unknowns[b])]
                    shared = download(((form.roots[n] @ block) * form.roots[n]).sum(axis=1))
                else:
                    shared = self._inverse[form.plan.slots(unknowns[a], unknowns[b])]
                errors += np.outer(axes[:, a] * axes[:, b] * (2 - (a == b)), shared)
            if n in form.roots:
                unexplained = form.structure.terms[n][0].diagonal() - download(
                    (form.roots[n] ** 2).sum(axis=1)
                )
                errors += np.outer(axes**2 @ self.variances[n], unexplained)
            found += list(errors)
        return found
