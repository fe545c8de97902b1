"""What a design hands to the engine: coefficient matrices, and nothing about where they came from.

The model is y = X b + sum of Z u. The components of one term have the same levels and relationships K, and
the covariance of their effects is G times K, where the small matrix G is unknown. So V, the covariance of the
records, is a sum of parameters (the entries of each G) times known matrices Vi. P is V's inverse with X
projected out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.errors import some
from warploci.mixed.errors import ModelError
from warploci.mixed.relationships import Relationship

RESIDUAL = "residual"


@dataclass(frozen=True)
class Component:
    """Random effects: Z as `coefficients` (records, levels), and K as `relationship` or else the identity."""

    name: str
    coefficients: sparse.csr_array
    levels: NDArray
    relationship: Relationship | None = None
    trait: int = 0

    def recorded(self) -> NDArray[np.bool_]:
        """The levels that act on some record."""
        return np.bincount(self.coefficients.indices, minlength=len(self.levels)) > 0

    def diagonal(self) -> NDArray[np.float64]:
        """Of K."""
        return np.ones(len(self.levels)) if self.relationship is None else self.relationship.diagonal

    def reached(self) -> NDArray[np.intp]:
        """The records that it acts on."""
        return np.flatnonzero(np.diff(self.coefficients.indptr))


Term = tuple[Component, ...]


def incidence(codes: NDArray, levels: int) -> sparse.csr_array:
    """Picks each record's level, or none for a code of -1."""
    known = codes >= 0
    return sparse.csr_array(
        (np.ones(known.sum()), codes[known], np.append(0, np.cumsum(known))), (len(codes), levels)
    )


def residual_term(name: str, reached: NDArray[np.bool_]) -> Term:
    """An effect for each of some records."""
    rows = np.flatnonzero(reached)
    return (Component(name, incidence(np.where(reached, np.cumsum(reached) - 1, -1), len(rows)), rows),)


def is_above(variances: NDArray, floor: float) -> NDArray[np.bool_]:
    """By more than rounding, and the rescaling of a step, can lift a term's variances off their floor."""
    return variances > 1.01 * floor + min(3 * floor, 1e-8) + 1e-14 * (1 + variances[..., :1])


def pairs_of(count: int) -> Iterator[tuple[int, int]]:
    """A term's members, in the order of its parameters."""
    return combinations_with_replacement(range(count), 2)


def column_dots(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->j", left, right)


def all_dots(left: NDArray, right: NDArray) -> NDArray:
    return left.T @ right


def _related(term: Term, totals: list[NDArray]) -> list[NDArray]:
    """K times each, in one pass."""
    if (relationship := term[0].relationship) is None:
        return totals
    return np.hsplit(relationship.times(np.hstack(totals)), len(totals))


def _overlap(a: Component, b: Component) -> float:
    """The trace of Za K Zb'. Related levels that act on one record are an animal and its dam."""
    if a.relationship is None:
        return float(
            a.coefficients.data @ a.coefficients.data if a is b else (a.coefficients * b.coefficients).sum()
        )
    shared = (a.coefficients.T @ b.coefficients).tocoo()
    return float(shared.data @ np.where(shared.row == shared.col, a.relationship.diagonal[shared.row], 0.5))


class Structure:
    """The random `terms` and then the `residuals`, of whose components exactly one acts on each record.

    Parameter i is the covariance of the `members` `first[i]` and `second[i]`. `index` finds it from them.
    """

    def __init__(self, terms: Sequence[Term], residuals: Sequence[Term]) -> None:
        self.terms, self.residuals, self.every = list(terms), list(residuals), [*terms, *residuals]
        self.members = [member for term in self.every for member in term]
        self.random = self.members[: sum(map(len, terms))]
        self.records = self.members[0].coefficients.shape[0]
        self.spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, self.every)]).tolist())]
        pairs = [
            pair
            for own in self.spans
            for pair in combinations_with_replacement(range(own.start, own.stop), 2)
        ]
        self.first, self.second = np.array(pairs).T
        self.index = np.full((len(self.members),) * 2, -1)
        self.index[self.first, self.second] = self.index[self.second, self.first] = np.arange(len(pairs))
        self.is_variance = self.first == self.second
        self.covaries = (self.index >= 0).sum(axis=1) > 1  # of each member
        self.has_one_residual = len(self.members) == len(self.random) + 1
        self.is_plain = self.has_one_residual and bool(self.is_variance.all())

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def names(self) -> NDArray[np.object_]:
        """Of the parameters."""
        own = np.array([each.name for each in self.members], object)
        return np.where(
            own[self.first] == own[self.second], own[self.first], own[self.first] + "." + own[self.second]
        )

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """What a unit of each parameter adds to a record's variance, on average. Genomic ones are centred."""
        sums = np.array(
            [_overlap(self.members[a], self.members[b]) for a, b in zip(self.first, self.second, strict=True)]
        )
        for n, member in enumerate(self.random):
            if member.relationship is not None and member.relationship.is_genomic:
                totals = member.coefficients.sum(axis=0)[:, None]
                sums[self.index[n, n]] -= np.vdot(totals, member.relationship.times(totals)) / totals.sum()
        if sums[self.is_variance].min() <= 0:
            raise self.not_semidefinite()
        return sums * (2 - self.is_variance) / self.records

    @cached_property
    def units(self) -> NDArray[np.float64]:
        """For each member, the standard deviation that adds 1 to the variance of the records it acts on."""
        shares = np.array([len(each.reached()) / self.records for each in self.members])
        return np.sqrt(shares / self.weights[self.is_variance])

    def total(self, parameters: NDArray) -> Any:
        """The mean variance of a record, but for covariances."""
        return parameters @ (self.weights * self.is_variance)

    def not_semidefinite(self) -> ModelError:
        names = dict.fromkeys(each.name for each in self.random if each.relationship is not None)
        return ModelError(
            f"the matrix of {some(names)} has negative eigenvalues", "Give one that is positive semidefinite."
        )

    def block(self, parameters: NDArray, span: slice) -> NDArray:
        """One term's G. `parameters` may have leading axes."""
        return parameters[..., self.index[span, span]]

    def axes(self, parameters: NDArray, span: slice) -> tuple[NDArray, NDArray]:
        """T and d, such that a term's G is T diag(d) T'. d is in `units`, with the largest first."""
        units = self.units[span]
        sizes, axes = np.linalg.eigh(self.block(parameters, span) / np.outer(units, units))
        return units[:, None] * axes[..., ::-1], sizes[..., ::-1]

    def clipped(self, parameters: NDArray, floors: NDArray | None = None) -> NDArray:
        """With no d below its term's floor. What is barely above is taken as on it."""
        out = np.empty_like(parameters)
        for span, floor in zip(
            self.spans, np.zeros(len(self.spans)) if floors is None else floors, strict=True
        ):
            axes, sizes = self.axes(parameters, span)
            out[..., self.index[span, span]] = (
                axes * np.where(is_above(sizes, floor), sizes, floor)[..., None, :] @ axes.mT
            )
        return out

    def effects(self, parameters: NDArray, vectors: NDArray, residuals: bool = False) -> list[NDArray]:
        """G K Z' `vectors` for each random member, and if asked for the residual ones."""
        found: list[Any] = []
        for term, span in zip(self.every if residuals else self.terms, self.spans, strict=False):
            related = _related(term, [each.coefficients.T @ vectors for each in term])
            found += [
                sum(g * each for g, each in zip(row, related, strict=True))
                for row in self.block(parameters, span)
            ]
        return found

    def spread(self, parameters: NDArray, loads: Mapping[int, NDArray]) -> Any:
        """Z G K times arrays of shape (levels, any), which are given for some members by number."""
        out = 0
        for n, load in loads.items():
            (related,) = _related((self.members[n],), [load])
            for other in np.flatnonzero(self.index[n] >= 0):
                out = out + self.members[other].coefficients @ (parameters[self.index[n, other]] * related)
        return out

    def times(self, parameters: NDArray, vectors: NDArray) -> NDArray:
        """V times `vectors`."""
        out = np.zeros(vectors.shape)
        for member, effects in zip(self.members, self.effects(parameters, vectors, True), strict=True):
            out += member.coefficients @ effects
        return out

    def images(self, vectors: NDArray) -> Iterator[NDArray]:
        """Each Vi times `vectors`."""
        for term in self.every:
            related = _related(term, [each.coefficients.T @ vectors for each in term])
            for a, b in pairs_of(len(term)):
                image = term[a].coefficients @ related[b]
                yield image if a == b else image + term[b].coefficients @ related[a]

    def products(
        self,
        left: NDArray,
        right: NDArray,
        dots: Callable[[NDArray, NDArray], NDArray] = column_dots,
        less: tuple[Mapping[int, NDArray], Mapping[int, NDArray]] = ({}, {}),
    ) -> NDArray:
        """left' Vi right for each parameter, as `dots` pairs the columns.

        They are the parts of the covariance of left' y and right' y. Each may be `less` some sums of effects,
        given as in `spread`.
        """

        def totals(span: slice, vectors: NDArray, loads: Mapping[int, NDArray]) -> list[NDArray]:
            own = {n: self.members[n].coefficients.T @ vectors for n in range(span.start, span.stop)}
            return [each - loads[n] if n in loads else each for n, each in own.items()]

        found, is_square = [], right is left and not any(less)
        for term, span in zip(self.every, self.spans, strict=True):
            plain = totals(span, left, less[0])
            related = _related(term, plain if is_square else totals(span, right, less[1]))
            for a, b in pairs_of(len(term)):
                product = dots(plain[a], related[b])
                found.append(product if a == b else product + dots(plain[b], related[a]))
        return np.array(found)

    @cached_property
    def _residual_patterns(self) -> list[tuple[NDArray, NDArray]]:
        """Members that occur together on a level, and their records, of shape (levels, those members)."""
        found = []
        for term, span in zip(self.residuals, self.spans[len(self.terms) :], strict=True):
            records = np.full((len(term[0].levels), len(term)), -1)
            for n, member in enumerate(term):
                records[member.coefficients.indices, n] = member.reached()
            codes = (records >= 0) @ (1 << np.arange(len(term)))
            for code in np.unique(codes[codes > 0]):
                present = np.flatnonzero(code >> np.arange(len(term)) & 1)
                found.append((span.start + present, records[codes == code][:, present]))
        return found

    def whitening(self, parameters: NDArray) -> sparse.csr_array:
        """A triangular matrix that makes the residuals' covariance the identity."""
        entries = []
        for members, records in self._residual_patterns:
            root = np.linalg.inv(np.linalg.cholesky(parameters[self.index[np.ix_(members, members)]]))
            a, b = np.tril_indices(len(members))
            entries.append((np.tile(root[a, b], len(records)), records[:, a].ravel(), records[:, b].ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), (self.records,) * 2)
