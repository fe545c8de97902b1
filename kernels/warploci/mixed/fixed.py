"""A well-conditioned basis for the fixed effects, without the aliased columns."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from warploci.mixed.errors import ModelError

# Cross-products square the condition number, so columns nearer than this to the others (a squared sine)
# are settled on the records themselves.
_DOUBTFUL = 1e-6
_ALIASED = 1e-9
_PANEL = 128
_FEWEST_TO_ABSORB, _MOST_DENSE = 2000, 10_000  # columns


def clear_columns(gram: NDArray, least: float = _DOUBTFUL) -> tuple[NDArray[np.intp], NDArray]:
    """The unit columns that are far from all before them, and their columns of the Cholesky factor."""
    lower = np.zeros_like(gram)
    for start in range(0, len(gram), _PANEL):
        end = min(start + _PANEL, len(gram))
        panel = gram[start:, start:end] - lower[start:, :start] @ lower[start:end, :start].T
        for j in range(start, end):
            column = panel[j - start :, j - start] - lower[j:, start:j] @ lower[j, start:j]
            if column[0] > least:
                lower[j:, j] = column / np.sqrt(column[0])
    clear = np.flatnonzero(lower.diagonal())
    return clear, lower[:, clear]


def _disjoint(gram: sparse.csr_array) -> NDArray[np.intp]:
    """Columns that share no record, such as the levels of the largest factor."""
    degrees = np.diff(gram.indptr)
    used, priority = np.flatnonzero(degrees), degrees * len(degrees) + np.arange(len(degrees))
    return used[priority[used] == np.minimum.reduceat(priority[gram.indices], gram.indptr[used])]


class FixedBasis:
    """`matrix` is X times `to_columns`: it has full rank, whatever the covariates' units and offsets.

    A column that is a combination of others is `aliased`. Its row of `to_columns` is zero. Each column
    of `ties` is a combination that X takes to zero, for the aliased column that `tied` names. The basis has
    first the columns that are only scaled, and then those that are `mixed` from several.
    """

    def __init__(self, columns: sparse.csc_array) -> None:
        lengths = np.sqrt(columns.power(2).sum(axis=0))
        scales = 1 / np.where(lengths > 0, lengths, 1)
        unit = columns @ sparse.diags_array(scales, shape=(len(scales), len(scales)))
        gram = sparse.csr_array(unit.T @ unit)
        absorbed = _disjoint(gram) if len(scales) > _FEWEST_TO_ABSORB else np.zeros(0, np.intp)
        others = np.setdiff1d(np.flatnonzero(lengths), absorbed)
        if len(others) > _MOST_DENSE:
            problem = f"beside their largest factor, the fixed terms have more than {_MOST_DENSE:,} columns"
            raise ModelError(problem, "Make a term with many levels random, or check that it is a factor.")
        links = gram[absorbed][:, others]
        clear, lower = clear_columns((gram[others][:, others] - links.T @ links).toarray())
        self._lower, self._links, kept = lower[clear], links[:, clear], np.append(absorbed, others[clear])
        self.matrix, self.aliased, self.mixed = unit[:, kept], lengths == 0, 0
        self.to_columns = sparse.diags_array(scales, shape=gram.shape, format="csc")[:, kept]
        # log |X'X| of the columns as given, less that of the basis
        self.log_scale = 2 * float(np.log(lengths[kept]).sum())
        ties = [sparse.eye_array(len(scales), format="csc")[:, np.flatnonzero(lengths == 0)]]
        self.tied = np.flatnonzero(lengths == 0).tolist()
        for j in np.delete(others, clear):
            coefficients, rest = self.regress(unit[:, [j]].toarray())
            length, recipe = np.linalg.norm(rest), -(self.to_columns @ coefficients)
            recipe[j] += scales[j]
            self.aliased[j] = length < _ALIASED
            if self.aliased[j]:
                ties.append(sparse.csc_array(recipe * (np.abs(recipe) > 1e-7 * scales[:, None])))
                self.tied.append(int(j))
            else:
                self._append(rest / length, recipe / length)
                self.log_scale += 2 * float(np.log(length * lengths[j]))
        self.ties = sparse.hstack(ties, format="csr")

    def is_estimable(self, functions: sparse.csr_array) -> NDArray[np.bool_]:
        """For each row of coefficients on the columns."""
        return abs(functions @ self.ties).sum(axis=1) <= 1e-6 * (abs(functions) @ abs(self.ties)).sum(axis=1)

    def _append(self, orthogonal: NDArray, recipe: NDArray) -> None:
        self.matrix = sparse.hstack([self.matrix, sparse.csc_array(orthogonal)], format="csc")
        self.to_columns = sparse.hstack([self.to_columns, sparse.csc_array(recipe)], format="csc")
        self._links.resize((self._links.shape[0], self._links.shape[1] + 1))
        self._lower, self.mixed = linalg.block_diag(self._lower, 1.0), self.mixed + 1

    def solve(self, right: NDArray) -> NDArray:
        """The inverse of the basis's cross-products, times `right`."""
        absorbed, rest = np.split(right, [self._links.shape[0]])
        rest = linalg.cho_solve((self._lower.T, False), rest - self._links.T @ absorbed, check_finite=False)
        return np.concatenate([absorbed - self._links @ rest, rest])

    def regress(self, vectors: NDArray, passes: int = 2) -> tuple[NDArray, NDArray]:
        """Least-squares coefficients in this basis, and residuals.

        The second pass recovers the digits that the normal equations lose.
        """
        total: NDArray = np.zeros((self.matrix.shape[1], *vectors.shape[1:]))
        for _ in range(passes):
            step = self.solve(self.matrix.T @ vectors)
            total, vectors = total + step, vectors - self.matrix @ step
        return total, vectors
