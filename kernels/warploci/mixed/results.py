"""One analysis of some sets of traits, from their values to tables in their own units."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from warploci.errors import some
from warploci.mixed import analysis, variance_tables
from warploci.mixed.analysis import Estimate, Problem
from warploci.mixed.errors import ModelError
from warploci.mixed.matrices import INTERCEPT
from warploci.mixed.prediction import Estimates
from warploci.mixed.uncertainty import Uncertain
from warploci.mixed.variance_tables import Table
from warploci.mixed.wald import fixed_effects

logger = logging.getLogger(__name__)

_NORMAL = 1e9  # degrees of freedom


@dataclass(frozen=True)
class _Effects:
    """Each with a first axis of sets. `random` and its `errors` (variances) have an array for each member."""

    fixed: Estimates
    tests: NDArray[np.float64]
    random: list[NDArray[np.float64]]
    errors: list[NDArray[np.float64]]
    functions: Estimates


def frame(traits: NDArray, table: Table) -> pd.DataFrame:
    table = {"trait": traits.reshape(-1, 1)} | table
    return pd.DataFrame(
        dict(zip(table, (each.ravel() for each in np.broadcast_arrays(*table.values())), strict=True))
    )


def _finite(freedom: NDArray) -> NDArray:
    return np.where(freedom < _NORMAL, freedom, np.nan)


def _check_distinct(complete: NDArray, traits: NDArray) -> None:
    if len(complete) > 2 * len(traits):
        sizes, axes = np.linalg.eigh(np.cov(complete.T))
        if sizes[0] < 1e-10:
            tied = some(traits[abs(axes[:, 0]) > 1e-4])
            raise ModelError(f"of {tied}, one is a sum of others", "Drop one.")


class Results:
    """`values` has the shape (records, sets, traits), and `traits` (sets, traits) names them.

    `groups` are each record's group for the jackknife, and the groups' names.
    """

    def __init__(
        self, problem: Problem, traits: NDArray, values: NDArray, groups: tuple[NDArray, NDArray] | None
    ) -> None:
        self._problem, self.traits, self._given = problem, traits, values
        self._deviations = deviations = problem.deviations(values)
        if not deviations.all():
            problem_text = f"{some(traits[deviations == 0])} does not vary once the fixed effects are fitted"
            raise ModelError(problem_text, "Check that it is not constant or a copy of a covariate.")
        self._values, self._jackknife = values / deviations, None
        if problem.settings.method == "reml" and traits.shape[1] > 1:
            _check_distinct(self._values[problem.present.all(axis=1), 0], traits[0])
        if problem.settings.variances is not None:
            self._estimate = Estimate(given := analysis.given_parameters(problem, deviations))
            self._parameters, self._covariance = (
                Uncertain(given, given[None], 0),
                np.zeros(given.shape + given.shape[1:]),
            )
            return
        if problem.settings.likelihood_ratios and problem.form.probes:
            raise ModelError(
                "an iterative fit has no likelihood", "Drop `likelihood_ratios`, or set `solver: exact`."
            )
        self._estimate = found = analysis.estimate(problem, self._values)
        # Degrees of freedom need this even with a jackknife, which sees only some of the sampling.
        self._covariance = analysis.analytic_covariance(problem, found)
        if groups is None:
            self._parameters = Uncertain.by_delta_method(found.parameters, self._covariance)
        else:
            self._jackknife = analysis.jackknife(problem, self._values, found, *groups)
            self._parameters = Uncertain.by_jackknife(found.parameters, self._jackknife.replicates)

    @cached_property
    def _effects(self) -> _Effects:
        problem, structure, covariance = self._problem, self._problem.structure, self._covariance
        width = len(problem.matrices.columns)
        terms = [
            term._replace(variables=term.variables | {str(n)}, columns=term.columns + n * width)
            for n in range(self.traits.shape[1])
            for term in problem.matrices.fixed_terms
        ]
        parts = []
        for sets, predictor, scale in analysis.predictors(problem, self._values, self._estimate):
            fixed, tests = fixed_effects(predictor, terms, covariance[sets], scale, bool(problem.form.probes))
            if scale is not None:
                errors = [scale * each[None] for each in predictor.factored.error_variances()]
            elif self._jackknife is None:
                errors = predictor.linear_error_variances(covariance)
            else:
                errors = self._jackknife.random
            varies = (
                predictor.parameters[:, structure.is_variance].T[:, :, None] > 0
                if scale
                else np.ones(len(errors))
            )
            random, errors = (
                [a * b + 0.0 for a, b in zip(each, varies, strict=False)]
                for each in ([each.T for each in predictor.random], errors)
            )
            functions = Estimates(*[np.zeros((len(tests), 0))] * 3)
            if problem.matrices.functions is not None:
                resampled = self._jackknife.functions if self._jackknife else None
                own = covariance[sets] if resampled is None else None
                functions = predictor.estimates(*analysis.design_functions(problem), own)
                functions = functions if resampled is None else functions._replace(variances=resampled)
            parts.append((fixed, [tests], random, errors, functions))
        fixed_parts, (tests,), random, errors, function_parts = (
            [np.concatenate(each) for each in zip(*part, strict=True)] for part in zip(*parts, strict=True)
        )
        return _Effects(Estimates(*fixed_parts), tests, random, errors, Estimates(*function_parts))

    def _by_trait(self, found: Estimates) -> Estimates:
        """With a first axis of traits, in their units."""
        units = self._deviations.reshape(-1, 1)
        values, variances, freedom = (each.reshape(len(units), -1) for each in found)
        return Estimates(values * units, np.maximum(variances, 0) * units**2, freedom)

    def _fixed(self) -> Table:
        values, variances, freedom = self._by_trait(self._effects.fixed)
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * special.stdtr(np.minimum(freedom, _NORMAL), -np.abs(values) / np.sqrt(variances))
        return {
            "term": np.array(self._problem.matrices.columns, object),
            "estimate": values,
            "standard_error": np.sqrt(variances),
            "aliased": np.isnan(values),
            "df": _finite(freedom),
            "p_value": p_values,
        }

    def _tests(self) -> Table:
        names = np.array([term.name for term in self._problem.matrices.fixed_terms], object)
        tests = self._effects.tests.reshape(self.traits.size, len(names), 3)[:, names != INTERCEPT]
        statistic, tested, freedom = tests.transpose(2, 0, 1)
        return {
            "term": names[names != INTERCEPT],
            "statistic": statistic,
            "df": tested.astype(int),
            "denominator_df": _finite(freedom),
            "p_value": special.fdtrc(tested, np.minimum(freedom, _NORMAL), statistic),
        }

    def _joined(self, arrays: list[NDArray], trait: int | None = None) -> NDArray:
        """The random members' arrays side by side, trait after trait; or those of one trait."""
        owners = self._problem.traits[: len(arrays)]
        chosen = np.argsort(owners, kind="stable") if trait is None else np.flatnonzero(owners == trait)
        return np.hstack([np.zeros((len(self.traits), 0)), *(arrays[n] for n in chosen)])

    def _levels(self) -> Table:
        members = self._problem.matrices.structure.random
        return {
            "component": np.repeat(
                np.array([each.name for each in members], object), [len(each.levels) for each in members]
            ),
            "level": np.concatenate([np.zeros(0, object), *(each.levels for each in members)]),
        }

    def _random(self) -> Table:
        structure, effects = self._problem.structure, self._effects
        variances = structure.clipped(self._parameters.values)[:, structure.is_variance]
        priors = self._joined(
            [variances[:, [n]] * each.diagonal() for n, each in enumerate(structure.random)]
        )
        errors, is_best = self._joined(effects.errors), self._problem.settings.prediction == "blup"
        reliability = np.clip(1 - errors / np.where((priors > 0) & is_best, priors, np.nan), 0, 1)
        values, errors, reliability = self._by_trait(
            Estimates(self._joined(effects.random), errors, reliability)
        )
        return self._levels() | {
            "estimate": values,
            "standard_error": np.sqrt(errors),
            "reliability": reliability,
        }

    def _fit(self) -> Table:
        problem, optimum = self._problem, self._estimate.optimum
        of_units = 2 * np.log(self._deviations[0]) @ problem.freedom() + problem.model.basis.log_scale
        return {
            "records": np.resize(problem.present.sum(axis=0), (self.traits.size, 1)),
            "reml_criterion": optimum.criterion + of_units if optimum else np.nan,
            "iterations": optimum.steps if optimum else 0,
            "solver": np.array("iterative" if problem.form.probes else "exact", object),
        }

    def _likelihood_ratios(self) -> Table:
        """The null hypothesis is on a bound, so the statistic is a mixture of two chi-squares."""
        problem, optimum = self._problem, self._estimate.optimum
        if optimum is None or not problem.settings.likelihood_ratios:
            return {}
        found = analysis.likelihood_ratios(problem, self._values, optimum)
        ratios, freedom = np.array(
            [found.get(name, (np.nan, np.nan)) for name in problem.matrices.structure.names]
        ).T
        fewer = np.where(freedom > 1, special.chdtrc(np.maximum(freedom - 1, 1), ratios), ratios == 0)
        return {"likelihood_ratio": ratios, "p_value": (special.chdtrc(freedom, ratios) + fewer) / 2}

    def _of_variances(self, traits: NDArray, parameters: Uncertain, more: Table) -> dict[str, pd.DataFrame]:
        matrices = self._problem.matrices
        return {
            "components": frame(traits, variance_tables.components(matrices, parameters) | more),
            "heritability": frame(traits, variance_tables.heritability(matrices, parameters)),
        }

    def tables(self) -> Mapping[str, pd.DataFrame]:
        problem, traits, (first, second, _) = self._problem, self.traits, self._problem.places
        scales = self._deviations[:, first] * self._deviations[:, second]
        parameters = self._parameters.mapped(lambda each: each * scales)
        self._warn(own := variance_tables.of_each_trait(problem, parameters))
        tables = {
            "fixed": self._fixed(),
            "tests": self._tests(),
            "random": self._random(),
            "fit": self._fit(),
        }
        tables["covariances"] = variance_tables.covariances(problem, parameters, traits)
        if (functions := problem.matrices.functions) is not None:
            found = self._by_trait(self._effects.functions)
            tables[functions.table] = functions.report(found, self._given.reshape(len(self._given), -1))
        frames = {name: frame(traits, table) for name, table in tables.items()}
        return frames | self._of_variances(traits, own, self._likelihood_ratios())

    def conditional_tables(self, name: str) -> Mapping[str, pd.DataFrame]:
        """Of the first trait given the others, under `name`."""
        problem, unit, names = self._problem, self._deviations[0, 0], np.array([name], object)
        parameters = self._parameters.mapped(
            lambda each: unit**2 * variance_tables.conditional(problem, each)
        )
        random, proper = list(self._effects.random), problem.structure.clipped(self._parameters.values[0])
        for own, given, slopes in variance_tables.regressions(problem, proper)[
            : len(problem.structure.terms)
        ]:
            for n, row in zip(own, slopes, strict=True):
                random[n] = random[n] - np.tensordot(row, [random[each] for each in given], 1)
        effects = self._levels() | {"estimate": unit * self._joined(random, 0)}
        fit = self._fit() | {"records": problem.present[:, 0].sum()}
        return self._of_variances(names, parameters, {}) | {
            "random": frame(names, effects),
            "fit": frame(names, fit),
        }

    def _warn(self, parameters: Uncertain) -> None:
        structure, traits = self._problem.matrices.structure, self.traits.ravel()
        for word, found in (("zero", parameters.values == 0), ("negative", parameters.values < 0)):
            if (found := found & structure.is_variance).any():
                names = some(structure.names[found.any(axis=0)], 20)
                logger.warning(
                    "%s: the variance of %s is estimated as %s", some(traits[found.any(axis=1)]), names, word
                )
        if self._problem.unobserved.any():
            names = some(dict.fromkeys(self._problem.structure.names[self._problem.unobserved]))
            logger.warning("Some traits share no level of %s, so that covariance is NA", names)
