"""Average-information REML (Gilmour, Thompson and Cullis 1995), for any form of the linear algebra."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from warploci.errors import some
from warploci.mixed.errors import ModelError
from warploci.mixed.model import RESIDUAL, Factored, Form, not_semidefinite, record_weights

logger = logging.getLogger(__name__)

MOST_STEPS = 100
# The next step's size at which to stop: in standard errors, or else relative to each variance.
_CONVERGED = 1e-5
# Average information converges linearly. Where that is slow, exact curvature repays its cost.
_STEPS_BEFORE_NEWTON = 8
# Steps from above overshoot, so a variance falls at most this far at once, until it is a small share.
_DEEPEST_FALL, _SMALL_SHARE = 0.05, 1e-3
# The log likelihood that a residual of zero would still gain. Each exactly repeated record adds a half.
_UNBOUNDED = 0.1


@dataclass(frozen=True)
class Optimum:
    """The variances, the residual's last. They are `scale` times those at which the model is `factored`."""

    variances: NDArray[np.float64]
    covariance: NDArray[np.float64]  # NaN for a variance of zero
    criterion: float  # -2 log likelihood
    steps: int
    factored: Factored
    scale: float


def _normalised(variances: NDArray, weights: NDArray, least: NDArray) -> NDArray:
    """Scaled to a total of 1, of which `least` are shares. What is barely above those is taken as on them."""
    variances = variances / (variances @ weights)
    return np.where(variances > 1.01 * least, variances, least)


class _Point:
    """The likelihood at some variances, with the response rescaled to suit them, which costs nothing."""

    def __init__(self, form: Form, response: NDArray, weights: NDArray, variances: NDArray) -> None:
        self.variances = _normalised(variances, weights, form.least_variances)
        self.factored, freedom = form.factor(self.variances), form.degrees_of_freedom
        projected = self.factored.project(response[:, None])[:, 0]
        self.scale = float(response @ projected) / freedom
        if not self.scale > 0:
            raise np.linalg.LinAlgError("V is too close to singular")
        self.projected = projected / np.sqrt(self.scale)
        self.criterion = self.factored.log_determinant + freedom * (1 + np.log(2 * np.pi * self.scale))

    def slopes(self, form: Form) -> tuple[NDArray, NDArray]:
        """The log likelihood's gradient, and the average information."""
        working = np.column_stack([*(each.times(self.projected) for each in form.components), self.projected])
        gradient = (self.projected @ working - self.factored.traces()) / 2
        return gradient, working.T @ self.factored.project(working) / 2

    def observed_information(self, average: NDArray) -> NDArray:
        return 2 * average - self.factored.trace_products() / 2


def _inverse(information: NDArray) -> NDArray:
    """Whatever the variances' sizes. Raises `LinAlgError` unless the matrix is positive definite."""
    root = np.linalg.inv(np.linalg.cholesky(information))
    return root.T @ root


def bounded_step(gradient: NDArray, information: NDArray, lowest: NDArray) -> NDArray:
    """The step that maximises the quadratic model, with no entry below `lowest` (an active-set method)."""
    step, free = np.zeros_like(gradient), lowest < 0
    for _ in range(10 * len(step)):
        move = np.zeros_like(step)
        move[free] = _inverse(information[np.ix_(free, free)]) @ (gradient - information @ step)[free]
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


def _is_definite(matrix: NDArray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _not_converged(form: Form, stuck: NDArray[np.bool_], why: str) -> ModelError:
    names = np.array([*(each.name for each in form.components), RESIDUAL])[stuck]
    remedy = "Drop a random term that these records say little about, or check the trait for outliers."
    return ModelError(f"REML did not converge for {some(names)}: {why}", remedy)


def maximise(form: Form, response: NDArray, start: NDArray | None = None) -> Optimum:
    """REML variances of a response whose own variance is near 1. `start` gives their relative sizes."""
    weights = record_weights(form.components)
    least, point_at = form.least_variances, partial(_Point, form, response, weights)
    try:
        point = point_at(1 / weights if start is None else start)
    except np.linalg.LinAlgError:
        raise not_semidefinite(form.components) from None
    for steps in range(MOST_STEPS):
        variances = point.variances
        logger.debug("REML step %d: -2 log L %.8f, shares %s", steps, point.criterion, variances * weights)
        gradient, average = point.slopes(form)
        free = variances > least
        # A component whose predictions are all zero has no average information.
        information = average + np.diag(1e-12 * (average.diagonal() + weights**2))
        if steps >= _STEPS_BEFORE_NEWTON:
            newton = np.where(
                np.outer(free, free), point.observed_information(average), np.diag(information.diagonal())
            )
            information = newton if _is_definite(newton) else information
        lowest = np.maximum(np.where(variances * weights > _SMALL_SHARE, _DEEPEST_FALL * variances, 0), least)
        step = bounded_step(gradient, information, lowest - variances)
        target = _normalised(variances + step, weights, least)
        step = target - variances
        settled = step @ information @ step < _CONVERGED**2 or (np.abs(step) <= _CONVERGED * variances).all()
        if settled and (target > least)[free].all():
            if not free[-1] and -gradient[-1] * least[-1] > _UNBOUNDED:
                problem = f"the terms explain the records exactly, or to {least[-1]:g} of their variance"
                raise ModelError(problem, "Check for duplicated records, or means copied to each record.")
            return _finish(form, point, average, steps)
        # The criterion is a sum over records of differences that the residual divides.
        worst = point.criterion + 1e-13 * len(response) / variances[-1]
        del point  # its matrices make room for the next
        point = _search(form, point_at, variances, target, worst)  # noqa: F841
    raise _not_converged(form, step != 0, f"it was still moving after {MOST_STEPS} steps")


def _search(
    form: Form, point_at: Callable[[NDArray], _Point], variances: NDArray, target: NDArray, worst: float
) -> _Point:
    """The first point, halving the way back from `target`, whose criterion is no worse."""
    for _ in range(30):
        try:
            if (point := point_at(target)).criterion <= worst:
                return point
        except np.linalg.LinAlgError:
            logger.debug("V is not positive definite at %s", target)
        target = (variances + target) / 2
    raise _not_converged(form, variances > form.least_variances, "no step raises the likelihood")


def _finish(form: Form, point: _Point, average: NDArray, steps: int) -> Optimum:
    free = point.variances > form.least_variances
    covariance, block = np.full_like(average, np.nan), np.ix_(free, free)
    information = point.observed_information(average)[block]
    if not _is_definite(information):
        raise _not_converged(form, free, "the likelihood is flat or has no maximum where it stopped")
    covariance[block] = point.scale**2 * _inverse(information)
    variances = np.where(free, point.scale * point.variances, 0)
    return Optimum(variances, covariance, point.criterion, steps, point.factored, point.scale)
