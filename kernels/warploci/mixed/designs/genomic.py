"""Genomic relationships: additive, dominance and additive by additive."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.mixed.costs import of_fitting
from warploci.mixed.errors import ModelError
from warploci.mixed.formula import DOMINANCE, EPISTASIS, GENOMIC
from warploci.mixed.relationships import Relationship, dense
from warploci.mixed.settings import MOST_DENSE_RECORDS

logger = logging.getLogger(__name__)

_MATRICES = 7  # of samples x samples, that an exact fit holds


@dataclass
class Genomic:
    """The additive matrix comes from `load`, or else from the `genotypes`.

    `removed` are the samples that quality control left out.
    """

    samples: NDArray[np.object_]
    source: str
    load: Callable[[Device], Any] | None = None
    genotypes: Any = None
    scaled: bool = False
    removed: Collection[str] = ()
    _made: dict[str, Any] = field(default_factory=dict)

    def with_genotypes(self, genotypes: Any, kind: str) -> "Genomic":
        """Those of the same samples. `kind` is "centered" or "scaled"."""
        return replace(
            self, genotypes=genotypes.autosomal(), scaled=kind == "scaled", removed=genotypes.removed_samples
        )

    @property
    def cpu_seconds(self) -> float:
        """Roughly how long one core would take to make the matrix and fit one trait."""
        samples, markers = len(self.samples), 0 if self.genotypes is None else self.genotypes.shape[0]
        return of_fitting(samples, markers, 1).cpu_seconds

    def matrix(self, name: str, device: Device) -> Any:
        """On `device`. Those of dominance and epistasis have a mean diagonal of 1."""
        if name not in self._made:
            self._made[name] = self._matrix(name, device)
        return self._made[name]

    def _matrix(self, name: str, device: Device) -> Any:
        if name == GENOMIC and self.load is not None:
            return device.upload(self.load(device))
        if 8 * 3 * len(self.samples) ** 2 > device.free_bytes():
            problem = (
                f"{name!r} needs a matrix of {len(self.samples):,} samples, which does not fit in memory"
            )
            raise ModelError(problem, "Use a machine with more, or fewer samples.")
        if name == EPISTASIS:
            matrix = self.matrix(GENOMIC, device) ** 2
        elif self.genotypes is None:
            raise ModelError(f"(1|{name}) needs the genotypes themselves", "Pass `genotypes`.")
        else:
            from warploci.genotypes.relationship import dominance_sum, relationship_sum

            if name == GENOMIC:
                return relationship_sum(self.genotypes, self.scaled, device) / self.genotypes.shape[0]
            matrix = dominance_sum(self.genotypes, device)
        if (size := float(matrix.diagonal().mean())) < 1e-9 and name == DOMINANCE:
            problem = f"no marker has all three genotypes, so these records cannot identify {name!r}"
            raise ModelError(problem, "Drop it: inbred lines show no dominance.")
        matrix /= size
        return matrix

    def relationship(self, name: str, device: Device, solver: str) -> Relationship:
        size = len(self.samples)
        is_large = size > MOST_DENSE_RECORDS or 8 * _MATRICES * size**2 > device.free_bytes()
        streams = solver == "iterative" or (solver == "auto" and is_large)
        if name != GENOMIC or self.genotypes is None or not streams:
            return dense(self.matrix(name, device), device)
        from warploci.genotypes.streamed import StreamedRelationship

        logger.info("With %d samples, the genomic model forms no matrix", size)
        streamed, markers = StreamedRelationship(self.genotypes, self.scaled, device), self.genotypes.shape[0]
        return Relationship(
            lambda vectors: download(streamed.times(device.upload(vectors))) / markers,
            np.full(size, streamed.trace / markers / size),
        )
