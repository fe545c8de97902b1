"""Principal components: the leading eigenvectors of the scaled relationship matrix."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download, use
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.costs import MOST_SAMPLES_FOR_PCA_MATRIX, Shape, of_components
from warploci.genotypes.pruning import prune_by_ld
from warploci.genotypes.relationship import relationship_sum
from warploci.genotypes.streamed import StreamedRelationship

logger = logging.getLogger(__name__)

_MOST_PASSES = 30
_DIGITS = 4  # bytes of each float in the products, which leaves errors near 1e-8
_TOLERANCE = 1e-7  # of a residual, relative to its eigenvalue


@dataclass(frozen=True)
class PrincipalComponents:
    """`vectors` has the shape (samples, components), each of length 1 and with its largest entry positive."""

    values: NDArray[np.float64]
    vectors: NDArray[np.float64]


def _from_matrix(genotypes: Genotypes, count: int, device: Device) -> tuple[Any, Any]:
    matrix = relationship_sum(genotypes, True, device, round_weights=False) / genotypes.shape[0]
    if device.is_gpu:
        return device.xp.linalg.eigh(matrix)
    return device.linalg.eigh(
        matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1), overwrite_a=True
    )


def _by_block_lanczos(genotypes: Genotypes, count: int, seed: int, device: Device) -> tuple[Any, Any]:
    xp, samples = device.xp, genotypes.shape[1]
    random, related = np.random.default_rng(seed), StreamedRelationship(genotypes, True, device, _DIGITS)
    width = (count + 5) // 16 * 16 + 15  # whose digits, with a column of ones, fill whole panels
    passes = min(_MOST_PASSES, samples // width)
    basis, images = xp.empty((2, passes * width, samples))  # a row a vector
    projected, fresh = (
        xp.zeros((passes * width,) * 2),
        device.upload(random.standard_normal((width, samples))),
    )
    for start in range(0, passes * width, width):
        stop = start + width
        for _ in range(2):  # once is not enough when little of a vector is new
            fresh = xp.linalg.qr((fresh - fresh @ basis[:start].T @ basis[:start]).T)[0].T
        basis[start:stop], fresh = fresh, related.times(fresh.T).T / genotypes.shape[0]
        images[start:stop], projected[start:stop, :stop] = fresh, fresh @ basis[:stop].T
        values, mixing = xp.linalg.eigh(projected[:stop, :stop])  # of its lower triangle
        values, mixing = values[-count:], mixing[:, -count:].T
        vectors = mixing @ basis[:stop]
        errors = download(xp.linalg.norm(mixing @ images[:stop] - vectors * values[:, None], axis=1) / values)
        if errors.max() < _TOLERANCE:
            break
    else:
        logger.info(
            "%d components stand too little above the noise to be told apart exactly", (errors > 1e-3).sum()
        )
    return values, vectors.T


def principal_components(
    genotypes: Genotypes,
    count: int = 10,
    *,
    max_r2: float | None = None,
    seed: int = 1,
    device: str | Device = "auto",
    threads: int | None = None,
) -> PrincipalComponents:
    """The first `count` components, or as many as the data has.

    They are of the autosomal markers, and with `max_r2` of those that `prune_by_ld` keeps. Large cohorts need
    no samples x samples matrix.
    """
    genotypes = genotypes.autosomal()
    if max_r2 is not None:
        kept = prune_by_ld(genotypes, max_r2, device=device, threads=threads)
        logger.info("Pruning left %d of %d markers for the PCA", kept.sum(), len(kept))
        genotypes = genotypes.subset(markers=kept) if kept.any() else genotypes
    markers, samples = genotypes.shape
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    count = max(1, min(count, samples - 1, markers))
    small = samples <= MOST_SAMPLES_FOR_PCA_MATRIX
    with use(device, threads, of_components(Shape(markers, samples)).cpu_seconds) as chosen:
        found = (
            _from_matrix(genotypes, count, chosen)
            if small
            else _by_block_lanczos(genotypes, count, seed, chosen)
        )
        values, vectors = (download(part[..., -count:])[..., ::-1] for part in found)
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
    return PrincipalComponents(values.copy(), vectors * signs)
