"""A design's matrices for some records, and their stacking for several traits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.structure import Structure, Term

INTERCEPT = "Intercept"


class FixedTerm(NamedTuple):
    """Columns that `are_means` stand in for the intercept."""

    name: str
    variables: frozenset[str]
    columns: NDArray[np.intp]
    are_means: bool


class Functions(NamedTuple):
    """Linear functions of the effects, a row each: of the fixed columns, and of named components' levels.

    `report` makes the rows of `table` from their `Estimates` and the traits' values (records, traits).
    """

    fixed: sparse.csr_array
    random: Mapping[str, sparse.csr_array]
    table: str
    report: Callable[[Any, NDArray], dict[str, Any]]


@dataclass(frozen=True)
class Genetics:
    """How parameters, by name, add up to a phenotype's variance and to each kind of heritability.

    Each counts by its `weights`, or else by what it adds to an average record.
    """

    kinds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Matrices:
    """X with the names of its `columns`, the random terms, and `functions` that the design reports."""

    fixed: sparse.csc_array
    columns: list[str]
    fixed_terms: list[FixedTerm]
    terms: list[Term]
    residuals: list[Term]
    genetics: Genetics = field(default_factory=Genetics)
    functions: Functions | None = None

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.terms, self.residuals)

    def of_records(self, kept: NDArray[np.bool_]) -> "Matrices":
        """With all the levels and columns, recorded or not."""

        def cut(terms: list[Term]) -> list[Term]:
            return [
                tuple(replace(each, coefficients=each.coefficients[kept]) for each in term) for term in terms
            ]

        return replace(self, fixed=self.fixed[kept], terms=cut(self.terms), residuals=cut(self.residuals))

    def without(self, name: str) -> "Matrices":
        terms = [tuple(each for each in term if each.name != name) for term in self.terms]
        return replace(self, terms=[term for term in terms if term])

    def stacked(self, present: NDArray[np.bool_]) -> tuple[sparse.csc_array, Structure]:
        """One trait's records after another's, for `present` of shape (records, traits).

        Each term gets its components once for each trait, so all of them may covary.
        """
        if present.shape[1] == 1:
            return self.fixed, self.structure
        trait, record = np.nonzero(present.T)
        picks = [
            sparse.csr_array(
                (np.ones(own.sum()), (np.flatnonzero(own), record[own])), (len(record), len(present))
            )
            for own in trait == np.arange(present.shape[1])[:, None]
        ]

        def repeat(terms: list[Term]) -> list[Term]:
            return [
                tuple(
                    replace(each, coefficients=pick @ each.coefficients, trait=n)
                    for n, pick in enumerate(picks)
                    for each in term
                )
                for term in terms
            ]

        # A group of residuals may lack a trait altogether.
        residuals = [tuple(each for each in term if each.coefficients.nnz) for term in repeat(self.residuals)]
        fixed = sparse.hstack([pick @ self.fixed for pick in picks], format="csc")
        return fixed, Structure(repeat(self.terms), residuals)
