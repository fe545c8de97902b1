"""Fixed and random effects and linear functions of them, with their errors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.engine import Model
from warploci.mixed.forms.base import Factored
from warploci.mixed.structure import Component, all_dots, column_dots, pairs_of

_FLOATS_AT_ONCE = 1 << 23
_MOST_FOR_ERRORS = 200_000_000  # records x functions


class Estimates(NamedTuple):
    """Each of shape (responses, functions). `freedom` is Satterthwaite's, and infinite if not known."""

    values: NDArray[np.float64]
    variances: NDArray[np.float64]
    freedom: NDArray[np.float64]


def _expected_squares(member: Component) -> float:
    """Of the recorded effects about their mean, for a unit of variance."""
    recorded = member.recorded()
    if member.relationship is None:
        return float(recorded.sum() - 1)
    shared = recorded @ member.relationship.times(recorded[:, None].astype(float))[:, 0]
    return float(member.relationship.diagonal[recorded].sum() - shared / recorded.sum())


class Predictor:
    """The effects of some `responses` (records, responses), from a model `factored` at `weights`.

    The responses' true `parameters` (responses, parameters) give the errors. If the weights are a multiple
    of those, the effects are BLUEs and BLUPs, and otherwise linear unbiased predictions. With `adjusted`,
    each component's are stretched to show its variance (Zhu and Weir 1996).
    """

    def __init__(
        self,
        model: Model,
        factored: Factored,
        weights: NDArray,
        responses: NDArray,
        parameters: NDArray,
        adjusted: bool = False,
    ) -> None:
        self.model, self.factored, self._weights, structure = model, factored, weights, model.structure
        self.parameters, self._adjusted = structure.clipped(parameters), adjusted
        ordinary, residuals = model.basis.regress(responses)
        fixed, random = factored.solve(residuals)
        self.fixed, self._stretches = model.basis.to_columns @ (ordinary + fixed), []
        for n, (member, effects) in enumerate(zip(structure.random, random, strict=True)):
            stretch = np.ones(responses.shape[1])
            if adjusted:
                wanted = _expected_squares(member) * np.maximum(parameters[:, structure.index[n, n]], 0)
                recorded = effects[member.recorded()]
                stretch = np.sqrt(wanted / np.maximum(column_dots(recorded, recorded), 1e-300))
            self._stretches.append(stretch)
        self.random = [each * stretch for each, stretch in zip(random, self._stretches, strict=True)]

    def values(self, fixed: sparse.csr_array, random: Mapping[int, sparse.csr_array]) -> NDArray:
        """Shape (responses, functions). `random` has rows for the levels of some members, by number."""
        values = sum((rows @ self.random[n] for n, rows in random.items()), fixed @ self.fixed).T
        return np.where(self.model.basis.is_estimable(fixed), values, np.nan)

    def _fixed_weights(self, fixed: sparse.csr_array) -> NDArray:
        return self.factored.fixed_weights((fixed @ self.model.basis.to_columns).T.toarray())

    def _errors(
        self, fixed: sparse.csr_array, random: Mapping[int, sparse.csr_array], covariance: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Their variances and degrees of freedom. An error is weights on the records, less some effects."""
        structure, loads = self.model.structure, {n: rows.T.toarray() for n, rows in random.items()}
        weights = self._fixed_weights(fixed)
        if not (self._adjusted and loads):
            weights += self.factored.project(structure.spread(self._weights, loads)) if loads else 0
            return self.from_parts(structure.products(weights, weights, less=(loads, loads)), covariance)
        pieces: list[tuple[Any, NDArray, dict]] = [(1, weights, loads)]
        for n, load in loads.items():
            own = self.factored.project(structure.spread(self._weights, {n: load}))
            pieces.append((self._stretches[n][:, None], own, {}))
        variances = np.zeros((len(self.parameters), fixed.shape[0]))
        for a, b in pairs_of(len(pieces)):
            (by_left, left, less_left), (by_right, right, less_right) = pieces[a], pieces[b]
            parts = structure.products(left, right, less=(less_left, less_right))
            variances += (2 - (a == b)) * by_left * by_right * (self.parameters @ parts)
        return variances, np.full_like(variances, np.inf)

    def estimates(
        self, fixed: sparse.csr_array, random: Mapping[int, sparse.csr_array], covariance: NDArray | None
    ) -> Estimates:
        """There are no errors without the `covariance` of the `parameters`, or where they cost too much."""
        values, count = self.values(fixed, random), fixed.shape[0]
        size = max([self.model.records, *(rows.shape[1] for rows in random.values())])
        if covariance is None or count * size > _MOST_FOR_ERRORS:
            return Estimates(values, values * np.nan, np.full_like(values, np.inf))
        step = max(1, _FLOATS_AT_ONCE // size)
        runs = (slice(start, start + step) for start in range(0, count, step))
        errors = [
            self._errors(fixed[run], {n: rows[run] for n, rows in random.items()}, covariance) for run in runs
        ]
        variances, freedom = map(np.hstack, zip(*errors, strict=True))
        return Estimates(values, np.where(np.isnan(values), np.nan, variances), freedom)

    def from_parts(self, parts: NDArray, covariance: NDArray) -> tuple[NDArray, NDArray]:
        """Variances and their degrees of freedom, from what a unit of each parameter adds to them."""
        variances = self.parameters @ parts
        return variances, satterthwaite(variances, parts, covariance)

    def best_fixed_variances(self) -> NDArray[np.float64]:
        """Of every fixed column's BLUE, at the `weights`, with no solve for each."""
        basis = self.model.basis
        found = basis.to_columns.power(2) @ self.factored.fixed_variances()
        for n in range(basis.matrix.shape[1] - basis.mixed, basis.matrix.shape[1]):
            unit = np.eye(1, basis.matrix.shape[1], n).T
            shared = basis.regress(
                self.model.structure.times(self._weights, self.factored.fixed_weights(unit))
            )[0]
            found += 2 * (basis.to_columns @ unit * (basis.to_columns[:, :n] @ shared[:n]))[:, 0]
        return found

    def linear_error_variances(self, covariance: NDArray) -> list[NDArray[np.float64]]:
        """Of each member's predictions, shape (responses, levels), for weights that are not the best."""
        units = (sparse.eye_array(len(each), format="csr") for each in self.random)
        return [
            self.estimates(
                sparse.csr_array((rows.shape[0], len(self.fixed))), {n: rows}, covariance
            ).variances
            for n, rows in enumerate(units)
        ]

    def covariance_parts(self, columns: NDArray[np.intp]) -> NDArray:
        """What a unit of each parameter adds to the covariance of some fixed columns."""
        weights = self._fixed_weights(sparse.eye_array(len(self.fixed), format="csr")[columns])
        return self.model.structure.products(weights, weights, all_dots)


def satterthwaite(variances: NDArray, parts: NDArray, covariance: NDArray) -> NDArray[np.float64]:
    """The degrees of freedom of `variances`, which are the parameters times `parts`."""
    uncertainty = ((covariance @ parts) * parts).sum(axis=-2)
    return np.divide(
        2 * variances**2, uncertainty, out=np.full_like(variances, np.inf), where=uncertainty > 0
    )
