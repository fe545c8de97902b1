"""What a scan's test costs."""

from typing import NamedTuple

from warploci.device.costs import Ceiling, Cost
from warploci.genotypes.costs import DECOMPOSING, Shape, of_cohort, of_relationship
from warploci.scan.settings import MOST_EXACT_SAMPLES, MOST_TRAIT_TABLES, PAIR_TESTS, ScanSettings

_USUAL_CHROMOSOMES, _EXACT_BYTES = 20, 44  # for each pair of samples
_SUMS = Ceiling("sums over the calls", 2.6e9, 7e10)
_BY_TRAIT = Ceiling("products with the traits", 2.7e10, 2e13)
_TESTS = Ceiling("tests and their rows", 7e5)
_FITS = Ceiling("fits of each marker", 4e4, 2e6)
_ROTATING = Ceiling("rotating the markers", 7e10, 2e13)
_SOLVING = Ceiling("solving the mixed model", 3e7, 5.5e9)
# Pairs times samples.
_SCREENED = Ceiling("screening pairs", 1.2e11, 3.5e14)
_COUNTED = Ceiling("counting pairs' genotypes", 4e11, 7e14)
_FITTED = Ceiling("fitting pairs", 2e9, 1e12)


class Traits(NamedTuple):
    quantitative: int
    binary: int = 0


def _of_relatedness(shape: Shape, tested: int, settings: ScanSettings, folds: int, traits: int) -> Cost:
    """The exact model rotates by a decomposition for each fold. The other iterates."""
    if settings.relatedness == "none":
        return Cost()
    if settings.mixed_model == "matrix_free" or (
        settings.mixed_model == "auto" and shape.samples > MOST_EXACT_SAMPLES
    ):
        # A trait with few values gets the exact model even in a large cohort, if there is room.
        exact = _EXACT_BYTES * MOST_EXACT_SAMPLES**2 * (settings.mixed_model == "auto")
        return Cost(
            {_SOLVING: shape.calls * traits}, max(min(shape.calls / 4, 2e9) + 14_000 * shape.samples, exact)
        )
    operations = {
        DECOMPOSING: folds * shape.samples**3,
        _ROTATING: tested * shape.samples**2,
        _FITS: tested * traits / 4,
    }
    return of_relationship(shape, settings.grm) + Cost(
        operations, (_EXACT_BYTES + 70 * (folds > 1)) * shape.samples**2
    )


def of_test(
    test: str, cohort: Shape, shape: Shape, traits: Traits, settings: ScanSettings, partners: int = 0
) -> Cost:
    """Of the markers in `shape`, with relatedness from `cohort`. Each is paired with all, or `partners`."""
    count = sum(traits)
    folds = _USUAL_CHROMOSOMES if settings.relatedness == "loco" and test not in PAIR_TESTS else 1
    cost = (
        of_cohort(cohort)
        + _of_relatedness(cohort, shape.markers, settings, folds, count)
        + Cost({}, 40 * shape.samples * (count + 20), 1e7)
    )
    if test in PAIR_TESTS:
        pairs = shape.calls * min(partners or shape.markers, shape.markers / 2)
        is_product = settings.pair_test == "product"
        of_binary = _SCREENED if is_product else _COUNTED
        kinds = (
            (_SCREENED if is_product else _FITTED, of_binary) if test == "epistasis" else (_FITTED, _FITTED)
        )
        for kind, own in zip(kinds, traits, strict=True):
            cost += Cost({kind: pairs * own})
        return cost + Cost(
            {}, min(2 * shape.calls, 2e9) + 200 * min(settings.max_rows, shape.markers**2 * settings.report_p)
        )
    terms = 1.6 if test == "gxe" else 1
    return cost + Cost({
        _SUMS: terms * shape.calls * (bool(traits.quantitative) + 2.5 * traits.binary),
        _BY_TRAIT: terms * shape.calls * count,
        _TESTS: terms * shape.markers * (0.7 + 0.7 * count * (count <= MOST_TRAIT_TABLES)),
        _FITS: shape.markers * traits.binary,
    })  # fmt: skip


def of_merging(cohort: Shape, rows: int) -> Cost:
    return of_cohort(cohort) + Cost({_TESTS: rows}, 400 * rows)
