"""The exact test of a pair, in float64: the last terms of y ~ covariates + a + b + ab.

Each term is multiplied by the environment too, where there is one. In the genotypic test a and b are factors.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.products import padded_depth
from warploci.device.select import download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns, row_dots
from warploci.genotypes.packed import COPIES, Coding
from warploci.scan.hits import TAIL
from warploci.scan.least_squares import Sums, f_tests
from warploci.scan.linear import LinearModel
from warploci.scan.null_models import MixedModel
from warploci.scan.pairs.calls import COPIES_A, COPIES_B, Pairs, Panel, describe_tables, sample_mask
from warploci.scan.results import Rows, concatenate, finish, take
from warploci.scan.settings import ScanSettings
from warploci.scan.tails import least_share

# A pair rests on its small cells if they hold more than this share of the product's information.
_MOST_FROM_SMALL_CELLS = 0.25
# Rotating with one digit errs by a few thousandths of x'x, so by less than this share of what is left of it.
_ROUGH_MARGIN, _LEAST_LEFT = 0.06, 0.1
_FEWEST_ROUGH_COLUMNS = 128  # a narrower rotation is cheap as it is
# Over the nine cells: the genotypic main effects, with the constant; and the interactions.
MAIN_EFFECTS = np.column_stack([np.ones(9), COPIES_A == 1, COPIES_A == 2, COPIES_B == 1, COPIES_B == 2])
_INTERACTIONS = np.eye(9)[:, [4, 5, 7, 8]]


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
        self._rough: tuple[Columns, Columns] | None = None
        if mixed and self.width == 1 and mixed.rotation.values.shape[1] >= _FEWEST_ROUGH_COLUMNS:
            self._rough = Columns(mixed.rotation.values, self.device, True, 1), model.columns(self.scores)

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
        budget = 1 << (27 if self.device.is_gpu else 23 if self.mixed else 20)
        size = int(np.clip(budget / (floats * self.model.records), 8, 1 << 21))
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

    def _whole_call_sums(self, pairs: Pairs) -> tuple[Sums, Any, Callable[[Columns], Any]]:
        """With no call missing, the product is a small integer, and all sums of squares are in the table."""
        xp, block, (first, second) = self.device.xp, pairs.calls, pairs.index
        calls, (mean_a, mean_b) = block.decode(COPIES), block.mean[pairs.index][:, :, None]
        product = calls[first] * calls[second]

        def times(columns: Columns) -> Any:
            single, x = block.times(columns), self._integer_times(product, columns)
            a, b = single[first], single[second]
            x -= mean_b * a
            x -= mean_a * (b + mean_b * columns.sums)
            return xp.stack([a, b, x], axis=1)

        a, b = self.device.upload(COPIES_A) - mean_a, self.device.upload(COPIES_B) - mean_b
        values = xp.stack([a.T, b.T, (a * b).T])
        gram = (values[:, None] * (values * pairs.tables(self.everyone).T)).sum(axis=2)
        return *self.model.projected_sums(gram, times(self.model.crossing), None), times

    def _dense_sums(self, pairs: Pairs) -> tuple[Sums, Any, Callable[[Columns], Any]]:
        xp, (factors, absent) = self.device.xp, self.factors(pairs)

        def in_seven_bits(x: Any, columns: Columns) -> Any:
            lowest = x.min(axis=1, keepdims=True)
            step = xp.maximum(x.max(axis=1, keepdims=True) - lowest, 1e-300) / 127
            left = xp.zeros((len(x), padded_depth(x.shape[1])), np.int8)
            left[:, : x.shape[1]] = xp.rint((x - lowest) / step).astype(np.int8)
            return self._integer_times(left, columns) * step + lowest * columns.sums

        def times(columns: Columns) -> Any:
            if self.is_genotypic:
                return xp.stack([each @ columns.values for each in factors], axis=1)
            a, b = pairs.block.times(columns)[pairs.index]
            is_rough = self._rough and columns is self._rough[0]
            x = in_seven_bits(factors[2], columns) if is_rough else factors[2] @ columns.values
            return xp.stack([a, b, x], axis=1)

        return *self.model.dense_sums(factors, absent), times

    def sums(self, pairs: Pairs, *, whole: bool = False, rough: bool = False) -> tuple[Sums, Any]:
        """With the tested columns last; and the number of records. `whole` if no call is missing."""
        sums, records, times = self._whole_call_sums(pairs) if whole else self._dense_sums(pairs)
        if self.mixed is None:
            sums = sums.of_trait(self.trait)
        elif rough and self._rough:
            sums = self.mixed.at_null_ratio(sums, times(self._rough[0]), self.trait)
            sums = replace(
                sums, cross=times(self._rough[1]).transpose(1, 2, 0), total=sums.total * 0 + self.total
            )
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
        """Drop the pairs that are clearly out by a rough rotation, which costs a quarter of the exact one."""
        share, kept = self.least_share(least_tail, 1) * (1 - _ROUGH_MARGIN), [markers[:, :0]]
        for some, pairs in self.batches(markers, self.dense_floats):
            sums, _ = self.sums(pairs, whole=whole, rough=True)
            tests = f_tests(sums, 1, self.device.xp)
            unsure = (tests.precision < _LEAST_LEFT * sums.sizes[2]) | (tests.tested == 0)
            kept.append(
                some[:, download(unsure | (tests.explained >= share * (tests.explained + tests.residual)))[0]]
            )
        return np.hstack(kept)

    def _tested(self, markers: NDArray, complete: bool, least_tail: float) -> Iterator[tuple[NDArray, Rows]]:
        xp = self.device.xp
        whole = complete and self.genotypes.hard_calls and self.model.is_plain and not self.is_genotypic
        if self._rough and least_tail > 1 and not self.is_genotypic:
            markers = self._within_reach(markers, whole, least_tail)
        for some, pairs in self.batches(markers, 0.3 if whole and not self.mixed else self.dense_floats):
            sums, records = self.sums(pairs, whole=whole)
            rows = take(finish(f_tests(sums, self.tested_columns, xp)), 0)
            yield some, rows | {"n": download(records)}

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
