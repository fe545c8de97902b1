"""The unknowns of Henderson's mixed-model equations, and which of them meet."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.forms.elimination import Elimination, plan_elimination, plan_without_fill
from warploci.mixed.relationships import Inverse
from warploci.mixed.structure import Structure, Term

_LEAF_DEGREE = 16  # for each member of a term


def is_dense(term: Term) -> bool:
    return term[0].relationship is not None and term[0].relationship.is_genomic


class Layout:
    """The fixed effects, then each random member's `levels`. `coefficients` is W, which joins X and every Z.

    A genomic term has unknowns only for its recorded levels. Each other term has one of `inverses`.
    """

    def __init__(self, fixed: sparse.csc_array, structure: Structure) -> None:
        self.structure, self.fixed_count = structure, fixed.shape[1]
        self.levels: list[NDArray[np.intp]] = []
        self.inverses: dict[int, Inverse] = {}
        blocks = [sparse.csr_array(fixed)]
        for n, term in enumerate(structure.terms):
            levels, related = np.arange(len(term[0].levels)), term[0].relationship
            if related is None:
                self.inverses[n] = Inverse(sparse.eye_array(len(levels), format="csr"), 0.0, levels)
            elif related.inverse is not None:
                self.inverses[n] = related.inverse
            else:
                levels = levels[np.any([each.recorded() for each in term], axis=0)]
            self.levels.append(levels)
            blocks += [each.coefficients[:, levels] if is_dense(term) else each.coefficients for each in term]
        self.coefficients = sparse.hstack(blocks, format="csr")
        self.size = self.coefficients.shape[1]
        sizes = [len(term) * len(levels) for term, levels in zip(structure.terms, self.levels, strict=True)]
        # For each term, shape (members, levels).
        self.unknowns = [
            np.arange(*ends).reshape(len(term), -1)
            for term, ends in zip(structure.terms, pairwise(np.cumsum([fixed.shape[1], *sizes])), strict=True)
        ]

    @cached_property
    def products(self) -> sparse.csr_array:
        return self.coefficients.T.tocsr() @ self.coefficients

    def by_term(self, blocks: list[NDArray]) -> sparse.csr_array:
        """The matrix that applies a small matrix to each level's unknowns."""
        parts = [sparse.kron(a, sparse.eye_array(len(b))) for a, b in zip(blocks, self.levels, strict=True)]
        return sparse.csr_array(sparse.block_diag([sparse.eye_array(self.fixed_count), *parts], "csr"))

    def _graph(self) -> sparse.csr_array:
        structure = self.structure
        full = [np.ones((len(term),) * 2) for term in structure.terms]
        if structure.is_plain and self.coefficients.data.min(initial=1) > 0:
            graph = self.products.astype(bool)
        else:
            reach = abs(self.coefficients) @ self.by_term(full)
            levels = [sum(each.coefficients for each in term) for term in structure.residuals]
            reach = (sparse.hstack(levels).T @ reach).astype(bool)
            graph = reach.T.tocsr() @ reach
        priors = [
            sparse.kron(
                each, abs(self.inverses[n].entries) if n in self.inverses else sparse.eye_array(len(own))
            )
            for n, (each, own) in enumerate(zip(full, self.levels, strict=True))
        ]
        priors = sparse.block_diag([sparse.eye_array(self.fixed_count), *priors], "csr", dtype=bool)
        return sparse.csr_array(graph + priors)

    @cached_property
    def in_tail(self) -> NDArray[np.bool_]:
        """The unknowns that relationships make dense."""
        found = np.zeros(self.size, bool)
        for n, unknowns in enumerate(self.unknowns):
            for levels in (
                [each for each, _ in self.inverses[n].blocks] if n in self.inverses else [slice(None)]
            ):
                found[unknowns[:, levels]] = True
        return found

    def complete_plan(self) -> Elimination:
        return plan_elimination(self._graph(), self.in_tail)

    def incomplete_plan(self) -> Elimination:
        """Small groups first, then each pedigree from its youngest animals, then the large groups."""
        graph, early, pedigrees, late = self._graph(), [], [], []
        degrees = np.diff(graph.indptr)
        for n, inverse in self.inverses.items():
            own = self.unknowns[n].T[inverse.order].ravel()
            if self.structure.terms[n][0].relationship is None:
                small = degrees[own] <= _LEAF_DEGREE * len(self.unknowns[n])
                early.append(own[small])
                late.append(own[~small])
            else:
                pedigrees.append(own)
        early, late = (sorted(each, key=len, reverse=True) for each in (early, late))
        head = np.concatenate([*early, *pedigrees, *late])
        return plan_without_fill(graph, head[~self.in_tail[head]])
