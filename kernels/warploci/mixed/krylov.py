"""Iterative methods for many columns at once, each step one product with a symmetric matrix."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.errors import WarplociError

logger = logging.getLogger(__name__)

Product = Callable[[Any], Any]
TOLERANCE = 1e-4  # of a residual, relative to its right side: a z score is then right to about as much
_MOST_STEPS = 500


def _dots(left: Any, right: Any) -> Any:
    return np.einsum("ij,ij->j", left, right) if isinstance(left, np.ndarray) else (left * right).sum(axis=0)


def conjugate_gradients(
    times: Product,
    right: Any,
    device: Device,
    precondition: Product | None = None,
    start: Any = None,
    tolerance: float = TOLERANCE,
) -> Any:
    """The solutions of A x = `right`, column by column, for a positive definite A.

    The multiple of `start` that is nearest to them is the first guess.
    """
    xp, goal = device.xp, tolerance**2 * _dots(right, right)
    solution, residual = xp.zeros_like(right), right.copy()
    if start is not None:
        image = times(start)
        length = _dots(start, right) / xp.maximum(_dots(start, image), 1e-300)
        solution, residual = length * start, right - length * image
    direction, size = xp.zeros_like(right), 1.0
    for step in range(_MOST_STEPS):
        moving = ~(_dots(residual, residual) <= goal)
        if not moving.any():
            logger.debug("Conjugate gradients took %d steps for %d columns", step, right.shape[1])
            return solution
        guess = residual if precondition is None else precondition(residual)
        size, previous = _dots(residual, guess), size
        direction *= size / xp.maximum(previous, 1e-300)
        direction += guess
        image = times(direction)
        length = moving * size / xp.maximum(_dots(direction, image), 1e-300)
        solution += length * direction
        residual -= length * image
    raise WarplociError(
        "The mixed model did not converge. Add principal components (`pcs`), or set `mixed_model: exact`."
    )


class Lanczos:
    """Gauss quadrature for v' f(A) v, for each column v of `start` (Golub and Meurant 2010, chapter 7)."""

    def __init__(self, times: Product, start: Any, device: Device) -> None:
        self._times, self._xp = times, device.xp
        self._sizes = download(_dots(start, start))
        self._previous, self._current = 0.0, start / device.upload(self._sizes**0.5)
        self._diagonal: list[NDArray] = []
        self._beside: list[NDArray] = []
        self._coupling: Any = 0.0

    def step(self) -> tuple[Any, Any]:
        """Returns the vectors that were multiplied, and their images."""
        vectors, images = self._current, self._times(self._current)
        own = _dots(vectors, images)
        fresh = images - own * vectors - self._coupling * self._previous
        self._coupling = self._xp.sqrt(_dots(fresh, fresh))
        self._previous, self._current = vectors, fresh / self._xp.maximum(self._coupling, 1e-300)
        self._diagonal.append(download(own))
        self._beside.append(download(self._coupling))
        return vectors, images

    def rule(self) -> tuple[NDArray, NDArray]:
        """Nodes and weights, each of shape (columns, steps)."""
        steps = np.arange(len(self._diagonal))
        matrices = np.zeros((len(self._sizes), len(steps), len(steps)))
        matrices[:, steps, steps], matrices[:, steps[1:], steps[:-1]] = (
            np.transpose(self._diagonal),
            np.transpose(self._beside)[:, :-1],
        )
        nodes, vectors = np.linalg.eigh(matrices)
        return nodes.clip(0), self._sizes[:, None] * vectors[:, 0] ** 2


def power_times(times: Product, power: float, vectors: Any, device: Device) -> Any:
    """A^`power` times the vectors, by a Chebyshev series, for an A with no eigenvalue below 1."""
    lanczos = Lanczos(times, vectors[:, :2], device)
    for _ in range(12):
        lanczos.step()
    reach = 1.1 * lanczos.rule()[0].max() - 1
    series = np.polynomial.chebyshev.chebinterpolate(
        lambda x: (1 + reach * (x + 1) / 2) ** power, _MOST_STEPS
    )
    previous, current, total = None, vectors, float(series[0]) * vectors
    for weight in series[1 : np.count_nonzero(np.abs(series) > 10 * TOLERANCE * series[0])]:
        image = (times(current) - current) * (2 / float(reach)) - current
        previous, current = current, image if previous is None else 2 * image - previous
        total += float(weight) * current
    return total
