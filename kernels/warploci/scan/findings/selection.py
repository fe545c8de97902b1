"""Stepwise selection among terms, from their sums of squares and products under one covariance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warploci.scan.findings.terms import Term
from warploci.scan.least_squares import ALIASED
from warploci.scan.tails import chi_square_tail, f_tail


def cholesky_in_order(gram: NDArray, sizes: NDArray, count: int | None = None) -> NDArray[np.float64]:
    """The first `count` columns of the lower factor. One that repeats those before it stays zero.

    `sizes` are the columns' squares before anything was projected out of them.
    """
    lower = np.zeros((len(gram), len(gram) if count is None else count))
    for n in range(lower.shape[1]):
        rest = gram[n:, n] - lower[n:, :n] @ lower[n, :n]
        if rest[0] > ALIASED * sizes[n]:
            lower[n:, n] = rest / np.sqrt(rest[0])
    return lower


def term_tail(explained: float, tested: int, residual: float, freedom: int | None) -> float:
    """-log10 p of an F test or, where the scale is known and `freedom` is None, of a chi-square test."""
    if not tested or (freedom is not None and freedom < 1):
        return 0.0
    if freedom is None:
        return float(chi_square_tail([explained], tested)[0])
    return float(
        f_tail([explained / tested * freedom / max(residual, 1e-15 * explained)], tested, freedom)[0]
    )


@dataclass(frozen=True)
class Products:
    """`gram` is [X y]' P [X y], where P has the covariates projected out.

    `freedom` is the residual's before any term, or None where its variance is known to be 1.
    """

    gram: NDArray[np.float64]
    sizes: NDArray[np.float64]
    places: Mapping[Term, NDArray[np.intp]]
    freedom: int | None

    def _columns(self, terms: Iterable[Term]) -> list[int]:
        return [column for term in terms for column in self.places[term]]

    def given(self, terms: Sequence[Term]) -> "Products":
        """With these terms fitted."""
        columns = self._columns(terms)
        order = [*columns, *range(len(self.gram))]
        lower = cholesky_in_order(self.gram[np.ix_(order, columns)], self.sizes[columns], len(columns))
        freedom = None if self.freedom is None else self.freedom - int(np.count_nonzero(lower.diagonal()))
        rest = lower[len(columns) :]
        return Products(self.gram - rest @ rest.T, self.sizes, self.places, freedom)

    def _fit(self, terms: Sequence[Term]) -> tuple[NDArray[np.float64], float, int | None]:
        """The Cholesky factor of the terms and the trait; and what is left of that, with its freedom."""
        order = [*self._columns(terms), -1]
        lower = cholesky_in_order(self.gram[np.ix_(order, order)], self.sizes[order], len(order) - 1)
        freedom = None if self.freedom is None else self.freedom - int(np.count_nonzero(lower.diagonal()))
        return lower, self.gram[-1, -1] - lower[-1] @ lower[-1], freedom

    def tail(self, term: Term, others: Iterable[Term]) -> float:
        """-log10 p for adding `term` to `others`."""
        lower, residual, freedom = self._fit([*others, term])
        own = slice(-len(self.places[term]), None)
        return term_tail((lower[-1, own] ** 2).sum(), (lower.diagonal()[own] > 0).sum(), residual, freedom)

    def tails(self, terms: Sequence[Term]) -> dict[Term, float]:
        """-log10 p for each of the terms, given all the others, from one fit."""
        lower, residual, freedom = self._fit(terms)
        usable = np.flatnonzero(lower.diagonal())
        inverse = np.linalg.inv(lower[np.ix_(usable, usable)])
        owners = np.repeat(np.arange(len(terms)), [len(self.places[term]) for term in terms])[usable]
        bases = (np.linalg.qr(inverse[:, owners == n])[0] for n in range(len(terms)))
        return {
            term: term_tail(((lower[-1, usable] @ basis) ** 2).sum(), basis.shape[1], residual, freedom)
            for term, basis in zip(terms, bases, strict=True)
        }


def with_required(terms: Iterable[Term], genotypic: bool) -> list[Term]:
    """Each term once, after those that it requires."""
    return list(dict.fromkeys(each for term in terms for each in (*term.requires(genotypic), term)))


def select_terms(
    products: Products, entry: Mapping[Term, float], start: Sequence[Term], genotypic: bool, most_columns: int
) -> tuple[list[Term], bool]:
    """The terms that earn a place, and whether more would have but for `most_columns`.

    The candidate furthest above its `entry` (-log10 p) joins, with what it requires. Then any term that has
    fallen below its own leaves, unless another requires it. No model is visited twice.
    """
    chosen, seen = list(start), set()
    while True:
        chosen = _without_the_weak(products, entry, chosen, genotypic)
        if frozenset(chosen) in seen:
            return chosen, False
        seen.add(frozenset(chosen))
        model = with_required(chosen, genotypic)
        rest = products.given(model)
        margins = {
            term: rest.tail(term, [each for each in term.requires(genotypic) if each not in model]) - least
            for term, least in entry.items()
            if term not in model
        }
        best = max(margins, key=margins.__getitem__, default=None)
        if best is None or margins[best] <= 0:
            return chosen, False
        if (
            sum(len(products.places[term]) for term in with_required([*chosen, best], genotypic))
            > most_columns
        ):
            return chosen, True
        chosen.append(best)


def _without_the_weak(
    products: Products, entry: Mapping[Term, float], chosen: list[Term], genotypic: bool
) -> list[Term]:
    while True:
        required = dict.fromkeys(each for term in chosen for each in term.requires(genotypic))
        free = [term for term in chosen if term not in required]
        tails = products.tails([*required, *free])
        margins = {term: tails[term] - entry[term] for term in free}
        worst = min(margins, key=margins.__getitem__, default=None)
        if worst is None or margins[worst] > 0:
            return chosen
        chosen = [term for term in chosen if term != worst]
