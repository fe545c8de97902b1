"""A binary trait's model with no marker: logistic regression, with random effects if it needs them.

The mixed model is fitted by penalised quasi-likelihood, as in Chen et al. (2016), AJHG 98:653. That is REML
for a working response whose residual variances are the inverse weights.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.streamed import StreamedRelationship
from warploci.mixed.steps import bounded_step
from warploci.scan.binary.components import StreamedComponents, WorkingComponents
from warploci.scan.covariance import reml_terms
from warploci.scan.done import Done
from warploci.scan.linear import orthonormal
from warploci.scan.null_models import Fitter, by_relatedness
from warploci.scan.records import TraitGroup
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

_MOST_STEPS = 100
_MOST_NEWTON_STEPS = 30  # separated records move by about one unit of log odds with each
_FIRST_VARIANCE, _LARGEST_VARIANCE = 0.2, 20.0
_SETTLED_LIKELIHOOD, _SETTLED_LOG_ODDS = 1e-3, 1e-3


@dataclass(frozen=True)
class LogisticNull:
    """Host arrays, with a row for each record.

    The score of a column x of records is x @ `residuals`, and its variance is x @ `project`(x).

    Attributes
    ----------
    basis
        Spans the covariates, and is orthonormal under the `weights`.
    log_odds
        As fitted, with the `prediction` of the random effects: the genome's and each sample's.
    residuals
        The trait less its `means`.
    project
        Multiplies an array of shape (records, columns) by the working model's matrix P.
    variances, components
        The random effects' variances, on the scale of log odds, and their matrices. Empty and None without.
    """

    group: TraitGroup
    basis: NDArray[np.float64]
    log_odds: NDArray[np.float64]
    prediction: NDArray[np.float64]
    residuals: NDArray[np.float64]
    project: Callable[[NDArray], NDArray]
    variances: NDArray[np.float64]
    components: WorkingComponents | None = None

    @property
    def means(self) -> NDArray[np.float64]:
        return expit(self.log_odds)

    @property
    def weights(self) -> NDArray[np.float64]:
        return binomial_weights(self.log_odds)

    @property
    def working_response(self) -> NDArray[np.float64]:
        """What the linear (mixed) model with these weights is fitted to. `project` gives the `residuals`."""
        return self.log_odds + self.residuals / self.weights


def binomial_weights(log_odds: NDArray) -> NDArray[np.float64]:
    return np.maximum(expit(log_odds) * expit(-log_odds), 1e-100)


def _weighted_basis(basis: NDArray, weights: NDArray) -> NDArray[np.float64]:
    return basis @ np.linalg.inv(np.linalg.qr(basis * np.sqrt(weights)[:, None], mode="r"))


def _refusal(group: TraitGroup, problem: str, remedy: str) -> InputError:
    return InputError(group.source, problem, remedy, f"column {group.traits[0]!r}")


def fit_logistic(group: TraitGroup) -> LogisticNull:
    """By maximum likelihood, with the covariates alone."""
    cases, basis = group.values[:, 0], orthonormal(group.covariates)
    log_odds, signs = np.full(len(cases), logit(cases.mean())), 1 - 2 * cases
    for _ in range(_MOST_NEWTON_STEPS):
        basis = _weighted_basis(basis, binomial_weights(log_odds))
        step = basis @ (basis.T @ (-signs * expit(signs * log_odds)))
        if np.abs(step).max() < 1e-9:
            break
        loss = np.logaddexp(0, signs * log_odds).sum() * (1 + 1e-12)
        while np.logaddexp(0, signs * (log_odds + step)).sum() > loss:
            step /= 2
        log_odds = log_odds + step
    else:
        certain = np.count_nonzero(signs * log_odds < -20)
        problem = (
            f"the covariates tell cases from controls perfectly in {certain:,} of {len(cases):,} records"
        )
        remedy = (
            "Drop the covariate that does so, or merge or leave out the levels (of the environment too) "
            "that hold only cases or only controls."
        )
        raise _refusal(group, problem, remedy)
    weights = binomial_weights(log_odds)[:, None]
    weighted = weights * basis

    def project(vectors: NDArray) -> NDArray:
        return weights * vectors - weighted @ (weighted.T @ vectors)

    return LogisticNull(
        group, basis, log_odds, np.zeros(len(cases)), cases - expit(log_odds), project, np.empty(0)
    )


def fit_mixed(start: LogisticNull, components: WorkingComponents) -> LogisticNull:
    """Add the random effects, or refit them. Each step moves both the log odds and the variances."""
    group, log_odds, pace = start.group, start.log_odds, 1.0
    variances = (
        start.variances if start.variances.size else np.full(components.random_effects, _FIRST_VARIANCE)
    )
    step = np.zeros_like(variances)
    for _ in range(_MOST_STEPS):
        weights = binomial_weights(log_odds)
        response = log_odds + (group.values[:, 0] - expit(log_odds)) / weights
        components.weigh(weights)
        components.expect(start.basis, response)
        terms = reml_terms(components, np.append(1, variances), start.basis, response)
        prediction = np.hstack(components.times(terms.projected[:, None])[1:]) @ variances
        basis = _weighted_basis(start.basis, weights)
        change = prediction + basis @ (basis.T @ (weights * (response - prediction))) - log_odds
        gradient, previous = terms.gradient[1:], step
        step = bounded_step(gradient, terms.information[1:, 1:], -variances)
        step = np.minimum(step, np.minimum(variances + 1, _LARGEST_VARIANCE - variances))
        settled = gradient @ step < _SETTLED_LIKELIHOOD
        if settled and np.abs(change).max() < _SETTLED_LOG_ODDS:
            break
        log_odds = log_odds + change / max(1, np.abs(change).max() / 2)
        if step @ previous < -0.5 * (previous @ previous):  # with few cases the steps can swing for ever
            pace /= 2
        if not settled:
            variances = variances + pace * step
    else:
        problem = f"the logistic mixed model did not converge, with {int(group.values.sum()):,} cases"
        raise _refusal(group, problem, "Use fewer covariates, or `relatedness: none` with `pcs`.")
    log_odds = log_odds + change
    logger.debug("%s: variances of the log odds, the genomic ones last: %s", group.traits[0], variances)
    return replace(
        start,
        basis=_weighted_basis(start.basis, binomial_weights(log_odds)),
        log_odds=log_odds,
        prediction=prediction,
        residuals=terms.projected,
        project=terms.project,
        variances=variances,
        components=components,
    )


def fit_null(
    group: TraitGroup,
    settings: ScanSettings,
    relationship: Any,
    device: Device,
    start: LogisticNull | None = None,
) -> LogisticNull:
    """`relationship` is among the group's samples, as a matrix on the device or streamed; or None."""
    start = start or fit_logistic(group)
    if relationship is None and not (group.has_repeats and settings.repeats == "random"):
        return start
    kind = StreamedComponents if isinstance(relationship, StreamedRelationship) else WorkingComponents
    return fit_mixed(start, kind(group, settings, relationship, device))


def logistic_nulls(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    *,
    for_pairs: bool = False,
    done: Done | None = None,
) -> Iterator[tuple[NDArray[np.intp], LogisticNull]]:
    """Indexes into `tested` with the model that holds for them.

    No chromosome is left out for pairs, nor yet from a model whose `components` are streamed.
    """
    starts = {group.traits[0]: fit_logistic(group) for group in groups}

    def prepare(group: TraitGroup, _: Any) -> Fitter[tuple[NDArray[np.intp], LogisticNull]]:
        def fit(markers: NDArray[np.intp], relationship: Any) -> Iterator[tuple[NDArray, LogisticNull]]:
            start = starts[group.traits[0]]
            null = fit_null(group, settings, relationship, device, start)
            if markers[0] == 0:  # later folds start from the first, so that a resumed scan can skip them
                starts[group.traits[0]] = replace(start, log_odds=null.log_odds, variances=null.variances)
            yield markers, null

        return fit

    leaves_out = settings.relatedness == "loco" and not for_pairs
    return by_relatedness(
        prepare,
        lambda group: len(group.owner),
        tested,
        background,
        groups,
        settings,
        device,
        leaves_out,
        done,
    )
