"""One genomic term, with one record for each sample and trait. V is then G x K + R x I, which the
eigenvectors of K and of G against R make diagonal. One decomposition serves every step and every trait.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from warploci.device.select import Device, download
from warploci.mixed.forms.base import differenced_products
from warploci.mixed.forms.layout import is_dense
from warploci.mixed.forms.record_space import LEAST_RESIDUAL, ByRecords, picks
from warploci.mixed.structure import Structure, pairs_of


def shared_levels(structure: Structure) -> NDArray | None:
    """Those that each trait's records pick, if the structure suits this form."""
    if len(structure.terms) != 1 or len(structure.residuals) != 1 or not is_dense(term := structure.terms[0]):
        return None
    levels = term[0].coefficients.indices
    suits = len(levels) * len(term) == structure.records and len(np.unique(levels)) == len(levels)
    suits &= all(
        picks(z := each.coefficients[each.reached()]) and np.array_equal(z.indices, levels) for each in term
    )
    return levels if suits else None


class Spectral:
    probes = 0

    def __init__(
        self, fixed: sparse.csc_array, structure: Structure, levels: NDArray, device: Device
    ) -> None:
        self.structure, self.device, self._levels = structure, device, levels
        self.degrees_of_freedom, self.floors = fixed.shape[0] - fixed.shape[1], np.array([0, LEAST_RESIDUAL])
        self.fixed = device.upload(fixed.toarray())
        self.values, self.vectors = device.xp.linalg.eigh(self._block(levels))

    def _block(self, columns: NDArray) -> Any:
        related = self.structure.members[0].relationship
        assert related is not None and related.block is not None
        return self.device.upload(related.block(self._levels, columns))

    @cached_property
    def squares(self) -> Any:
        """Of each level's relationships with the recorded ones, along each eigenvector."""
        unrecorded = np.flatnonzero(~self.structure.members[0].recorded())
        out = self.device.xp.empty((len(self._levels) + len(unrecorded), len(self._levels)))
        out[self.device.upload(self._levels)] = (self.vectors * self.values) ** 2
        if len(unrecorded):
            out[self.device.upload(unrecorded)] = (self._block(unrecorded).T @ self.vectors) ** 2
        return out

    def factor(self, parameters: NDArray) -> "_Factored":
        return _Factored(self, parameters)


class _Diagonalised:
    """inverse(V) is T x U times `inverses` (axes, eigenvectors) times its transpose, where T is `axes`."""

    def __init__(self, form: Spectral, parameters: NDArray) -> None:
        self.genomic, residual = (form.structure.block(parameters, span) for span in form.structure.spans)
        ratios, self.axes = linalg.eigh(self.genomic, residual)
        self._form, variances = form, 1 + form.device.upload(ratios)[:, None] * form.values
        if not float(variances.min()) > 0:
            raise np.linalg.LinAlgError("V is not positive definite")
        self.inverses = 1 / variances
        self.log_determinant = (
            float(form.device.xp.log(variances).sum()) + len(form.values) * np.linalg.slogdet(residual)[1]
        )

    def solve(self, right: Any) -> Any:
        axes, vectors = self._form.device.upload(self.axes), self._form.vectors
        turned = right.reshape(len(axes), len(vectors), right.shape[1]).transpose(2, 0, 1)
        turned = axes.T @ (turned.reshape(-1, len(vectors)) @ vectors).reshape(turned.shape) * self.inverses
        return ((axes @ turned).reshape(-1, len(vectors)) @ vectors.T).reshape(right.T.shape).T


class _Factored(ByRecords):
    def __init__(self, form: Spectral, parameters: NDArray) -> None:
        self._spectral, self._diagonalised = form, _Diagonalised(form, parameters)
        super().__init__(form, parameters, self._diagonalised)

    def traces(self) -> NDArray[np.float64]:
        structure, axes, inverses = (
            self._spectral.structure,
            self._diagonalised.axes,
            self._diagonalised.inverses,
        )
        blocks = (
            axes * download(each.sum(axis=1)) @ axes.T
            for each in (inverses * self._spectral.values, inverses)
        )
        whole = np.array([block[pair] for block in blocks for pair in pairs_of(len(axes))])
        absorbed = download(self._absorbed).T
        return whole * (2 - structure.is_variance) - structure.products(absorbed, absorbed).sum(axis=1)

    def trace_products(self, precise: bool = False) -> NDArray[np.float64]:
        # A variance near zero is stepped below it here, which V allows.
        return differenced_products(self._spectral, self._parameters, self.traces(), True)

    def error_variances(self) -> list[NDArray[np.float64]]:
        structure, own = self._spectral.structure, self._diagonalised
        explained = (own.genomic @ own.axes) ** 2 @ download(own.inverses @ self._spectral.squares.T)
        from_fixed = structure.effects(self._parameters, download(self._absorbed).T)
        return [
            own.genomic[n, n] * member.diagonal() - explained[n] + (from_fixed[n] ** 2).sum(axis=1)
            for n, member in enumerate(structure.random)
        ]
