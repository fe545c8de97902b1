"""One model for a trait, chosen from its loci: their effects given each other, and the variance they explain.

Selection and the fit of the random effects take turns, as in Segura et al. (2012), Nature Genetics 44:825.
"""

import logging
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.scan.findings.clumping import Clumper
from warploci.scan.findings.random_effects import Covariance, Fitter, RandomEffects
from warploci.scan.findings.selection import (
    Products,
    cholesky_in_order,
    select_terms,
    term_tail,
    with_required,
)
from warploci.scan.findings.terms import KINDS, Term, TermColumns, Variable, fixed_variables
from warploci.scan.hits import TAIL, probabilities
from warploci.scan.inputs import Inputs
from warploci.scan.records import TraitGroup, group_traits
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

MOST_MODELS = 100
MOST_CANDIDATE_COLUMNS = 2000
_MOST_CANDIDATE_VALUES = 1 << 27  # columns times records
_MOST_MODEL_COLUMNS, _SAMPLES_A_COLUMN = 500, 4
_MOST_ROUNDS = 6

_TEXT = ["trait", "kind", "marker1", "marker2", "coding", "variable", "level"]
_NUMBERS = ["beta", "standard_error", "p_value", TAIL, "beta_in_level", "standard_error_in_level"]
_NUMBERS += ["term_df", "term_p_value", "share"]
_EFFECT_TYPES = (
    dict.fromkeys(_TEXT, "string") | dict.fromkeys(_NUMBERS, float) | {"index1": int, "index2": int}
)
_VARIANCE_TYPES = {"trait": "string", "kind": "string", "terms": float, "variance": float, "share": float}


def _candidates(
    loci: pd.DataFrame, columns: TermColumns, most: int
) -> tuple[dict[Term, float], dict[Term, NDArray]]:
    """The strongest loci with their entry thresholds, and the columns of all the terms that they need."""
    entry: dict[Term, float] = {}
    held: dict[Term, NDArray] = {}
    for test, first, second, least in loci[["test", "index1", "index2", "entry"]].itertuples(index=False):
        if sum(each.shape[1] for each in held.values()) >= most:
            logger.warning("%s: only the strongest %d loci are candidates", loci["trait"].iloc[0], len(entry))
            break
        entry[term := Term(test, tuple(sorted({first, second})))] = least
        held |= {
            each: columns.of(each) for each in with_required([term], columns.genotypic) if each not in held
        }
    return entry, held


def _places(blocks: list[NDArray], start: int = 0) -> list[NDArray[np.intp]]:
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return np.split(start + np.arange(edges[-1]), edges[1:-1])


def _products(covariance: Covariance, fixed: NDArray, held: dict[Term, NDArray], is_binary: bool) -> Products:
    whole = np.column_stack([*held.values(), covariance.response - covariance.response.mean(), fixed])
    gram, own = whole.T @ covariance.solve(whole), whole.shape[1] - fixed.shape[1]
    covariates = Term("covariates", ())
    places = dict(zip(held, _places(list(held.values())), strict=True))
    places[covariates] = np.arange(own, whole.shape[1])
    rest = Products(gram, gram.diagonal(), places, None if is_binary else len(whole)).given([covariates])
    return Products(rest.gram[:own, :own], rest.sizes[:own], places, rest.freedom)


def _choose(
    group: TraitGroup, loci: pd.DataFrame, columns: TermColumns, fixed: NDArray, fit: Fitter
) -> tuple[dict[Term, NDArray], Covariance]:
    """The model's terms with their columns, and the covariance that is fitted beside them."""
    entry, held = _candidates(
        loci, columns, min(MOST_CANDIDATE_COLUMNS, _MOST_CANDIDATE_VALUES // len(fixed))
    )
    most = min(_MOST_MODEL_COLUMNS, min(len(group.owner) - fixed.shape[1], len(fixed)) // _SAMPLES_A_COLUMN)

    def model_of(terms: list[Term]) -> dict[Term, NDArray]:
        return {term: held[term] for term in with_required(terms, columns.genotypic)}

    # Fitted without any locus, the random effects would take up the strongest and hide it.
    chosen, seen = list(entry)[:1], []
    if sum(each.shape[1] for each in model_of(chosen).values()) > most:
        chosen = []
    while True:
        covariance = fit(np.hstack([fixed, *model_of(chosen).values()]))
        products = _products(covariance, fixed, held, group.is_binary)
        better, was_cut = select_terms(products, entry, chosen, columns.genotypic, most)
        seen.append(set(chosen))
        if (set(better) in seen and len(better) <= len(chosen)) or len(seen) == _MOST_ROUNDS:
            break
        chosen = better
    if was_cut:
        logger.warning("%s: the joint model stops at its limit of %d effects", group.traits[0], most)
    return model_of(chosen), covariance


class _Estimates:
    """Generalised least squares. A column that repeats those before it has no estimate."""

    def __init__(self, design: NDArray, covariance: Covariance, is_binary: bool) -> None:
        plain = design.T @ design
        lower = cholesky_in_order(plain, plain.diagonal())
        self.usable = lower.diagonal() > 0
        # For each of the others, the coefficients that cancel. An effect that leans on them is unknown.
        self._aliases = np.eye(len(plain))[:, ~self.usable]
        self._aliases[self.usable] = -np.linalg.solve(
            lower[np.ix_(self.usable, self.usable)].T, lower[np.ix_(~self.usable, self.usable)].T
        )
        lengths = np.sqrt(plain.diagonal()[self.usable])
        scaled, mean = design[:, self.usable] / lengths, covariance.response.mean()
        weighted = covariance.solve(np.column_stack([scaled, covariance.response - mean]))
        inverse = np.linalg.inv(scaled.T @ weighted[:, :-1])
        slopes = inverse @ (scaled.T @ weighted[:, -1])
        self.freedom, self.scale = None, 1.0
        if not is_binary:
            self.freedom = len(design) - len(slopes)
            residual = covariance.response - mean - scaled @ slopes
            self.scale = residual @ covariance.solve(residual[:, None])[:, 0] / self.freedom
        self.beta, self.errors = np.zeros(len(plain)), np.zeros_like(plain)
        self.beta[self.usable] = slopes / lengths
        self.beta[0] += mean
        self.errors[np.ix_(self.usable, self.usable)] = self.scale * inverse / np.outer(lengths, lengths)
        # What each column adds to the variance of the fitted values, after those before it.
        self.added = np.append(0, (self.beta[1:] @ lower[1:, 1:]) ** 2 / (len(design) - 1))

    def _tail(self, wald: float, tested: int) -> float:
        return term_tail(wald, tested, self.freedom or 1, self.freedom) if tested else np.nan

    def contrast(self, columns: NDArray, weights: NDArray) -> tuple[float, float, float]:
        """The estimate, its standard error and -log10 p."""
        variance = weights @ self.errors[np.ix_(columns, columns)] @ weights
        leans = np.abs(weights @ self._aliases[columns]) > 1e-6 * (
            np.abs(weights) @ np.abs(self._aliases[columns])
        )
        if (leans & np.isin(np.flatnonzero(~self.usable), columns)).any() or not variance > 0:
            return np.nan, np.nan, np.nan
        estimate = weights @ self.beta[columns]
        return estimate, np.sqrt(variance), self._tail(estimate**2 / variance, 1)

    def of_term(self, columns: NDArray) -> dict[str, float]:
        own = columns[self.usable[columns]]
        wald = self.beta[own] @ np.linalg.solve(self.errors[np.ix_(own, own)], self.beta[own])
        p_value = probabilities(np.array(self._tail(wald, len(own))))
        return {"term_df": len(own), "term_p_value": float(p_value), "share": self.added[columns].sum()}


def _effect(estimates: _Estimates, columns: NDArray, weights: NDArray) -> dict[str, float]:
    return dict(zip(("beta", "standard_error", TAIL), estimates.contrast(columns, weights), strict=True))


def _term_rows(
    term: Term, places: dict[Term, NDArray], columns: TermColumns, estimates: _Estimates
) -> Iterator[dict[str, Any]]:
    own, codings = places[term], [":".join(each) for each in columns.codings(term)]
    if not term.test.endswith("gxe"):
        for n, coding in enumerate(codings):
            yield {"coding": coding} | _effect(estimates, own[n : n + 1], np.ones(1))
        return
    assert columns.environment is not None
    name, _, levels, contrasts = columns.environment
    main = places[Term("gwas" if term.test == "gxe" else "epistasis", term.markers)][:1]
    for coding, (level, weights) in product(codings, zip(levels, contrasts, strict=True)):
        row = {"coding": coding, "variable": name, "level": level} | _effect(estimates, own, weights)
        if level is not None:
            whole = estimates.contrast(np.append(main, own), np.append(1, weights))
            row |= {"beta_in_level": whole[0], "standard_error_in_level": whole[1]}
        yield row


def _fit_trait(
    inputs: Inputs, group: TraitGroup, loci: pd.DataFrame, settings: ScanSettings, fit: Fitter
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows of its effects and of its variances."""
    fixed: list[tuple[str, Variable]] = fixed_variables(inputs.records, inputs.components, group, settings)
    fixed.sort(key=lambda each: list(KINDS).index(each[0]))
    environment = next((each for kind, each in fixed if kind == "environment"), None)
    columns = TermColumns(inputs.tested, group, environment, settings.pair_test == "genotypic")
    blocks = [each.columns for _, each in fixed]
    model, covariance = _choose(group, loci, columns, np.hstack(blocks), fit)
    terms = sorted(model, key=lambda term: list(KINDS).index(term.test))
    blocks += [model[term] for term in terms]
    estimates, places = _Estimates(np.hstack(blocks), covariance, group.is_binary), _places(blocks)

    effects: list[dict[str, Any]] = []
    for (kind, variable), own in zip(fixed, places, strict=False):
        shared = {"kind": kind, "variable": variable.name, "index1": -1, "index2": -1} | estimates.of_term(
            own
        )
        for level, weights in zip(variable.levels, variable.contrasts, strict=True):
            effects.append(shared | {"level": level} | _effect(estimates, own, weights))
    of_terms, names = dict(zip(terms, places[len(fixed) :], strict=True)), inputs.tested.markers["marker"]
    for term, own in of_terms.items():
        shared = {"kind": KINDS[term.test], "index1": term.markers[0], "index2": term.markers[-1]}
        shared |= {f"marker{end}": names.iloc[marker] for end, marker in enumerate(term.markers, 1)}
        shared |= estimates.of_term(own)
        effects += [shared | row for row in _term_rows(term, of_terms, columns, estimates)]

    kinds = pd.Series([estimates.added[own].sum() for own in places[1:]], dtype=float).groupby(
        [kind for kind, _ in fixed[1:]] + [KINDS[term.test] for term in terms] or np.empty(0), sort=False
    )
    variances = [{"kind": kind, "terms": len(each), "variance": each.sum()} for kind, each in kinds]
    variances += [
        {"kind": kind, "variance": estimates.scale * each} for kind, each in covariance.variances.items()
    ]
    total, trait = sum(row["variance"] for row in variances), {"trait": group.traits[0]}
    logger.info("%s: the joint model has %d terms, from %d loci", group.traits[0], len(terms), len(loci))
    return (
        [trait | row | {"share": row["share"] / total} for row in effects],
        [trait | row | {"share": row["variance"] / total} for row in variances],
    )


def joint_models(
    inputs: Inputs,
    settings: ScanSettings,
    loci: pd.DataFrame,
    by_environment: bool,
    clumper: Clumper,
    device: Device,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The effects and the variances, for the traits with the strongest of the loci from `find_loci`."""
    loci = loci[loci[TAIL] >= loci["entry"]].sort_values(TAIL, ascending=False, kind="stable")
    traits = loci["trait"].unique()
    if len(traits) > MOST_MODELS:
        logger.warning("Of %d traits with loci, the strongest %d get a joint model", len(traits), MOST_MODELS)
    effects: list[dict[str, Any]] = []
    variances: list[dict[str, Any]] = []
    if wanted := set(traits[:MOST_MODELS]):
        random_effects = RandomEffects(inputs.background, settings, clumper, device)
        for group in group_traits(inputs.records, inputs.tested, settings, by_environment, inputs.components):
            for one in (each for each in group.one_by_one() if each.traits[0] in wanted):
                own = loci[loci["trait"] == one.traits[0]]
                leads = own.loc[own["index1"] == own["index2"], "index1"].unique()[:MOST_CANDIDATE_COLUMNS]
                rows = _fit_trait(inputs, one, own, settings, random_effects.fitter(one, leads))
                effects, variances = effects + rows[0], variances + rows[1]
    tables = [
        pd.DataFrame(rows, columns=list(types))
        .astype(types)
        .sort_values("trait", kind="stable", ignore_index=True)
        for rows, types in ((effects, _EFFECT_TYPES), (variances, _VARIANCE_TYPES))
    ]
    tables[0]["p_value"] = probabilities(tables[0][TAIL].to_numpy())
    return tables[0], tables[1]
