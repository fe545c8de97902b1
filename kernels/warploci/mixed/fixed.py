"""A well-conditioned basis for the fixed effects, without the aliased columns."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

# Cross-products square the condition number, so columns nearer than this to the others (a squared sine)
# are settled on the records themselves.
_DOUBTFUL = 1e-6
_ALIASED = 1e-9
_PANEL = 128


def _clear_columns(gram: NDArray) -> tuple[NDArray[np.intp], NDArray]:
    """The unit columns that are far from all before them, and the Cholesky factor of their products."""
    lower = np.zeros_like(gram)
    for start in range(0, len(gram), _PANEL):
        end = min(start + _PANEL, len(gram))
        panel = gram[start:, start:end] - lower[start:, :start] @ lower[start:end, :start].T
        for j in range(start, end):
            column = panel[j - start :, j - start] - lower[j:, start:j] @ lower[j, start:j]
            if column[0] > _DOUBTFUL:
                lower[j:, j] = column / np.sqrt(column[0])
    clear = np.flatnonzero(lower.diagonal())
    return clear, lower[np.ix_(clear, clear)]


class FixedBasis:
    """`matrix` is X times `to_columns`: it has full rank, whatever the covariates' units and offsets.

    A column that is a combination of others is `aliased`. Its row of `to_columns` is zero.
    """

    def __init__(self, columns: sparse.csc_array) -> None:
        lengths = np.sqrt(columns.power(2).sum(axis=0))
        scales = 1 / np.where(lengths > 0, lengths, 1)
        unit = columns @ sparse.diags_array(scales, shape=(len(scales), len(scales)))
        clear, self._lower = _clear_columns((unit.T @ unit).toarray())
        self.matrix = unit[:, clear]
        self.to_columns = sparse.eye_array(len(scales), format="csr").multiply(scales).tocsc()[:, clear]
        self.aliased = lengths == 0
        for j in np.setdiff1d(np.flatnonzero(lengths), clear):
            coefficients, rest = self.regress(unit[:, [j]].toarray())
            length = np.linalg.norm(rest)
            self.aliased[j] = length < _ALIASED
            if not self.aliased[j]:
                recipe = -(self.to_columns @ coefficients)
                recipe[j] += scales[j]
                self._append(rest / length, recipe / length)
        # log |X'X| of the columns as given, less that of the basis
        kept = np.flatnonzero(~self.aliased)
        self.log_scale = -2 * float(np.linalg.slogdet(self.to_columns[kept].toarray())[1])

    def _append(self, orthogonal: NDArray, recipe: NDArray) -> None:
        self.matrix = sparse.hstack([self.matrix, sparse.csc_array(orthogonal)], format="csc")
        self.to_columns = sparse.hstack([self.to_columns, sparse.csc_array(recipe)], format="csc")
        self._lower = linalg.block_diag(self._lower, 1.0)

    def regress(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        """Least-squares coefficients in this basis, and residuals."""
        total: NDArray = np.zeros((self.matrix.shape[1], *vectors.shape[1:]))
        for _ in range(2):  # the second pass recovers the digits that the normal equations lose
            step = linalg.cho_solve((self._lower.T, False), self.matrix.T @ vectors, check_finite=False)
            total, vectors = total + step, vectors - self.matrix @ step
        return total, vectors
