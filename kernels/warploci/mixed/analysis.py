"""From a design's matrices and some traits to parameters, effects and their uncertainty.

All is in units of each trait's least-squares residual deviation. Arrays have a first axis of sets: traits
that are fitted each on its own, or one set of traits that are fitted jointly.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.pipeline import Progress
from warploci.device.select import Device
from warploci.errors import some, suggest
from warploci.mixed import quadratic
from warploci.mixed.engine import Model
from warploci.mixed.errors import ModelError
from warploci.mixed.forms.base import Factored, Form
from warploci.mixed.forms.record_space import RecordSpace
from warploci.mixed.matrices import Matrices
from warploci.mixed.prediction import Predictor
from warploci.mixed.reml import Optimum
from warploci.mixed.settings import ModelSettings
from warploci.mixed.structure import Structure

logger = logging.getLogger(__name__)

# Where trace products are differences, a prior of zero is raised to this many times its floor.
_LEAST_PRIOR = 1e5


def _check_names(given: Iterable[str], names: NDArray, key: str) -> None:
    for name in given:
        if name not in names:
            raise ModelError(
                f"`{key}` names {name!r}, which is no component", suggest(name, dict.fromkeys(names))
            )


class Problem:
    """Matrices, and which traits of a set each record has (records, traits). It serves any number of sets."""

    def __init__(
        self, matrices: Matrices, present: NDArray[np.bool_], settings: ModelSettings, sets: int = 1
    ) -> None:
        self._fits = sets if settings.method == "reml" or settings.prediction == "blup" else 1
        self.matrices, self.present, self.settings, self.device = matrices, present, settings, Device()
        for each in matrices.structure.random:
            if len(each.levels) < 2:
                raise ModelError(
                    f"the component {each.name!r} has only the level {some(each.levels)}", "Drop it."
                )
        self.fixed, self.structure = matrices.stacked(present)
        self.model = Model(self.fixed, self.structure, settings.solver, settings.seed)
        self.traits = np.array([each.trait for each in self.structure.members])
        self.unobserved = (
            self.model.unobserved if settings.variances is None else np.zeros(len(self.structure), bool)
        )

    def derived(self, matrices: Matrices, present: NDArray[np.bool_]) -> "Problem":
        other = Problem(matrices, present, self.settings)
        other.device = self.device
        return other

    @cached_property
    def form(self) -> Form:
        return self.model.form(self.device, self._fits)

    def stack(self, values: NDArray) -> NDArray:
        """From (records, sets, traits) to (stacked records, sets)."""
        return values[:, :, 0] if values.shape[2] == 1 else values.transpose(2, 0, 1)[self.present.T]

    def freedom(self) -> NDArray[np.int64]:
        """Of each trait's least-squares residuals."""
        return self.present.sum(axis=0) - (~self.model.basis.aliased).reshape(self.present.shape[1], -1).sum(
            axis=1
        )

    def deviations(self, values: NDArray) -> NDArray[np.float64]:
        """Of those residuals, shape (sets, traits). Zero if a trait does not vary."""
        responses = self.stack(values)
        ends = np.cumsum(self.present.sum(axis=0))[:-1]
        lengths = np.array(
            [np.linalg.norm(each, axis=0) for each in np.split(self.model.basis.regress(responses)[1], ends)]
        )
        found = lengths.T / np.sqrt(np.maximum(self.freedom(), 1))
        return found * (found > 1e-13 * np.nanmax(np.abs(values), axis=0))

    def factor(self, parameters: NDArray, raised: float = 1) -> tuple[Factored, NDArray]:
        """At the nearest parameters that the form can take, which it also returns."""
        floors = self.form.floors if raised == 1 else np.minimum(self.form.floors * raised, 1e-3)
        parameters = self.structure.clipped(parameters, floors * self.structure.total(parameters))
        try:
            return self.form.factor(parameters), parameters
        except np.linalg.LinAlgError:
            raise self.structure.not_semidefinite() from None

    @cached_property
    def at_priors(self) -> tuple[Factored, NDArray]:
        structure, settings = self.structure, self.settings
        _check_names(settings.priors, structure.names, "priors")
        usual = np.where(structure.is_variance, 1.0, settings.method == "minque1")
        priors = np.array(
            [settings.priors.get(name, each) for name, each in zip(structure.names, usual, strict=True)],
            float,
        )
        priors *= self.traits[structure.first] == self.traits[structure.second]
        _check_semidefinite(structure, priors, "priors")
        return self.factor(priors, 1 if isinstance(self.form, RecordSpace) else _LEAST_PRIOR)

    @cached_property
    def single(self) -> "Problem":
        """That of one trait."""
        return self if self.present.shape[1] == 1 else self.derived(self.matrices, self.present[:, :1])

    @cached_property
    def quadratic(self) -> quadratic.Quadratic:
        if self.settings.method == "henderson3":
            return quadratic.henderson(self.single.model)
        return quadratic.minque(self.single.model, self.single.at_priors[0])

    @cached_property
    def places(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each parameter's two traits, and the parameter of a single trait's model that it stands for."""
        numbers = {each.name: n for n, each in enumerate(self.matrices.structure.members)}
        own, structure = np.array([numbers[each.name] for each in self.structure.members]), self.structure
        single = self.matrices.structure.index[own[structure.first], own[structure.second]]
        return self.traits[structure.first], self.traits[structure.second], single


def _check_semidefinite(structure: Structure, parameters: NDArray, key: str) -> None:
    for n, span in enumerate(structure.spans):
        sizes = structure.axes(parameters, span)[1]
        if not sizes[-1] >= -1e-9 * abs(sizes[0]) or (n >= len(structure.terms) and sizes[-1] <= 0):
            problem = f"the `{key}` of {structure.members[span.start].name!r} are not those of any effects"
            raise ModelError(problem, "Give variances above zero, and correlations between -1 and 1.")


def given_parameters(problem: Problem, deviations: NDArray) -> NDArray[np.float64]:
    """Those that `variances` sets."""
    structure, given, (first, second, _) = problem.structure, problem.settings.variances or {}, problem.places
    names, count = problem.matrices.structure.names, problem.present.shape[1]
    _check_names(given, names, "variances")
    if lacking := [name for name in names if name not in given]:
        raise ModelError(f"`variances` lacks {some(lacking)}", "Give one for each component.")
    blocks = {name: np.array(given[name], object, ndmin=2) for name in names}
    for name, block in blocks.items():
        is_numeric = block.shape == (count, count) and all(isinstance(each, Real) for each in block.flat)
        if not is_numeric or (
            name in names[problem.matrices.structure.is_variance] and (block != block.T).any()
        ):
            wanted = "one number" if count == 1 else f"a symmetric matrix of {count} rows and columns"
            raise ModelError(f"`variances` of {name!r} is not {wanted}", "Correct it.")
    # A covariance of two components has the first one's trait in its rows.
    parameters = np.array(
        [
            float(blocks[names[n]][(a, b) if name == names[n] else (b, a)])
            for name, a, b, n in zip(structure.names, *problem.places, strict=True)
        ]
    ) / (deviations[:, first] * deviations[:, second])
    _check_semidefinite(structure, parameters[0], "variances")
    return parameters


@dataclass
class Estimate:
    """`parameters` has the shape (sets, parameters). REML takes one set at a time, and has an `optimum`."""

    parameters: NDArray[np.float64]
    optimum: Optimum | None = None
    by_traits: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))


def estimate(problem: Problem, values: NDArray, start: NDArray | None = None) -> Estimate:
    if problem.settings.method == "reml":
        residuals = problem.model.basis.regress(problem.stack(values))[1]
        optimum = problem.model.maximise(problem.form, residuals[:, 0], start)
        return Estimate(optimum.parameters[None], optimum)
    residuals = problem.single.model.basis.regress(values.reshape(len(values), -1))[1]
    by_traits = quadratic.estimate(problem.quadratic, residuals.reshape(values.shape))
    return Estimate(by_traits[:, *problem.places], by_traits=by_traits)


def analytic_covariance(problem: Problem, found: Estimate) -> NDArray[np.float64]:
    """Of the parameters, shape (sets, parameters, parameters). Negative variances count as zero in it."""
    if found.optimum is not None:
        return found.optimum.covariance[None] * np.outer(~problem.unobserved, ~problem.unobserved)
    first, second, single = problem.places
    proper = np.zeros_like(found.by_traits)
    proper[:, first, second, single] = proper[:, second, first, single] = problem.structure.clipped(
        found.parameters
    )
    whole = quadratic.sampling_covariance(
        problem.single.model, problem.quadratic, proper, problem.settings.seed
    )
    return whole[:, first, second, single][:, :, first, second, single]


def predictors(
    problem: Problem, values: NDArray, found: Estimate
) -> Iterator[tuple[slice, Predictor, float | None]]:
    """For some of the sets at a time. With BLUP, also the parameters' size relative to the weights."""
    model, responses, kind = problem.model, problem.stack(values), problem.settings.prediction
    if kind != "blup":
        yield (
            slice(None),
            Predictor(model, *problem.at_priors, responses, found.parameters, kind == "aup"),
            None,
        )
        return
    for n, parameters in enumerate(problem.structure.clipped(found.parameters)):
        if found.optimum is None:
            (factored, weights), scale = problem.factor(parameters), 1.0
        else:
            factored, weights, scale = found.optimum.factored, found.optimum.weights, found.optimum.scale
        yield slice(n, n + 1), Predictor(model, factored, weights, responses[:, [n]], parameters[None]), scale


def design_functions(problem: Problem) -> tuple[sparse.csr_array, dict[int, sparse.csr_array]]:
    """The design's functions for one trait after another, as a `Predictor` takes them."""
    assert problem.matrices.functions is not None
    (fixed, random, *_), units = problem.matrices.functions, np.eye(problem.present.shape[1])
    return sparse.csr_array(sparse.kron(units, fixed)), {
        n: sparse.csr_array(sparse.kron(units[:, [each.trait]], random[each.name]))
        for n, each in enumerate(problem.structure.random)
        if each.name in random
    }


class _Scatter:
    """The jackknife's variance of values near `centre`, over the replicates that have them."""

    def __init__(self, centre: NDArray) -> None:
        self._centre, self._count = centre, np.zeros(centre.shape[-1])
        self._sum, self._squares = np.zeros_like(centre), np.zeros_like(centre)

    def add(self, values: NDArray, present: NDArray) -> None:
        moved = (values - self._centre) * present
        self._count += present
        self._sum += moved
        self._squares += moved * moved

    def variances(self) -> NDArray[np.float64]:
        count = np.where(self._count > 1, self._count, np.nan)
        return (count - 1) / count * (self._squares - self._sum**2 / count)


class Jackknife(NamedTuple):
    """The parameters without each group. Linear predictions also get variances, and so may the functions."""

    replicates: NDArray[np.float64]
    random: list[NDArray[np.float64]]
    functions: NDArray[np.float64] | None


def jackknife(
    problem: Problem, values: NDArray, found: Estimate, groups: NDArray, labels: NDArray
) -> Jackknife:
    functions, replicates = problem.matrices.functions, []
    with_functions = functions is not None and bool(functions.random)

    def effects(
        own: Problem, its_values: NDArray, its_estimate: Estimate
    ) -> Iterator[tuple[NDArray, NDArray]]:
        if problem.settings.prediction != "blup":
            _, predictor, _ = next(predictors(own, its_values, its_estimate))
            for member, each in zip(own.structure.random, predictor.random, strict=True):
                yield each.T, member.recorded() | (member.relationship is not None)
            if with_functions:
                yield (each := predictor.values(*design_functions(own))), np.ones(each.shape[1], bool)

    scatters = [_Scatter(each) for each, _ in effects(problem, values, found)]
    progress = Progress("Jackknife", len(labels))
    for n, label in enumerate(labels):
        kept = groups != n
        try:
            own = problem.derived(problem.matrices.of_records(kept), problem.present[kept])
            if len(own.structure) != len(problem.structure):
                raise ModelError("a group of residuals loses a trait", "")
            again = estimate(own, values[kept], found.optimum.weights if found.optimum else None)
        except ModelError as error:
            raise ModelError(f"without {label!r}, {error.args[0]}", "Jackknife over other groups.") from None
        replicates.append(again.parameters)
        for scatter, each in zip(scatters, effects(own, values[kept], again), strict=True):
            scatter.add(*each)
        progress.advance()
    variances = [each.variances() for each in scatters]
    of_functions = variances.pop() if variances and with_functions else None
    return Jackknife(np.array(replicates), variances, of_functions)


def likelihood_ratios(problem: Problem, values: NDArray, optimum: Optimum) -> dict[str, tuple[float, int]]:
    """For each component, twice the log likelihood that it adds, and the parameters that go with it."""
    found, structure = {}, problem.structure
    names = np.array([each.name for each in structure.members])
    for name in (each.name for each in problem.matrices.structure.random):
        kept = (names[structure.first] != name) & (names[structure.second] != name)
        ratio = 0.0
        if optimum.parameters[~kept].any():
            reduced = estimate(
                problem.derived(problem.matrices.without(name), problem.present),
                values,
                optimum.weights[kept],
            )
            ratio = max(reduced.optimum.criterion - optimum.criterion, 0) if reduced.optimum else np.nan
        found[name] = ratio, int((~kept & ~problem.unobserved).sum())
    return found
