"""What the jobs on genotypes cost."""

from typing import NamedTuple

from warploci.device.costs import Ceiling, Cost

MOST_SAMPLES_FOR_PCA_MATRIX = 3000
KINSHIP_SAMPLES_A_PASS = 12_288  # a multiple of PANEL
MARKER_ROWS = Ceiling("the markers' rows", 5e5, is_serial=True)
DECOMPOSING = Ceiling("eigendecomposition", 1e10, 1.2e12)  # samples cubed
_COUNTING = Ceiling("counting calls", 9e9, 5e10)
_SAMPLE_ROWS = Ceiling("the samples' rows", 1e5, is_serial=True)
_KINSHIP = Ceiling("products of calls", 2.5e12, 2e14)
_PASSES = Ceiling("passes over the calls", 4.2e7, 5e9)
_PRUNING = Ceiling("pruning", 4e8, 2e10)
# Samples squared times markers, by the kind of matrix and for dosages.
_PRODUCTS = {
    name: Ceiling("the relationship matrix", core, card)
    for name, core, card in (("centered", 5e11, 3e13), ("scaled", 2e11, 1.2e13), ("dosages", 8e10, 5e12))
}


class Shape(NamedTuple):
    markers: int
    samples: int
    hard_calls: bool = True

    @property
    def calls(self) -> int:
        return self.markers * self.samples


def of_cohort(shape: Shape) -> Cost:
    """Loading its markers and samples, and streaming its calls."""
    buffers = min(shape.calls / 4, 1.5e7)
    return Cost(
        {MARKER_ROWS: shape.markers / 4}, 200 * shape.markers + 500 * shape.samples + buffers, buffers
    )


def of_quality_control(shape: Shape) -> Cost:
    operations = {_COUNTING: shape.calls, MARKER_ROWS: 0.6 * shape.markers, _SAMPLE_ROWS: shape.samples}
    return of_cohort(shape) + Cost(operations, 250 * shape.markers + 1500 * shape.samples, most_threads=8)


def of_relationship(shape: Shape, kind: str) -> Cost:
    products = _PRODUCTS[kind if shape.hard_calls else "dosages"]
    return of_cohort(shape) + Cost({products: shape.calls * shape.samples}, 11 * shape.samples**2)


def of_kinship(shape: Shape) -> Cost:
    held = 3 * min(shape.samples, 2 * KINSHIP_SAMPLES_A_PASS) ** 2 + min(shape.calls / 4, 3e8)
    return of_cohort(shape) + Cost({_KINSHIP: shape.calls * shape.samples}, held)


def of_components(shape: Shape) -> Cost:
    pruning = Cost({_PRUNING: shape.calls})
    if shape.samples <= MOST_SAMPLES_FOR_PCA_MATRIX:
        return pruning + of_relationship(shape, "scaled") + Cost({DECOMPOSING: shape.samples**3 / 2})
    return pruning + of_cohort(shape) + Cost({_PASSES: shape.calls}, 1e8 + 8000 * shape.samples)
