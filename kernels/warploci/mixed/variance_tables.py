"""The tables that follow from the parameters: components, heritabilities and covariances.

Each is a mapping of columns to arrays that broadcast to the shape (traits, rows).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from warploci.mixed.analysis import Problem
from warploci.mixed.matrices import Matrices
from warploci.mixed.uncertainty import TAIL, Uncertain

Table = dict[str, Any]
_LEAST_GIVEN = 1e-8  # of a trait's variance: less in a component tells nothing of another trait's


def of_each_trait(problem: Problem, parameters: Uncertain) -> Uncertain:
    """From (sets, parameters) to (traits, the parameters of one trait's model)."""
    first, second, single = problem.places
    own, places = np.flatnonzero(first == second), np.full((problem.present.shape[1], single.max() + 1), -1)
    places[first[own], single[own]] = own
    return parameters.mapped(
        lambda each: (each[..., places] * (places >= 0)).reshape(*each.shape[:-2], -1, places.shape[1])
    )


def _weights(matrices: Matrices) -> NDArray[np.float64]:
    structure = matrices.structure
    return np.array(
        [
            matrices.genetics.weights.get(*each)
            for each in zip(structure.names, structure.weights, strict=True)
        ]
    )


def _shares(matrices: Matrices, parts: Any) -> NDArray[np.float64]:
    return np.array([parts.get(name, 0.0) for name in matrices.structure.names])


def _interval(matrices: Matrices, values: NDArray, errors: NDArray, most: float) -> Table:
    """A variance's estimate counts as a shifted chi-square, with one degree of freedom fewer than levels."""
    structure = matrices.structure
    freedom = np.array([np.clip(each.recorded().sum() - 1, 1, most) for each in structure.members])[
        structure.first
    ]
    found = {}
    for name, tail in (("low", TAIL), ("high", 1 - TAIL)):
        skewed = values + errors * np.sqrt(freedom / 2) * (freedom / special.chdtri(freedom, tail) - 1)
        found[name] = np.where(
            structure.is_variance, np.maximum(skewed, 0), values + errors * special.stdtrit(freedom, tail)
        )
    return found


def components(matrices: Matrices, parameters: Uncertain) -> Table:
    structure, errors = matrices.structure, parameters.errors()
    shares = parameters.mapped(lambda each: each * structure.weights / (each @ structure.weights)[..., None])
    return {
        "component": structure.names,
        "variance": parameters.values,
        "standard_error": errors,
        "proportion": shares.values,
        "proportion_standard_error": np.where(np.isnan(errors), np.nan, shares.errors()),
        "negative": structure.is_variance & (parameters.values < 0),
    } | _interval(matrices, parameters.values, errors, parameters.freedom)


def heritability(matrices: Matrices, parameters: Uncertain) -> Table:
    """A negative variance counts as zero, and so do its covariances."""
    structure, kinds, weights = matrices.structure, matrices.genetics.kinds, _weights(matrices)
    parts = np.array([_shares(matrices, each) for each in kinds.values()]).reshape(-1, len(weights))
    negative = parameters.values[:, structure.is_variance] < 0
    # The replicates keep the estimate's choice, so that a variance just above zero keeps its error.
    weights = weights * ~(negative[:, structure.first] | negative[:, structure.second])
    shares = parameters.mapped(
        lambda each: (each * weights) @ parts.T / (each * weights).sum(axis=-1, keepdims=True)
    )
    return {
        "kind": np.array(list(kinds), object),
        "estimate": shares.values,
        "standard_error": shares.errors(),
    }


def covariances(problem: Problem, parameters: Uncertain, traits: NDArray) -> Table:
    """Of each pair of components, and of each pair of traits in all. `traits` is (sets, traits)."""
    structure, matrices, (first, second, single) = problem.structure, problem.matrices, problem.places
    count, between = traits.shape[1], np.flatnonzero(~structure.is_variance)
    own = np.array([each.name for each in structure.members], object)
    names, of_traits = (
        [own[each[between]] for each in (structure.first, structure.second)],
        [first[between], second[between]],
    )
    # Each row is a covariance and its two variances, as sums of parameters.
    units = np.eye(len(structure))
    sums = [
        units[between],
        *(units[structure.index[each, each][between]] for each in (structure.first, structure.second)),
    ]
    kinds, a, b = matrices.genetics.kinds, *np.triu_indices(count, 1)
    genetic = _shares(matrices, kinds.get("broad", kinds.get("narrow", {})))
    halved = _weights(matrices)[single] / np.where(
        matrices.structure.is_variance[single] | (first == second), 1, 2
    )
    for name, shares in {"genetic": genetic[single], "phenotypic": np.ones(len(single))}.items():
        if shares.any():
            for n, (x, y) in enumerate([(a, b), (a, a), (b, b)]):
                sums[n] = np.vstack(
                    [sums[n], halved * shares * (first == x[:, None]) * (second == y[:, None])]
                )
            names = [np.append(each, [name] * len(a)) for each in names]
            of_traits = [np.append(*each) for each in zip(of_traits, (a, b), strict=True)]
    known = np.where(np.append(problem.unobserved[between], np.zeros(len(sums[0]) - len(between))), np.nan, 1)
    if problem.unobserved.any():
        known[len(between) :] = np.where((sums[0] != 0)[len(between) :] @ problem.unobserved, np.nan, 1)

    def correlation(each: NDArray) -> NDArray:
        variances = np.stack([each @ rows.T for rows in sums[1:]])
        return (
            known
            * (each @ sums[0].T)
            / np.sqrt(np.where((variances > 0).all(axis=0), variances.prod(axis=0), np.nan))
        )

    shared, correlations = (
        parameters.mapped(lambda each: known * (each @ sums[0].T)),
        parameters.mapped(correlation),
    )
    is_bound = np.abs(np.abs(correlations.values) - 1) < 1e-9
    return {
        "trait": traits[:, of_traits[0]],
        "component": names[0],
        "trait2": traits[:, of_traits[1]],
        "component2": names[1],
        "covariance": shared.values,
        "standard_error": shared.errors(),
        "correlation": correlations.values,
        "correlation_standard_error": np.where(is_bound, np.nan, correlations.errors()),
    }


def regressions(problem: Problem, parameters: NDArray) -> list[tuple[NDArray, NDArray, NDArray]]:
    """For each term: the first trait's members, the other traits', and the regression of those on these."""
    structure, found = problem.structure, []
    for span in structure.spans:
        own, given = (
            span.start + np.flatnonzero((problem.traits[span] > 0) == side) for side in (False, True)
        )
        units = structure.units[given]
        sizes, axes = np.linalg.eigh(
            parameters[..., structure.index[np.ix_(given, given)]] / np.outer(units, units)
        )
        axes = axes / units[:, None] / np.sqrt(np.where(sizes > _LEAST_GIVEN, sizes, np.inf))[..., None, :]
        found.append((own, given, parameters[..., structure.index[np.ix_(own, given)]] @ axes @ axes.mT))
    return found


def conditional(problem: Problem, parameters: NDArray) -> NDArray[np.float64]:
    """The first trait's parameters, less what the same term's effects on the other traits explain."""
    structure, single = problem.structure, problem.places[2]
    parameters, out = structure.clipped(parameters), np.zeros((*parameters.shape[:-1], single.max() + 1))
    for own, given, slopes in regressions(problem, parameters):
        index = structure.index[np.ix_(own, own)]
        left = parameters[..., index] - slopes @ parameters[..., structure.index[np.ix_(given, own)]]
        out[..., single[index]] = np.where(np.abs(left) > 1e-9 * np.abs(parameters[..., index]), left, 0)
    return out
