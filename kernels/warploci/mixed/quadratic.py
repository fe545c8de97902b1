"""Unbiased estimators that equate quadratic forms y' Ai y with their expectations, for many traits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from warploci.errors import some
from warploci.mixed.engine import Model
from warploci.mixed.errors import ModelError
from warploci.mixed.fixed import clear_columns
from warploci.mixed.forms.base import Factored
from warploci.mixed.structure import column_dots

_MOST_HENDERSON_LEVELS = 10_000
_SPANNED = 1e-9  # of a level's squares that is left once the terms before it are fitted
_MOST_PROBES, _FEWEST_PROBES, _PROBED_RECORDS, _FLOATS_AT_ONCE = 600, 32, 3_000_000, 1 << 24


class Quadratic(NamedTuple):
    """`expectations[i, j]` is tr(Ai Vj). `images` gives each Ai times some vectors.

    `sums(y, left, right)` gives each y' Ai y for the columns `left` and `right` of y.
    """

    expectations: NDArray[np.float64]
    images: Callable[[NDArray], list[NDArray]]
    sums: Callable[[NDArray, NDArray, NDArray], NDArray]


def minque(model: Model, at_priors: Factored) -> Quadratic:
    """Rao (1971), J Multivar Anal 1:257. Ai is P Vi P, with P at the priors."""
    structure, project = model.structure, at_priors.project

    def sums(responses: NDArray, left: NDArray, right: NDArray) -> NDArray:
        projected = project(responses)
        if np.array_equal(left, right):
            return structure.products(projected, projected)[:, left]
        return structure.products(projected[:, left], projected[:, right])

    return Quadratic(
        at_priors.trace_products(precise=True),
        lambda vectors: [project(each) for each in structure.images(project(vectors))],
        sums,
    )


def henderson(model: Model) -> Quadratic:
    """Method III of Henderson (1953), Biometrics 9:226: each term's reduction of the sum of squares, after
    the fixed effects and the terms of lower rank.
    """
    structure, fixed = model.structure, model.basis.matrix
    if not structure.is_plain or any(each.relationship for each in structure.random):
        problem = "Henderson's method III needs independent effects, no covariances and one residual variance"
        raise ModelError(problem, "Use `method: minque` or `reml`.")
    if fixed.shape[1] + sum(len(each.levels) for each in structure.random) > _MOST_HENDERSON_LEVELS:
        problem = f"Henderson's method III takes at most {_MOST_HENDERSON_LEVELS:,} effects"
        raise ModelError(problem, "Use `method: minque` or `reml`.")
    order = np.argsort([each.recorded().sum() for each in structure.random], kind="stable")
    blocks = [fixed, *(structure.random[n].coefficients for n in order)]
    joined, owners = (
        sparse.hstack(blocks, format="csc"),
        np.repeat([-1, *order], [each.shape[1] for each in blocks]),
    )
    gram = (joined.T @ joined).toarray()
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    clear, lower = clear_columns(gram / np.outer(lengths, lengths), _SPANNED)
    lower *= lengths[:, None]  # W' times an orthonormal basis, which grows term by term
    adds, holds = (each == np.arange(len(order))[:, None] for each in (owners[clear], owners))
    freedom = np.append(adds.sum(axis=1), structure.records - len(clear))
    if not freedom.all():
        problem = f"the other terms leave {some(structure.names[freedom == 0])} no degrees of freedom"
        raise ModelError(
            problem, "Henderson's method III cannot estimate that: use `method: minque` or `reml`."
        )
    expectations = np.zeros((len(structure),) * 2)
    expectations[:-1, :-1], expectations[:, -1] = adds @ (holds @ lower**2).T, freedom
    spanning, triangle = joined[:, clear], lower[clear]

    def coordinates(vectors: NDArray) -> NDArray:
        return linalg.solve_triangular(triangle, spanning.T @ vectors, lower=True)

    def images(vectors: NDArray) -> list[NDArray]:
        found = coordinates(vectors)
        *parts, fitted = (
            spanning @ linalg.solve_triangular(triangle, found * own[:, None], lower=True, trans=1)
            for own in (*adds, np.ones(len(clear)))
        )
        return [*parts, vectors - fitted]

    def sums(responses: NDArray, left: NDArray, right: NDArray) -> NDArray:
        found = coordinates(responses)
        products = found[:, left] * found[:, right]
        rest = column_dots(responses[:, left], responses[:, right]) - products.sum(axis=0)
        return np.vstack([adds @ products, rest])

    return Quadratic(expectations, images, sums)


def _solved(expectations: NDArray, right: NDArray) -> NDArray:
    scales = 1 / np.sqrt(expectations.diagonal())[:, None]
    flat = scales * np.linalg.solve(expectations * scales * scales.T, scales * right.reshape(len(right), -1))
    return flat.reshape(right.shape)


def estimate(quadratic: Quadratic, residuals: NDArray) -> NDArray[np.float64]:
    """From least-squares residuals (records, sets, traits), the parameters (sets, traits, traits, any)."""
    _, sets, traits = residuals.shape
    own, left, right = np.indices((sets, traits, traits)).reshape(3, -1)
    sums = quadratic.sums(residuals.reshape(len(residuals), -1), own * traits + left, own * traits + right)
    return _solved(quadratic.expectations, sums).T.reshape(sets, traits, traits, -1)


def _probes(model: Model, seed: int) -> NDArray:
    """Vectors whose quadratic forms add up to a trace: exactly, where the random terms have a low rank.

    The first span the terms' largest directions, and the rest are random (Meyer et al. 2021, Hutch++).
    """
    structure, random, records = model.structure, np.random.default_rng(seed), model.records
    count = int(np.clip(_PROBED_RECORDS // records, _FEWEST_PROBES, _MOST_PROBES))
    if records <= count:
        return np.eye(records)
    of_terms = (
        structure.is_variance
        * (structure.first < len(structure.random))
        * structure.units[structure.first] ** 2
    )
    width = min(count, 1 + sum(len(each.levels) for each in structure.random))
    sketch = model.basis.regress(structure.times(of_terms, random.standard_normal((records, width))))[1]
    leading, sizes, _ = np.linalg.svd(sketch, full_matrices=False)
    leading = leading[:, sizes > 1e-9 * sizes[0]]
    rest = model.basis.regress(random.choice([-1.0, 1.0], (records, 2 * _FEWEST_PROBES)))[1]
    rest -= leading @ (leading.T @ rest)
    left = records - model.basis.matrix.shape[1] - leading.shape[1]
    return np.hstack([leading, rest * np.sqrt(max(left, 0) / np.vdot(rest, rest))])


def sampling_covariance(model: Model, quadratic: Quadratic, parameters: NDArray, seed: int) -> NDArray:
    """Of `estimate`'s result, for normal effects with these `parameters`.

    The shape is (sets, traits, traits, any, traits, traits, any). It takes traces tr(Ai V Aj V), with V
    for each pair of traits, which come from those for a basis of all such V.
    """
    structure, count = model.structure, parameters.shape[-1]
    scales = structure.units[structure.first] * structure.units[structure.second]
    _, sizes, basis = np.linalg.svd(parameters.reshape(-1, count) / scales, full_matrices=False)
    basis = basis[sizes >= 1e-12 * sizes[0]]
    loads, basis, probes = parameters / scales @ basis.T, basis * scales, _probes(model, seed)
    traces = np.zeros((len(basis) * count,) * 2)
    for some_probes in np.array_split(
        probes, min(probes.shape[1], 1 + len(traces) * probes.size // _FLOATS_AT_ONCE), axis=1
    ):
        images = quadratic.images(some_probes)
        left = [structure.times(each, image).ravel() for each in basis for image in images]
        right = [
            image.ravel() for each in basis for image in quadratic.images(structure.times(each, some_probes))
        ]
        traces += np.array(left) @ np.array(right).T
    inverse = _solved(quadratic.expectations, np.eye(count))
    traces = (
        inverse
        @ ((traces + traces.T) / 2).reshape(len(basis), count, len(basis), count).transpose(0, 2, 1, 3)
        @ inverse.T
    )
    paired = np.einsum("nsua,ntvb,abij->nstiuvj", loads, loads, traces, optimize=True)
    return paired + paired.swapaxes(4, 5)
