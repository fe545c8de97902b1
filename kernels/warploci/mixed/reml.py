"""Average-information REML (Gilmour, Thompson and Cullis 1995), for any form of the linear algebra."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warploci.errors import some
from warploci.mixed.errors import ModelError
from warploci.mixed.forms.base import Factored, Form, complete_products
from warploci.mixed.steps import Axes, definite_inverse, is_definite, made_definite

logger = logging.getLogger(__name__)

MOST_STEPS = 200
# The next step's size at which to stop: in standard errors, or else relative to each variance.
_CONVERGED, _CONVERGED_WITH_PROBES = 1e-5, 0.2
_UNSEEN = 1e-9  # of a record's variance: the axes of a G that is nearly zero turn for ever
# Average information converges linearly. Where that is slow, the gradients tell the rest of the curvature.
_STEPS_BEFORE_SECANTS = 3
# The log likelihood that a residual of zero would still gain. Each exactly repeated record adds a half.
_UNBOUNDED = 0.1


@dataclass(frozen=True)
class Optimum:
    """The parameters are `scale` times those at which the model is `factored`, but zero on their floors."""

    parameters: NDArray[np.float64]
    covariance: NDArray[np.float64]
    criterion: float  # -2 log likelihood
    steps: int
    factored: Factored
    weights: NDArray[np.float64]
    scale: float


def _normalised(form: Form, parameters: NDArray) -> NDArray:
    """Scaled to a total of 1, of which the floors are shares."""
    parameters = form.structure.clipped(parameters, form.floors)
    return form.structure.clipped(parameters / form.structure.total(parameters), form.floors)


class _Point:
    """The likelihood at some parameters, with the response rescaled to suit them, which costs nothing."""

    def __init__(self, form: Form, response: NDArray, parameters: NDArray) -> None:
        self.parameters, freedom = _normalised(form, parameters), form.degrees_of_freedom
        self.factored = form.factor(self.parameters)
        projected = self.factored.project(response[:, None])
        self.scale = float(response @ projected[:, 0]) / freedom
        if not self.scale > 0:
            raise np.linalg.LinAlgError("V is too close to singular")
        self.projected = projected / np.sqrt(self.scale)
        self.criterion = self.factored.log_determinant + freedom * (1 + np.log(2 * np.pi * self.scale))

    def slopes(self, form: Form) -> tuple[NDArray, NDArray, NDArray]:
        """The log likelihood's gradient, the traces in it, and the average information."""
        working, traces = np.hstack(list(form.structure.images(self.projected))), self.factored.traces()
        squares = self.projected[:, 0] @ working
        # The working variates, weighted by the parameters, add up to the response: one needs no solve.
        rest = np.arange(len(squares)) != (left_out := (squares * self.parameters).argmax())
        average = np.zeros((len(squares),) * 2)
        if rest.any():
            average[np.ix_(rest, rest)] = working[:, rest].T @ self.factored.project(working[:, rest])
        average = complete_products((average + average.T) / 2, int(left_out), self.parameters, squares)
        return (squares - traces) / 2, traces, average / 2


class _Secants:
    """What the average information lacks, as in Dennis, Gay and Welsch (1981), ACM TOMS 7:348."""

    def __init__(self, count: int) -> None:
        self._lacking = np.zeros((count, count))
        self._before: tuple[NDArray, NDArray] | None = None

    def corrected(self, point: _Point, gradient: NDArray, average: NDArray) -> NDArray:
        here, average = (point.scale * point.parameters, gradient / point.scale), average / point.scale**2
        if self._before is not None:
            step, fall = here[0] - self._before[0], self._before[1] - here[1]
            expected = average @ step
            if (size := step @ expected) > 0:
                seen, held = abs(step @ (fall - expected)), abs(step @ self._lacking @ step)
                self._lacking *= seen / held if seen < held else 1
                rest, along = fall - expected - self._lacking @ step, expected / size
                self._lacking += (
                    np.outer(rest, along) + np.outer(along, rest) - rest @ step * np.outer(along, along)
                )
        self._before = here
        return (average + self._lacking) * point.scale**2


def _not_converged(form: Form, stuck: NDArray[np.bool_], why: str) -> ModelError:
    remedy = "Drop a random term that these records say little about, or check the trait for outliers."
    return ModelError(
        f"REML did not converge for {some(dict.fromkeys(form.structure.names[stuck]))}: {why}", remedy
    )


def _ridge(form: Form, axes: Axes, traces: NDArray, information: NDArray) -> NDArray:
    """A component whose predictions are all zero has no average information, and nor have the covariances
    of a term with fewer levels than members. Those get a little of the least that they could be expected to.
    """
    structure = form.structure
    least = np.abs(axes.moves.T @ traces)[structure.is_variance] / np.sqrt(
        [len(each.levels) for each in structure.members]
    )
    least *= structure.covaries
    least = 1e-6 * least[structure.first] * least[structure.second]
    return np.diag(1e-12 * (np.abs(information.diagonal()) + 1) + least)


def maximise(form: Form, response: NDArray, start: NDArray | None = None) -> Optimum:
    """REML for a response whose own variance is near 1. `start` gives the parameters' relative sizes."""
    structure, tolerance = form.structure, _CONVERGED_WITH_PROBES if form.probes else _CONVERGED
    unseen = _UNSEEN * structure.covaries[structure.first] * (structure.first < len(structure.random))
    even = structure.units[structure.first] ** 2 * structure.is_variance
    try:
        point, secants = _Point(form, response, even if start is None else start), _Secants(len(structure))
    except np.linalg.LinAlgError:
        raise structure.not_semidefinite() from None
    for steps in range(MOST_STEPS):
        parameters = point.parameters
        logger.debug(
            "REML step %d: -2 log L %.8f, shares %s", steps, point.criterion, parameters * structure.weights
        )
        gradient, traces, average = point.slopes(form)
        axes = Axes(structure, parameters, gradient, form.floors)
        information = axes.information(average)
        information += (ridge := _ridge(form, axes, traces, information))
        plain = information = made_definite(information)
        if steps >= _STEPS_BEFORE_SECANTS:
            better = axes.information(secants.corrected(point, gradient, average)) + ridge
            better = np.where(np.outer(axes.free, axes.free), better, np.diag(information.diagonal()))
            information = better if is_definite(better) else information
        move = axes.moves @ axes.step(information)
        target = _normalised(form, parameters + move)
        step = np.linalg.solve(axes.moves, target - parameters)
        scales = np.sqrt(axes.sizes[structure.is_variance])
        settled = step @ plain @ step < tolerance**2
        settled |= (
            np.abs(step) <= _CONVERGED * scales[structure.first] * scales[structure.second] + unseen
        ).all()
        if settled and Axes(structure, target, gradient, form.floors).free.sum() >= axes.free.sum():
            return _finish(form, point, axes, average, plain, steps)
        # The criterion is a sum over records of differences that the residual divides.
        residuals = structure.is_variance & (structure.first >= len(structure.random))
        worst = point.criterion + 1e-13 * len(response) / axes.sizes[residuals].min()
        del point  # its matrices make room for the next
        point = _search(form, response, parameters, move, worst)  # noqa: F841
    raise _not_converged(form, step != 0, f"it was still moving after {MOST_STEPS} steps")


def _search(form: Form, response: NDArray, parameters: NDArray, move: NDArray, worst: float) -> _Point:
    """The first point, halving `move`, whose criterion is not known to be worse."""
    for _ in range(30):
        try:
            if not (point := _Point(form, response, parameters + move)).criterion > worst:
                return point
        except np.linalg.LinAlgError:
            logger.debug("V is not positive definite at %s", parameters + move)
        move = move / 2
    raise _not_converged(form, parameters != 0, "no step raises the likelihood")


def _finish(
    form: Form, point: _Point, axes: Axes, average: NDArray, information: NDArray, steps: int
) -> Optimum:
    structure, free = form.structure, axes.free
    pressed = np.where(~free & (structure.first >= len(structure.random)), -axes.gradient * axes.sizes, 0)
    if pressed.max() > _UNBOUNDED:
        problem = f"the terms explain the records exactly, or to {form.floors[-1]:g} of their variance"
        remedy = (
            "Check for duplicated records, means copied to each record, or a trait that is a sum of others."
        )
        raise ModelError(problem, remedy)
    if structure.is_plain and not form.probes:  # else the observed information costs too much
        information = axes.information(2 * average - point.factored.trace_products() / 2)
    if not is_definite(information := information[np.ix_(free, free)]):
        raise _not_converged(form, free, "the likelihood is flat or has no maximum where it stopped")
    moves = point.scale * axes.moves
    covariance = moves[:, free] @ definite_inverse(information) @ moves[:, free].T
    covariance *= 1 + (form.probes and 1 / form.probes)
    parameters = moves @ (axes.sizes * free)
    return Optimum(
        parameters, covariance, point.criterion, steps, point.factored, point.parameters, point.scale
    )
