"""The scan's random effects for one trait, fitted again beside the loci of a joint model."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import spsolve_triangular
from scipy.special import expit

from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.streamed import StreamedRelationship
from warploci.scan.binary.components import StreamedComponents, WorkingComponents, among_records
from warploci.scan.binary.null import binomial_weights, fit_null
from warploci.scan.covariance import Components, fit_variances
from warploci.scan.findings.clumping import Clumper
from warploci.scan.linear import LinearModel, orthonormal
from warploci.scan.matrix_free import GenomicOperator, fit_spectrum
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import Relationships, among, is_exact
from warploci.scan.settings import MOST_EXACT_SAMPLES, ScanSettings

logger = logging.getLogger(__name__)

RANDOM_KINDS = ("polygenic", "polygenic_x_environment", "sample", "sample_x_environment", "residual")
LOGISTIC_VARIANCE = np.pi**2 / 3


class Covariance(NamedTuple):
    """`solve` multiplies records by inverse(V), and `variances` is what each random effect adds among them.

    For a binary trait, `response` is the working one. Otherwise both hold up to one common factor.
    """

    response: NDArray[np.float64]
    solve: Callable[[NDArray], NDArray]
    variances: dict[str, float]


Fitter = Callable[[NDArray], Covariance]  # from the columns of the fixed effects


def _variances(components: Components, variances: NDArray) -> dict[str, float]:
    """Each matrix counts by the variance that it is expected to give among the records."""
    diagonal = components.blocks.rows == components.blocks.columns
    count, own = int(diagonal.sum()), len(components.entries)
    sums = [(each[diagonal].sum(), each.sum()) for each in components.entries]
    sums += [(float(each.trace()), float(each.sum())) for each in components.genomic]
    sums += [(count, 0)] * (len(variances) - len(sums))  # streamed relationships are scaled so
    added = variances * [(trace - total / count) / (count - 1) for trace, total in sums]
    genomic, of_samples = (  # all but the first of each are by environment
        np.add.reduceat(each, [0, 1]) if len(each) > 2 else each
        for each in (added[own:], added[components.residuals : own])
    )
    return {
        **dict(zip(RANDOM_KINDS[:2], genomic, strict=False)),
        **dict(zip(RANDOM_KINDS[2:4], of_samples, strict=False)),
        "residual": added[: components.residuals].sum(),
    }


def _quantitative(group: TraitGroup, settings: ScanSettings, relationship: Any, device: Device) -> Fitter:
    if settings.repeats == "independent":
        relationship, group = among_records(relationship, group, device), group.as_independent()
    components = Components(group, settings.gxe_errors == "robust", relationship, device)
    values = group.values[:, 0]

    def fit(design: NDArray) -> Covariance:
        basis = orthonormal(design)
        residual = values - basis @ (basis.T @ values)
        variances = fit_variances(components, basis, residual / (residual.std() or 1))
        return Covariance(values, components.inverse(variances)[0], _variances(components, variances))

    return fit


def _without_a_matrix(
    group: TraitGroup, settings: ScanSettings, relationship: StreamedRelationship, device: Device
) -> Fitter:
    """Here all of the genomic variance counts as polygenic, and all the rest as residual."""
    slots = np.arange(len(group.owner)) - np.searchsorted(group.owner, group.owner)

    def fit(design: NDArray) -> Covariance:
        model = LinearModel(replace(group, covariates=design), settings, True, relationship, device)
        random, root = np.random.default_rng(settings.seed), model.whitening
        ratios = np.exp(fit_spectrum(model, GenomicOperator(model, relationship), random).log_ratios)
        operator = GenomicOperator(
            model.with_residuals(group.traits, model.residuals, design[:, :0]), relationship
        )

        def solve(vectors: NDArray) -> NDArray:
            whitened = device.upload(vectors if root is None else root @ vectors)
            solved = download(operator.solve(whitened, ratios))
            return solved if root is None else root.T @ solved

        # The root has a block for each sample, so a column for each slot shows all of its inverse.
        rest = (
            1.0
            if root is None
            else (spsolve_triangular(root, np.eye(slots.max() + 1)[slots]) ** 2).sum() / len(slots)
        )
        polygenic = ratios[0] / (model.loadings**2).sum(axis=1).mean()
        return Covariance(group.values[:, 0], solve, {"polygenic": polygenic, "residual": rest})

    return fit


def _binary(group: TraitGroup, settings: ScanSettings, related: Any, device: Device) -> Fitter:
    kind = StreamedComponents if isinstance(related, StreamedRelationship) else WorkingComponents
    components, cases = kind(group, settings, related, device), group.values[:, 0]

    def with_firth(design: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Firth (1993), Biometrika 80:27, with the random effects' variances as they are without loci."""
        null, basis = fit_null(group, settings, related, device), orthonormal(design)
        log_odds = null.log_odds
        for _ in range(200):
            weights, means = binomial_weights(log_odds), expit(log_odds)
            leverages = (np.linalg.qr(basis * np.sqrt(weights)[:, None])[0] ** 2).sum(axis=1)
            response = log_odds + (cases - means + leverages * (0.5 - means)) / weights
            components.weigh(weights)
            solved = components.inverse(np.append(1, null.variances))[0](np.column_stack([basis, response]))
            sums = basis.T @ solved
            projected = solved[:, -1] - solved[:, :-1] @ np.linalg.solve(sums[:, :-1], sums[:, -1])
            change = response - projected / weights - log_odds
            if np.abs(change).max() < 1e-6:
                break
            log_odds = log_odds + change / max(1.5, np.abs(change).max() / 2)
        return response, weights, null.variances

    def fit(design: NDArray) -> Covariance:
        try:
            null = fit_null(replace(group, covariates=design), settings, related, device)
            response, weights, variances = null.working_response, null.weights, null.variances
        except InputError:
            logger.warning(
                "%s: loci separate cases from controls, so Firth's penalty is used", group.traits[0]
            )
            response, weights, variances = with_firth(design)
        components.weigh(weights)
        variances = np.append(1, variances)
        on_liability = _variances(components, variances) | {"residual": LOGISTIC_VARIANCE}
        return Covariance(response, components.inverse(variances)[0], on_liability)

    return fit


class RandomEffects:
    """The loci may lie on any chromosome, so none is left out of the relationships, but only the loci."""

    def __init__(
        self, background: Genotypes, settings: ScanSettings, clumper: Clumper, device: Device
    ) -> None:
        self._background, self._settings, self._clumper, self._device = background, settings, clumper, device

    @cached_property
    def _of_everyone(self) -> Relationships:
        return Relationships(self._background, self._settings, self._device)

    def _left_out(self, leads: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Markers linked to a locus would compete with it. At most half go, the strongest loci's first."""
        first = self._clumper.around(
            leads if self._settings.relatedness == "loco" else leads[:0], self._background
        )
        return first < np.partition(first, len(first) // 2)[len(first) // 2]

    def fitter(self, group: TraitGroup, leads: NDArray[np.intp]) -> Fitter:
        """For a group of one trait, and the tested markers that lead its loci."""
        settings, device, fitter = self._settings, self._device, _binary if group.is_binary else _quantitative
        if settings.relatedness == "none":
            return fitter(group, settings, None, device)
        left_out = self._left_out(leads)
        own = self._background.subset(markers=~left_out, samples=group.samples)
        if not is_exact(len(group.owner), settings, device):
            streamed = StreamedRelationship(own, settings.grm == "scaled", device)
            return (_binary if group.is_binary else _without_a_matrix)(group, settings, streamed, device)
        if self._background.shape[1] > MOST_EXACT_SAMPLES:
            return fitter(group, settings, Relationships(own, settings, device).whole, device)
        return fitter(
            group, settings, among(self._of_everyone.without(left_out), group.samples, device), device
        )
