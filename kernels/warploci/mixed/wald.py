"""Wald tests of the fixed terms, each given all the terms that do not contain it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.mixed.matrices import INTERCEPT, FixedTerm
from warploci.mixed.prediction import Estimates, Predictor, satterthwaite

_MOST_COLUMNS, _MOST_FLOATS = 1000, 20_000_000  # the second of records x columns
_MOST_ITERATED_COLUMNS, _MOST_ITERATED_FLOATS = 32, 4_000_000


class FixedEffects(NamedTuple):
    """`tests` has the shape (responses, terms, 3): F, and its two degrees of freedom."""

    estimates: Estimates
    tests: NDArray[np.float64]


def _denominator(freedom: NDArray) -> float:
    """From those of independent contrasts, by Fai and Cornelius (1996), J Stat Comput Simul 54:363."""
    if freedom.min() <= 2 or not np.isfinite(freedom).any():
        return float(freedom.min())
    return float(2 + len(freedom) / (1 / (freedom - 2)).sum())


def _test(
    rows: NDArray, given: NDArray, effects: NDArray, parts: NDArray, parameters: NDArray, covariance: NDArray
) -> tuple:
    """Of the functions `rows` of the `effects`, supposing that those that are `given` are zero."""
    spread = np.tensordot(parameters, parts, 1)
    if not spread.diagonal().min() > 0:
        return np.nan, len(rows), np.nan
    if len(given):
        rows = rows - np.linalg.solve(given @ spread @ given.T, given @ spread @ rows.T).T @ given
    rows = rows / np.sqrt(((rows @ spread) * rows).sum(axis=1))[:, None]
    sizes, axes = np.linalg.eigh(rows @ spread @ rows.T)
    rows = axes.T @ rows
    freedom = satterthwaite(sizes, ((rows @ parts) * rows).sum(axis=2), covariance)
    return ((rows @ effects) ** 2 / sizes).mean(), len(rows), _denominator(freedom)


def fixed_effects(
    predictor: Predictor,
    terms: list[FixedTerm],
    covariance: NDArray,
    scale: float | None,
    iterates: bool,
) -> FixedEffects:
    """Terms are taken from the narrowest, as far as their cost allows. The others get no tests.

    Those still get standard errors if the parameters are `scale` times the predictor's weights.
    """
    basis, values = predictor.model.basis, predictor.fixed.T
    most, floats = (
        (_MOST_ITERATED_COLUMNS, _MOST_ITERATED_FLOATS) if iterates else (_MOST_COLUMNS, _MOST_FLOATS)
    )
    whole, terms = (
        terms,
        [term._replace(columns=term.columns[~basis.aliased[term.columns]]) for term in terms],
    )
    narrowest = sorted((term.columns for term in terms), key=len)
    count = np.count_nonzero(
        np.cumsum([len(each) for each in narrowest]) <= min(most, floats // predictor.model.records)
    )
    columns = np.sort(np.concatenate([np.zeros(0, np.intp), *narrowest[:count]]))
    variances, freedom = np.full_like(values, np.nan), np.full_like(values, np.inf)
    if count < len(terms) and scale is not None:
        variances[:] = scale * predictor.best_fixed_variances()
    tests = np.full((len(values), len(terms), 3), np.nan)
    tests[:, :, 1] = [len(term.columns) for term in terms]
    if len(columns):
        parts, units = predictor.covariance_parts(columns), np.eye(len(columns))
        variances[:, columns], freedom[:, columns] = predictor.from_parts(parts.diagonal(0, 1, 2), covariance)
    for n, term in enumerate(terms):
        wider = np.concatenate(
            [columns[:0], *(each.columns for each in terms if each.variables > term.variables)]
        )
        if (
            term.name == INTERCEPT
            or not len(term.columns)
            or not np.isin([*term.columns, *wider], columns).all()
        ):
            continue
        rows, given = (units[np.searchsorted(columns, each)] for each in (term.columns, wider))
        if len(rows) > 1 and term.are_means:
            rows = rows[1:] - rows[0]
        # Only what the other terms' aliased columns do not stand for.
        others = [each.columns for each in whole if not each.variables >= term.variables]
        ties = basis.ties[columns][
            :, np.flatnonzero(np.isin(basis.tied, np.concatenate([columns[:0], *others])))
        ]
        if ties.shape[1]:
            sizes = np.maximum(abs(ties[np.searchsorted(columns, term.columns)]).sum(axis=0), 1e-300)
            axes, shared, _ = np.linalg.svd(rows @ ties / sizes)
            rows = axes[:, np.count_nonzero(shared > 1e-8) :].T @ rows
        tests[:, n, 1] = len(rows)
        if not len(rows):
            continue
        for response, own in enumerate(zip(predictor.parameters, covariance, strict=True)):
            tests[response, n] = _test(rows, given, values[response, columns], parts, *own)
    hidden = np.where(basis.aliased, np.nan, 1)
    return FixedEffects(Estimates(values * hidden, variances * hidden, freedom), tests)
