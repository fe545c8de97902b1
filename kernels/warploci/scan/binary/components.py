"""The covariance of a logistic mixed model's working response, with or without the relationship matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.genotypes.streamed import StreamedRelationship
from warploci.mixed.krylov import conjugate_gradients
from warploci.scan.covariance import Components, Covariance, Inverse
from warploci.scan.records import TraitGroup
from warploci.scan.settings import ScanSettings

_PROBES = 15


def among_records(relationship: Any, group: TraitGroup, device: Device) -> Any:
    owner = device.upload(group.owner)
    return None if relationship is None else relationship[owner[:, None], owner]


class WorkingComponents(Components):
    """The first matrix holds the inverse weights, and its variance is 1.

    With a genomic effect, `latest_inverse` is the inverse covariance that was last made, on the device.
    """

    def __init__(self, group: TraitGroup, settings: ScanSettings, relationship: Any, device: Device) -> None:
        if settings.repeats == "independent" and group.has_repeats:
            relationship = among_records(relationship, group, device)
            group = group.as_independent()
        super().__init__(group, settings.gxe_errors == "robust", relationship, device)
        del self.entries[1 : self.residuals]
        self.residuals, self.random_effects = 1, len(self.entries) + len(self.genomic) - 1
        self.latest_inverse: Any = None

    def weigh(self, weights: NDArray) -> None:
        self.entries[0] = (self.blocks.rows == self.blocks.columns) / weights[self.blocks.rows]

    def expect(self, *right_sides: NDArray) -> None:
        """Name the arrays that the next inverse will be multiplied by."""

    def dense_inverse(self, variances: NDArray) -> Any:
        self.latest_inverse = super().dense_inverse(variances)
        return self.latest_inverse

    def covariance(self, variances: NDArray) -> Covariance:
        """The loadings carry the genomic variances, which are kept just above zero."""
        genomic = np.maximum(variances[len(self.entries) :], 1e-8)
        scaled = [np.sqrt(variance) * each for variance, each in zip(genomic, self.loadings, strict=False)]
        whitening = self.blocks.matrix(self.blocks.whitening(self.by_sample(variances)))
        return Covariance(whitening, np.hstack(scaled or self.loadings[:1]))


class StreamedComponents(WorkingComponents):
    """By conjugate gradients, with traces from random probes (Zhou et al. 2018, Nat Genet 50:1335)."""

    def __init__(
        self, group: TraitGroup, settings: ScanSettings, relationship: StreamedRelationship, device: Device
    ) -> None:
        super().__init__(group, settings, None, device)
        self.relationship, self._group = relationship, group
        self.random_effects += len(self.loadings)
        self._probes = np.random.default_rng(settings.seed).choice([-1.0, 1.0], (len(group.owner), _PROBES))
        self._expected: tuple[NDArray, ...] = ()

    def expect(self, *right_sides: NDArray) -> None:
        self._expected = right_sides  # they then share their passes over the genotypes

    def _genomic_times(self, vectors: NDArray) -> list[NDArray]:
        group, loadings = self._group, np.hstack(self.loadings)
        spread = (loadings[:, :, None] * vectors[:, None]).reshape(len(vectors), -1)
        if group.has_repeats:
            spread = np.add.reduceat(spread, np.flatnonzero(np.diff(group.owner, prepend=-1)))
        images = download(self.relationship.times(self.device.upload(spread)))[group.owner]
        images = images.reshape(len(vectors), -1, vectors.shape[1])
        images *= loadings[:, :, None] * (len(group.samples) / self.relationship.trace)
        return [part.sum(axis=1) for part in np.split(images, [1], axis=1)[: len(self.loadings)]]

    def times(self, vectors: NDArray) -> list[NDArray]:
        return super().times(vectors) + self._genomic_times(vectors)

    def inverse(self, variances: NDArray) -> Inverse:
        root, genomic = self.covariance(variances).whitening, variances[len(self.entries) :]

        def whitened_times(vectors: NDArray) -> NDArray:
            images = self._genomic_times(root.T @ vectors)
            return vectors + root @ sum(each * image for each, image in zip(genomic, images, strict=True))

        def solve_whitened(vectors: NDArray) -> NDArray:
            return root.T @ conjugate_gradients(whitened_times, vectors, Device())

        expected = self._expected
        widths = [_PROBES, *(each[0].size for each in expected)]
        together = solve_whitened(np.column_stack([self._probes, *(root @ each for each in expected)]))
        probed, *solutions = np.split(together, np.cumsum(widths)[:-1], axis=1)

        def solve(vectors: NDArray) -> NDArray:
            known = (found for each, found in zip(expected, solutions, strict=True) if each is vectors)
            found = next(known, None)
            found = solve_whitened(root @ vectors.reshape(len(vectors), -1)) if found is None else found
            return found.reshape(vectors.shape)

        return solve, [float(np.vdot(probed, image)) / _PROBES for image in self.times(root.T @ self._probes)]
