"""Newton steps that keep variances positive, and covariance matrices positive semidefinite."""

import numpy as np
from numpy.typing import NDArray

from warploci.mixed.structure import Structure, is_above, pairs_of

# Steps from above overshoot, so a variance falls at most this far at once, until it is a small share.
_DEEPEST_FALL, _SMALL_SHARE = 0.05, 1e-3


def definite_inverse(information: NDArray) -> NDArray:
    """Whatever the variances' sizes. Raises `LinAlgError` unless the matrix is positive definite."""
    root = np.linalg.inv(np.linalg.cholesky(information))
    return root.T @ root


def bounded_step(gradient: NDArray, information: NDArray, lowest: NDArray) -> NDArray:
    """The step that maximises the quadratic model, with no entry below `lowest` (an active-set method)."""
    step, free = np.zeros_like(gradient), lowest < 0
    for _ in range(10 * len(step)):
        move = np.zeros_like(step)
        move[free] = definite_inverse(information[np.ix_(free, free)]) @ (gradient - information @ step)[free]
        room = np.divide(lowest - step, move, out=np.full_like(step, np.inf), where=move < 0)
        step += min(1, room.min()) * move
        if room.min() < 1:
            step[room.argmin()], free[room.argmin()] = lowest[room.argmin()], False
            continue
        pull = np.where(free, 0, gradient - information @ step)
        if pull.max() <= 0:
            break
        free[pull.argmax()] = True
    return step


def is_definite(matrix: NDArray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def made_definite(matrix: NDArray) -> NDArray:
    """The same, unless the error of an iterative solution has made small eigenvalues negative."""
    if is_definite(matrix):
        return matrix
    scales = np.sqrt(np.abs(matrix.diagonal()))
    sizes, axes = np.linalg.eigh(matrix / np.outer(scales, scales))
    return axes * np.maximum(sizes, 1e-10 - sizes[0]) @ axes.T * np.outer(scales, scales)


class Axes:
    """Coordinates in which each term's G is diagonal, so that its bounds are those of single variances.

    Column k of `moves` is what coordinate k adds to the parameters. A variance that is not `free` is on its
    floor, and so is a covariance of two such. The boundary is curved: a covariance with a variance on its
    floor must raise that variance, which `bending` charges for.
    """

    def __init__(self, structure: Structure, parameters: NDArray, gradient: NDArray, floors: NDArray) -> None:
        count, own = len(structure), structure.is_variance
        self.moves, sizes, lowest = np.zeros((count, count)), np.zeros(count), np.zeros(count)
        for span, floor in zip(structure.spans, floors, strict=True):
            (axes, variances), index = structure.axes(parameters, span), structure.index[span, span]
            bound = ~is_above(variances, floor)
            if bound.sum() > 1:  # any axes would do, and these show which of them the likelihood wants
                slopes = structure.block(gradient / (2 - own), span)
                axes[:, bound] = (
                    axes[:, bound] @ np.linalg.eigh(axes[:, bound].T @ slopes @ axes[:, bound])[1]
                )
            for a, b in pairs_of(len(axes)):
                move = np.outer(axes[:, a], axes[:, b])
                self.moves[index, index[a, b]] = move if a == b else move + move.T
            sizes[index.diagonal()], lowest[index.diagonal()] = np.where(bound, floor, variances), floor
        self.gradient, self.sizes, self._own = self.moves.T @ gradient, sizes, own
        larger, smaller = (structure.index[each, each] for each in (structure.first, structure.second))
        self.free = (sizes > lowest)[larger]
        self.bending = np.where(~own & self.free, np.maximum(-2 * self.gradient[smaller], 0), 0)
        self.bending /= np.maximum(sizes[larger], 1e-300)
        lowest = np.maximum(np.where(sizes > _SMALL_SHARE, _DEEPEST_FALL * sizes, 0), lowest)
        self._lowest = np.where(own, lowest - sizes, -np.inf)

    def information(self, of_parameters: NDArray) -> NDArray:
        return self.moves.T @ of_parameters @ self.moves + np.diag(self.bending)

    def step(self, information: NDArray) -> NDArray:
        step, moving = np.zeros(len(information)), self.free | self._own
        step[moving] = bounded_step(
            self.gradient[moving], information[np.ix_(moving, moving)], self._lowest[moving]
        )
        return step
