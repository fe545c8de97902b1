"""The exact test of a pair, in float64: the last terms of y ~ covariates + a + b + ab.

Each term is multiplied by the environment too, where there is one. In the genotypic test a and b are factors.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns, row_dots
from warploci.genotypes.packed import Coding
from warploci.scan.hits import TAIL
from warploci.scan.least_squares import Sums, Tests, f_tests
from warploci.scan.linear import LinearModel
from warploci.scan.null_models import MixedModel
from warploci.scan.pairs.calls import COPIES_A, COPIES_B, Pairs, Panel, describe_tables, sample_mask
from warploci.scan.pairs.rough import RoughRotation
from warploci.scan.results import Rows, concatenate, finish, take
from warploci.scan.settings import ScanSettings
from warploci.scan.spectral import SpectralModel
from warploci.scan.tails import least_share

# A pair rests on its small cells if they hold more than this share of the product's information.
_MOST_FROM_SMALL_CELLS = 0.25
# Rotating with one digit errs by a few thousandths of x'x, so by less than this share of what is left of it.
_ROUGH_MARGIN, _LEAST_LEFT = 0.06, 0.1
_FEWEST_ROUGH_COLUMNS = 128  # a narrower rotation is cheap as it is
# Over the nine cells: the genotypic main effects, with the constant; and the interactions.
MAIN_EFFECTS = np.column_stack([np.ones(9), COPIES_A == 1, COPIES_A == 2, COPIES_B == 1, COPIES_B == 2])
_INTERACTIONS = np.eye(9)[:, [4, 5, 7, 8]]
# By the two markers' states: 1, b, a and ab where both are called.
_CALLED_AND_COPIES = np.array([[1, 1, 1, 0], [0, 1, 2, 0]])
_MONOMIALS = np.kron(_CALLED_AND_COPIES, _CALLED_AND_COPIES)


def no_rows() -> Rows:
    numbers = dict.fromkeys(("beta", "standard_error", "statistic", TAIL), np.empty(0))
    return numbers | dict.fromkeys(("marker1", "marker2", "df", "n"), np.empty(0, np.int64))


class ExactPairs:
    """For one trait of a model. `panel` holds just that model's samples.

    A mixed model keeps the null model's variance ratio. Pairs are arrays of markers, of shape (2, pairs).
    """

    # How far two main effects, of one standard error each, may pass for an interaction, in standard errors.
    bend = 0.0
    graininess = 0.0  # how far a score may fall short for resting on few cases
    # Which samples are cases, where the counts of cases and controls in each cell are all that matters.
    cases: Any = None

    def __init__(
        self, panel: Panel, model: LinearModel, mixed: MixedModel | None, trait: int, settings: ScanSettings
    ) -> None:
        self.panel, self.model, self.mixed, self.trait, self.settings = panel, model, mixed, trait, settings
        self.device, self.width = model.device, model.multipliers.shape[1]
        self.is_genotypic = settings.pair_test == "genotypic"
        self.tested_columns = 4 if self.is_genotypic else max(1, self.width - 1)
        self.least_cell: float = settings.min_cell_count
        self.everyone = sample_mask(np.ones(panel.samples, bool), self.device)
        self._strata = [sample_mask(each, self.device) for each in self._environments()]
        # P y by record. Its product with any column is that column's score.
        self.residuals = model.residuals[:, trait] if mixed is None else download(mixed.projected(trait))
        self.scores = model.by_sample(model.multipliers * self.residuals[:, None])
        self.total = float(self.residuals @ model.residuals[:, trait])
        self.variance, self.has_random_effects = self.total / model.records, mixed is not None
        self._most_floats = 1 << (23 if mixed else 20)
        if self.device.is_gpu:  # few, large batches, as each costs the interpreter some milliseconds
            self._most_floats = min(1 << 29, self.device.free_bytes() // 256)
        self._by_bytes = self.genotypes.hard_calls and model.is_plain and not self.is_genotypic
        self._rough: tuple[RoughRotation, Columns] | None = None
        if isinstance(mixed, SpectralModel) and self.width == 1 and not self.is_genotypic:
            vectors = mixed.rotation.values
            if vectors.shape[1] >= _FEWEST_ROUGH_COLUMNS:
                rotation = RoughRotation(vectors, mixed.null_shrinkage(trait), self.device)
                self._rough = rotation, model.columns(self.scores)

    @property
    def genotypes(self) -> Genotypes:
        return self.panel.genotypes

    def _environments(self) -> list[NDArray[np.bool_]]:
        """The samples in each environment; of a number, in each half."""
        group, values = self.model.group, self.model.group.environment
        if values is None:
            return []
        if values.dtype.kind == "f":
            middle = np.median(values)
            values = values > middle if middle < values.max() else values == middle
        samples = np.arange(len(group.samples))
        return [np.isin(samples, group.owner[values == level]) for level in np.unique(values)]

    def least_share(self, tail: float, df: int) -> float:
        """What a pair must explain of the sum of squares that its main effects leave, to reach `tail`."""
        return least_share(tail, df, max(1, self.model.records - self.model.rank - 1 - df))

    def marker_sums(self, block: Block) -> Sums:
        sums, _ = self.model.marker_sums(block)
        if self.mixed is None:
            return sums.of_trait(self.trait)
        return self.mixed.at_null_ratio(sums, self.mixed.rotate(block), self.trait)

    def batches(self, markers: NDArray, floats: float) -> Iterator[tuple[NDArray, Pairs]]:
        """For work that takes so many `floats` for each pair and record."""
        size = int(np.clip(self._most_floats / (floats * self.model.records), 8, 1 << 21))
        for start in range(0, markers.shape[1], size):
            yield markers[:, start : start + size], Pairs(self.panel, markers[:, start : start + size])

    @property
    def dense_floats(self) -> int:
        return (18 if self.is_genotypic else 6) * self.width

    def factors(self, pairs: Pairs) -> tuple[list[Any], Any]:
        """a, b and their product, or an indicator for each cell; and the samples to drop."""
        block, absent = pairs.block, None
        if self.model.drops_missing and block.missing_total:
            absent = block.absent()[pairs.index].any(axis=0)
        if self.is_genotypic:
            a, b = pairs.calls.decode(Coding(9, 1, 2))[:, : block.samples][pairs.index]
            cells = 3 * a + b
            return [(cells == cell).astype(np.float64) for cell in range(9)], absent
        a, b = block.dense()[pairs.index]
        if absent is not None:
            a, b = a * ~absent, b * ~absent
        return [a, b, a * b], absent

    def cell_design(self, pairs: Pairs) -> Any:
        """The genotypic model's columns over the cells, shape (pairs, 9, columns).

        A small cell gets a mean of its own under the null model too, so it adds nothing to the test. The
        samples that lack a call are a tenth cell, which the intercept fits.
        """
        xp, upload = self.device.xp, self.device.upload
        tables = pairs.tables(self.everyone)
        small = (tables > 0) & (tables < self.least_cell)
        own = (small[:, :, None] * xp.eye(9))[:, :, xp.flatnonzero(small.any(axis=0))]
        main, tested = (xp.tile(upload(each), (len(pairs), 1, 1)) for each in (MAIN_EFFECTS, _INTERACTIONS))
        return xp.concatenate([main, own, tested], axis=2)

    def _integer_times(self, left: Any, columns: Columns) -> Any:
        out = self.device.xp.empty((len(left), columns.values.shape[1]))
        columns.fixed.join(columns.factor.products(left, trim=False), out)
        return out

    def _call_sums(self, pairs: Pairs, whole: bool) -> tuple[Sums, Any, Callable[[Columns], Any]]:
        """The product of calls is a small integer, and the sums of squares are in the table."""
        xp, upload, tables = self.device.xp, self.device.upload, pairs.tables(self.everyone).T
        copies, drops = (
            upload(np.stack([COPIES_A, COPIES_B])[:, :, None]),
            self.model.drops_missing and not whole,
        )
        # With a wide rotation it pays to multiply each marker only once.
        by_marker = self.mixed is not None or not (whole or drops)
        means = (
            pairs.block.mean[pairs.index]
            if by_marker
            else (copies * tables).sum(axis=1) / xp.maximum(tables.sum(axis=0), 1)
        )
        a, b = copies - means[:, None]
        values, (mean_a, mean_b) = xp.stack([a, b, a * b]), means[:, :, None]
        gram = (values[:, None] * (values * tables)).sum(axis=2)
        if by_marker:
            gram[0, 0], gram[1, 1] = pairs.block.sum_of_squares[pairs.index]
        rows = pairs.coded(_MONOMIALS[3:] if whole and by_marker else _MONOMIALS)

        def times(columns: Columns) -> Any:
            *lower, x = self._integer_times(rows, columns).reshape(-1, len(pairs), columns.values.shape[1])
            one = lower[0] if lower else columns.sums
            if by_marker:
                singles = pairs.block.times(columns)[pairs.index]
            a, b = (lower[2] - mean_a * one, lower[1] - mean_b * one) if lower else singles
            x -= mean_b * a
            x -= mean_a * (b + mean_b * one)
            return xp.stack([*(singles if by_marker else (a, b)), x], axis=1)

        lost = pairs.gaps().missing_times(self.model.lost_columns()) if drops else None
        return *self.model.projected_sums(gram, times(self.model.crossing), lost), times

    def _dense_sums(self, pairs: Pairs) -> tuple[Sums, Any, Callable[[Columns], Any]]:
        xp, (factors, absent) = self.device.xp, self.factors(pairs)

        def times(columns: Columns) -> Any:
            if self.is_genotypic:
                return xp.stack([each @ columns.values for each in factors], axis=1)
            a, b = pairs.block.times(columns)[pairs.index]
            return xp.stack([a, b, factors[2] @ columns.values], axis=1)

        return *self.model.dense_sums(factors, absent), times

    def sums(self, pairs: Pairs, *, whole: bool = False, rough: bool = False) -> tuple[Sums, Any]:
        """With the tested columns last; and the number of records. `whole` if no call is missing."""
        sums, records, times = self._call_sums(pairs, whole) if self._by_bytes else self._dense_sums(pairs)
        if self.mixed is None:
            sums = sums.of_trait(self.trait)
        elif rough and self._rough:
            gram, cross = sums.gram - self._rough[0].lost(pairs), times(self._rough[1]).transpose(1, 2, 0)
            sums = replace(sums, gram=gram, cross=cross, total=self.device.xp.full((1, 1), self.total))
        else:
            rotated = times(self.mixed.rotation).reshape(len(pairs), len(sums.gram), -1)
            sums = self.mixed.at_null_ratio(sums, rotated, self.trait)
        return self.as_designed(sums, pairs), records

    def as_designed(self, sums: Sums, pairs: Pairs) -> Sums:
        """From the sums of the `factors` to those of the model's columns."""
        if not self.is_genotypic:
            return sums
        design = self.cell_design(pairs)
        across = design.transpose(0, 2, 1)
        gram, cross = across @ sums.gram.transpose(2, 0, 1) @ design, across @ sums.cross.transpose(2, 0, 1)
        sizes = (across * sums.sizes.T[:, None]).sum(axis=2).T
        return replace(sums, gram=gram.transpose(1, 2, 0), cross=cross.transpose(1, 2, 0), sizes=sizes)

    def _filter(self, pairs: Pairs) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which pairs pass the filters, and which have every call."""
        device, most_r2 = self.device, self.settings.max_pair_r2 + 1e-9
        if self.genotypes.are_measurements:
            both = ~pairs.block.absent()[pairs.index].any(axis=0)
            values = pairs.block.dense()[pairs.index] * both
            a, b = values - both * (values.sum(axis=2) / device.xp.maximum(both.sum(axis=1), 1))[:, :, None]
            ab, aa, bb = (download(row_dots(*two, device)) for two in ((a, b), (a, a), (b, b)))
            return ab**2 <= most_r2 * aa * bb, np.zeros(len(pairs), bool)
        tables = pairs.tables(self.everyone)
        r2, share = describe_tables(tables, self.least_cell, device)
        if self._strata:
            shares = [
                describe_tables(pairs.tables(each), self.least_cell, device)[1] for each in self._strata
            ]
            share = np.mean(shares, axis=0)
        sound = (r2 <= most_r2) & (self.is_genotypic | (share <= _MOST_FROM_SMALL_CELLS))
        return sound, download(tables.sum(axis=1)) == self.panel.samples

    def filtered(self, markers: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
        """The pairs that pass the filters, and which of these have every call."""

        found = [self._filter(pairs) for _, pairs in self.batches(markers, self.panel.table_floats)]
        sound, complete = np.hstack(found) if found else np.empty((2, 0), bool)
        return markers[:, sound], complete[sound]

    def _within_reach(self, markers: NDArray, whole: bool, least_tail: float) -> NDArray:
        """Drop the pairs that are clearly out by a rough rotation."""
        share, kept = self.least_share(least_tail, 1) * (1 - _ROUGH_MARGIN), [markers[:, :0]]
        for some, pairs in self.batches(markers, 3 if self._by_bytes else 2 * self.dense_floats):
            sums, _ = self.sums(pairs, whole=whole, rough=True)
            tests = f_tests(sums, 1, self.device.xp)
            unsure = (tests.precision < _LEAST_LEFT * sums.sizes[2]) | (tests.tested == 0)
            kept.append(
                some[:, download(unsure | (tests.explained >= share * (tests.explained + tests.residual)))[0]]
            )
        return np.hstack(kept)

    def _tested(self, markers: NDArray, complete: bool, least_tail: float) -> Iterator[tuple[NDArray, Rows]]:
        xp, share = self.device.xp, self.least_share(least_tail, 1)
        if self._rough and least_tail > 1:
            markers = self._within_reach(markers, complete, least_tail)
        floats: float = self.dense_floats
        if self._by_bytes:
            width = self.mixed.rotation.values.shape[1] if self.mixed else 0
            system = 4 * (self.model.rank + 4) ** (1 if complete or not self.model.drops_missing else 2)
            floats = 0.8 + (system + 20 * width) / self.model.records
        for some, pairs in self.batches(markers, floats):
            sums, records = self.sums(pairs, whole=complete)
            tests = f_tests(sums, self.tested_columns, xp)
            near = xp.flatnonzero(tests.explained[0] >= share * (tests.explained + tests.residual)[0])
            tests = Tests(*(xp.broadcast_to(each, (1, len(pairs)))[:, near] for each in vars(tests).values()))
            yield some[:, download(near)], take(finish(tests), 0) | {"n": download(records[near])}

    def test(self, markers: NDArray, least_tail: float) -> Rows:
        """The rows of the pairs that pass the filters and reach `least_tail`."""
        (markers, complete), parts = self.filtered(markers), [no_rows()]
        for kind in (True, False):
            for some, rows in self._tested(markers[:, complete == kind], kind, least_tail):
                # Copies of a marker then tie, and are ordered alike, however the pairs were batched.
                fraction, exponent = np.frexp(rows[TAIL])
                rows[TAIL] = np.ldexp(np.rint(fraction * 2.0**34), exponent - 34)
                for name in ("beta", "standard_error"):
                    rows[name] = rows[name] * (np.nan if self.is_genotypic else self.genotypes.unit**-2)
                parts.append(take(rows | {"marker1": some[0], "marker2": some[1]}, rows[TAIL] >= least_tail))
        return concatenate(parts)
