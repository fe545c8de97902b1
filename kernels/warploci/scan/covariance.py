"""The shape of the records' covariance under the null model, where one variance ratio is not enough.

Records of one sample share an effect. In a robust test by environment, the residual variance changes with the
environment, and the samples and their genomes have random slopes on it. The scan keeps these variances in
proportion, and refits only the genomic share of the whole.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky
from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.mixed.krylov import Product
from warploci.mixed.steps import bounded_step
from warploci.scan.records import TraitGroup

logger = logging.getLogger(__name__)

MOST_RECORD_PAIRS = 100_000_000  # summed over the samples
_FEWEST_RECORDS = 10  # that a residual variance of its own rests on
_KNOT_QUANTILES = (0, 0.02, 0.15, 0.5, 0.85, 0.98, 1)
_MOST_STEPS, _SETTLED = 25, 1e-3
_PROBES = 24
_MOST_PATTERNS = 10


@dataclass(frozen=True)
class Covariance:
    """`whitening` (sparse, by sample) makes all but the genomic part the identity.

    The genomic part is proportional to K times, elementwise, `loadings` @ `loadings`.T.
    """

    whitening: Any
    loadings: NDArray[np.float64]


def _variance_shapes(environment: NDArray) -> NDArray[np.float64]:
    """Columns that sum to 1: a level each, or hat functions over a number. Small levels are pooled."""
    values, counts = np.unique(environment, return_counts=True)
    if environment.dtype.kind != "f" or len(values) == 2:
        shapes = environment[:, None] == values[counts >= _FEWEST_RECORDS]
        rest = ~shapes.any(axis=1)
        if rest.sum() >= _FEWEST_RECORDS or not shapes.size:
            return np.column_stack([shapes, rest]).astype(float)
        return np.where(rest[:, None], 1 / shapes.shape[1], shapes)
    spread = [
        q for q in _KNOT_QUANTILES if q in (0, 1) or min(q, 1 - q) * len(environment) >= 2 * _FEWEST_RECORDS
    ]
    knots = np.unique(np.quantile(environment, spread, method="nearest"))
    return np.column_stack([np.interp(environment, knots, height) for height in np.eye(len(knots))])


def _slopes(environment: NDArray) -> NDArray[np.float64]:
    """What random slopes multiply, with a mean square of about 1."""
    columns = (
        environment[:, None]
        if environment.dtype.kind == "f"
        else environment[:, None] == np.unique(environment)
    )
    columns = columns - columns.mean(axis=0)
    if columns.shape[1] == 2:
        columns = columns[:, :1]
    return columns / np.sqrt((columns**2).sum(axis=1).mean())


def _patterns(group: TraitGroup, environment: NDArray, related: Product | None) -> tuple[NDArray, NDArray]:
    """The main ways in which samples differ over many environments, and those that relatives share.

    Both have the shape (records, patterns). Environments that resemble each other make the interaction's
    terms vary together, as in a factor-analytic model. Without these, its test would count too many
    independent degrees of freedom.
    """
    _, level = np.unique(environment, return_inverse=True)
    shape, none = (len(group.samples), level.max() + 1), np.empty((len(level), 0))
    count = min(shape[1] - 1, _MOST_PATTERNS, shape[0] // _FEWEST_RECORDS)
    if group.is_binary or shape[1] < 3 or not count:
        return none, none
    trait, covariates = (
        group.values[:, 0],
        group.covariates / np.abs(group.covariates).max(axis=0).clip(1e-300),
    )
    residual = trait - covariates @ np.linalg.lstsq(covariates, trait)[0]
    spread = np.sqrt(np.bincount(level, residual**2) / np.bincount(level)).clip(1e-6 * residual.std())
    totals, counts = (
        sparse.csr_array((each, (group.owner, level)), shape).toarray()
        for each in (residual, np.ones(len(level)))
    )
    means = totals / np.maximum(counts, 1) / spread
    sizes, axes = np.linalg.eigh(means.T @ means)
    patterns, shared = axes[:, -count:], np.empty((shape[1], 0))
    if related is not None:
        genomic, ways = np.linalg.eigh(means.T @ (related(means) - means))
        shared = (ways * np.sqrt(np.maximum(genomic, 0)))[:, genomic > 0][:, -count:]
        # Turned so that neither the whole nor its heritable part has covariances between patterns.
        excess = np.sqrt(np.maximum(sizes[-count:] - sizes[0], 1e-3 * sizes[-1]))
        patterns = patterns * excess @ np.linalg.svd((patterns / excess).T @ shared)[0]
    patterns, shared = ((each * spread[:, None])[level] for each in (patterns, shared))
    return patterns / np.sqrt((patterns**2).mean(axis=0)), shared / np.sqrt((shared**2).sum(axis=1).mean())


def _among_samples(relationship: Any, group: TraitGroup, device: Device) -> Product | None:
    """Multiplies by the samples' relationships, with a mean diagonal of 1."""
    if callable(relationship):
        firsts, sizes = np.flatnonzero(np.diff(group.owner, prepend=-1)), np.bincount(group.owner)
        return lambda vectors: relationship((vectors / sizes[:, None])[group.owner])[firsts]
    if relationship is None:
        return None
    return lambda vectors: download(relationship @ device.upload(vectors) / relationship.diagonal().mean())


class _Blocks:
    """Matrices with a block for each sample, held as the entries of one sparse pattern."""

    def __init__(self, group: TraitGroup) -> None:
        sizes = np.bincount(group.owner)
        if (sizes**2).sum() > MOST_RECORD_PAIRS:
            problem = f"a sample has {sizes.max():,} records, too many to fit an effect for each sample"
            raise InputError(group.source, problem, "Average the records of each sample and environment.")
        widths, first = sizes[group.owner], np.cumsum(sizes) - sizes
        self.starts = np.append(0, np.cumsum(widths))
        self.rows = np.repeat(np.arange(len(widths)), widths)
        self.columns = first[group.owner[self.rows]] + np.arange(len(self.rows)) - self.starts[self.rows]
        self._of_size = [
            self.starts[first[sizes == size], None, None] + np.arange(size * size).reshape(size, size)
            for size in np.unique(sizes)
        ]

    def matrix(self, entries: NDArray) -> sparse.csr_array:
        return sparse.csr_array((entries, self.columns, self.starts), shape=(len(self.starts) - 1,) * 2)

    def is_definite(self, entries: NDArray) -> bool:
        return all(np.linalg.eigvalsh(entries[places]).min() > 0 for places in self._of_size)

    def whitening(self, entries: NDArray, squared: bool = False) -> NDArray:
        """The entries of the inverse Cholesky factor T, or of T'T."""
        out = np.empty_like(entries)
        for places in self._of_size:
            blocks = entries[places]
            root = blocks**-0.5 if blocks.shape[1] == 1 else np.linalg.inv(np.linalg.cholesky(blocks))
            out[places] = root.mT @ root if squared else root
        return out


Inverse = tuple[Callable[[NDArray], NDArray], list[float]]  # multiplies by inverse(V); tr(inverse(V) Vi)


class Components:
    """The matrices Vi: those with a block for each sample (residuals first), then the genomic ones."""

    def __init__(self, group: TraitGroup, robust: bool, relationship: Any, device: Device) -> None:
        self.blocks, self.device = _Blocks(group), device
        rows, columns, ones = self.blocks.rows, self.blocks.columns, np.ones((len(group.owner), 1))
        environment = group.environment if robust else None
        shapes = ones if environment is None else _variance_shapes(environment)
        self.residuals = shapes.shape[1]
        self.entries = [shape[rows] * (rows == columns) for shape in shapes.T]
        self.loadings = [ones] if environment is None else [ones, _slopes(environment)]
        if group.has_repeats:
            self.entries.append(np.ones(len(rows)))
        if group.has_repeats and environment is not None:
            if environment.dtype.kind == "f":
                self.entries.append(self.loadings[1][rows, 0] * self.loadings[1][columns, 0])
            else:
                if (same := environment[rows] == environment[columns]).sum() > len(ones):
                    self.entries.append(same.astype(float))
                patterns, shared = _patterns(group, environment, _among_samples(relationship, group, device))
                self.entries += [each[rows] * each[columns] for each in patterns.T]
                self.loadings += [shared] * bool(shared.size)
        self.genomic = []
        if relationship is not None and not callable(relationship):
            owner = device.upload(group.owner)
            by_record = relationship[owner[:, None], owner] / relationship.diagonal().mean()
            self.genomic = [by_record * (each @ each.T) for each in map(device.upload, self.loadings)]

    def times(self, vectors: NDArray) -> list[NDArray]:
        related = [download(matrix @ self.device.upload(vectors)) for matrix in self.genomic]
        return [self.blocks.matrix(each) @ vectors for each in self.entries] + related

    def by_sample(self, variances: NDArray) -> Any:
        return sum(variance * each for variance, each in zip(variances, self.entries, strict=False))

    def inverse(self, variances: NDArray) -> Inverse:
        if not self.genomic:
            entries = self.blocks.whitening(self.by_sample(variances), squared=True)
            return self.blocks.matrix(entries).__matmul__, [entries @ each for each in self.entries]
        upload, inverse = self.device.upload, self.dense_inverse(variances)
        entries = download(inverse[upload(self.blocks.rows), upload(self.blocks.columns)])
        traces = [entries @ each for each in self.entries] + [
            float(inverse.ravel() @ each.ravel()) for each in self.genomic
        ]
        return lambda vectors: download(inverse @ upload(vectors)), traces

    def dense_inverse(self, variances: NDArray) -> Any:
        upload = self.device.upload
        places = upload(self.blocks.rows), upload(self.blocks.columns)
        whole: Any = sum(
            float(variance) * each
            for variance, each in zip(variances[len(self.entries) :], self.genomic, strict=True)
        )
        whole[places] += upload(self.by_sample(variances))
        return Cholesky(whole, self.device).inverse()


class RemlTerms(NamedTuple):
    """`project` multiplies by REML's matrix P, and `projected` is P y."""

    project: Callable[[NDArray], NDArray]
    projected: NDArray
    gradient: NDArray
    information: NDArray


def reml_terms(components: Components, variances: NDArray, basis: NDArray, response: NDArray) -> RemlTerms:
    """The restricted likelihood's gradient and average information."""
    solve, traces = components.inverse(variances)
    weighted = solve(basis)
    absorbed = weighted @ np.linalg.inv(np.linalg.cholesky(basis.T @ weighted)).T

    def project(vectors: NDArray) -> NDArray:
        return solve(vectors) - absorbed @ (absorbed.T @ vectors)

    projected = project(response)
    images = components.times(np.column_stack([projected, absorbed]))
    working = np.column_stack([image[:, 0] for image in images])
    gradient = (projected @ working - traces + [np.vdot(absorbed, image[:, 1:]) for image in images]) / 2
    information = working.T @ project(working) / 2
    information += np.diag(1e-6 * information.diagonal() + 1e-12)
    return RemlTerms(project, projected, gradient, information)


def fit_variances(components: Components, basis: NDArray, residual: NDArray) -> NDArray:
    """Average-information REML, only as far as these nuisance variances matter."""
    own, others = (
        components.residuals,
        len(components.entries) + len(components.genomic) - components.residuals,
    )
    diagonal = components.blocks.rows == components.blocks.columns
    spreads = np.array([np.average(residual**2, weights=each[diagonal]) for each in components.entries[:own]])
    floors = np.append(1e-3 * np.maximum(spreads, 1e-3), np.zeros(others))
    variances = (
        np.append(spreads * (0.6 if others else 1), np.full(others, 0.4 * spreads.min() / max(others, 1)))
        + floors
    )
    for _ in range(_MOST_STEPS):
        terms = reml_terms(components, variances, basis, residual)
        gradient, information = terms.gradient, terms.information
        step = bounded_step(gradient, information, np.maximum(0.2 * variances, floors) - variances)
        variances = variances + step
        if gradient @ step < _SETTLED:
            break
    return variances


def _split_by_moments(
    components: Components, entries: NDArray, basis: NDArray, residual: NDArray, related: Product
) -> tuple[NDArray, NDArray]:
    """Take the genomic variances out of blocks that were fitted without them.

    They come from the products of different samples' residuals (Haseman-Elston), in one pass over the
    genotypes.
    """
    blocks = components.blocks
    root = blocks.matrix(blocks.whitening(entries))
    absorbed = np.linalg.qr(root @ basis)[0]

    def project(vectors: NDArray) -> NDArray:
        return vectors - absorbed @ (absorbed.T @ vectors)

    probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(basis), _PROBES))
    vectors = project(np.column_stack([root @ residual, probes]))
    weighted, shapes, images = root.T @ vectors, [], []
    for loadings in components.loadings:
        shapes.append((loadings[blocks.rows] * loadings[blocks.columns]).sum(axis=1))
        spread = related(np.hstack([each[:, None] * weighted for each in loadings.T]))
        whole = (spread.reshape(len(basis), -1, _PROBES + 1) * loadings[:, :, None]).sum(axis=1)
        images.append(project(root @ (whole - blocks.matrix(shapes[-1]) @ weighted)))
    moments = np.array([(vectors * image).sum(axis=0) for image in images])
    probed = np.array([image[:, 1:].ravel() for image in images])
    gram = probed @ probed.T / _PROBES
    genomic = bounded_step(
        moments[:, 0] - moments[:, 1:].mean(axis=1), gram + 1e-9 * np.eye(len(gram)), np.zeros(len(gram))
    )
    while True:  # as much as leaves a tenth of every block's variance
        rest = entries - genomic @ shapes
        if blocks.is_definite(rest - 0.1 * entries):
            return rest, genomic
        genomic *= 0.9


def fit_covariance(
    group: TraitGroup, basis: NDArray, residual: NDArray, robust: bool, relationship: Any, device: Device
) -> Covariance:
    """For one trait, given an orthonormal `basis` of the covariates and its least-squares `residual`.

    `relationship` is None, the matrix of the samples, or a function that multiplies records by theirs.
    """
    components = Components(group, robust, relationship, device)
    residual, blocks = residual / residual.std(), components.blocks
    variances = fit_variances(components, basis, residual)
    entries, genomic = components.by_sample(variances), variances[len(components.entries) :]
    if callable(relationship):
        entries, genomic = _split_by_moments(components, entries, basis, residual, relationship)
    logger.debug("%s: null variances %s, of which genomic %s", group.traits[0], variances, genomic)
    loadings = components.loadings[0]
    if genomic[1:].sum() > 1e-4:
        shares = np.sqrt(genomic / genomic.sum())
        loadings = np.hstack([share * each for share, each in zip(shares, components.loadings, strict=True)])
        sizes, axes = np.linalg.eigh(loadings.T @ loadings)  # no more columns than there are environments
        loadings = loadings @ axes[:, sizes > 1e-9 * sizes[-1]]
    return Covariance(blocks.matrix(blocks.whitening(entries)), loadings)
