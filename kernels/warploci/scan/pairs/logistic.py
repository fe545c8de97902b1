"""The exact test of a pair for a binary trait: the likelihood ratio of two logistic models.

With random effects, their prediction is an offset in both. That alone would be conservative, so the test is
the mixed model's score test, moved by as much as the likelihood ratio differs from the score test under the
offset.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import chdtri

from warploci.device.select import Device, download
from warploci.genotypes.blocks import Block
from warploci.scan.binary.null import LogisticNull
from warploci.scan.covariance import Covariance
from warploci.scan.hits import TAIL
from warploci.scan.least_squares import Sums, f_tests
from warploci.scan.linear import LinearModel
from warploci.scan.pairs.calls import COPIES_A, COPIES_B, Pairs, Panel, sample_mask
from warploci.scan.pairs.exact import MAIN_EFFECTS, ExactPairs
from warploci.scan.results import Rows
from warploci.scan.settings import ScanSettings
from warploci.scan.tails import chi_square_tail

logger = logging.getLogger(__name__)

_MOST_STEPS, _SETTLED, _RIDGE, _UNBOUNDED = 60, 1e-11, 1e-12, 1e9
# The variance is known. Over this residual sum of squares, statistics become shares like any trait's.
_TOTAL = 1e9
_PRODUCT = np.stack([np.ones(9), COPIES_A - 1, COPIES_B - 1, (COPIES_A - 1) * (COPIES_B - 1)])


def fit_deviance(design: Any, cases: Any, trials: Any, log_odds: Any, xp: Any) -> tuple[Any, Any, Any, Any]:
    """Many logistic regressions, by damped Newton steps from `log_odds`, which must fit but for an offset.

    `design` has the shape (problems, columns, rows), and the others (problems, rows). Returns -2 log L, the
    log odds, and the last column's coefficient and its variance.
    """
    count, size, _ = design.shape
    log_odds, slope, variance, active = log_odds.copy(), xp.zeros(count), xp.zeros(count), xp.arange(count)
    # A column that repeats others, or is empty, then does no harm.
    ridge = xp.eye(size) * (_RIDGE * (design * design * trials[:, None]).sum(axis=2) + 1e-100)[:, None]
    x, y, n, last = design, cases, trials, (design[:, -1] ** 2 * trials).sum(axis=1)
    for _ in range(_MOST_STEPS):
        mean = 1 / (1 + xp.exp(-xp.clip(log_odds[active], -500, 500)))
        information = (x * (n * mean * (1 - mean))[:, None]) @ x.transpose(0, 2, 1) + ridge
        sides = xp.zeros((len(x), size, 2))
        sides[:, :, :1], sides[:, -1, 1] = x @ (y - n * mean)[:, :, None], 1
        solved = xp.linalg.solve(information, sides)
        change = (solved[:, None, :, 0] @ x)[:, 0]
        largest = xp.maximum((xp.abs(change) * (n > 0)).max(axis=1), 1e-9)
        pace = xp.minimum(xp.log1p(2 * largest) / largest, 1)  # at which the likelihood cannot fall
        log_odds[active] += pace[:, None] * change
        slope[active] += pace * solved[:, -1, 0]
        variance[active] = solved[:, -1, 1]
        moving = xp.flatnonzero((solved[:, :, 0] * sides[:, :, 0]).sum(axis=1) > _SETTLED)
        if not len(moving):
            break
        if len(moving) < len(x):
            active, x, y, n, ridge = (each[moving] for each in (active, x, y, n, ridge))
    # Where a term tells cases from controls perfectly, the likelihood has a limit but the term has none.
    slope, variance = (xp.where(variance * last < _UNBOUNDED, each, xp.nan) for each in (slope, variance))
    deviance = 2 * (trials * xp.logaddexp(0.0, log_odds) - cases * log_odds).sum(axis=1)
    return deviance, log_odds, slope, variance


def _deviance(seen: Any, fitted: Any, xp: Any) -> Any:
    """-2 log L of counts, of shape (outcomes, cells, pairs), at the proportions of the `fitted` ones."""
    shares = fitted / xp.maximum(fitted.sum(axis=0), 1e-300)
    return -2 * (seen * xp.log(xp.maximum(shares, 1e-300))).sum(axis=(0, 1))


def _freedoms(settings: ScanSettings) -> NDArray[np.int64]:
    """The degrees of freedom for each set of occupied cells, as the bits of a number."""
    occupied = np.arange(512)[:, None] >> np.arange(9) & 1
    if settings.pair_test == "product":
        full, without = (
            np.linalg.matrix_rank(each * occupied[:, None]) for each in (_PRODUCT, _PRODUCT[:-1])
        )
        return full - without
    if settings.min_cell_count:
        return occupied.sum(axis=1) - np.linalg.matrix_rank(MAIN_EFFECTS.T * occupied[:, None])
    # As BOOST counts them, whether or not a cell is empty.
    rows, columns = (occupied.reshape(-1, 3, 3).any(axis=axis).sum(axis=1) for axis in (1, 2))
    return (rows - 1).clip(0) * (columns - 1).clip(0)


def _working_model(
    null: LogisticNull, settings: ScanSettings, hard_calls: bool, device: Device
) -> LinearModel:
    """Its sums are the scores and the information under the offset."""
    if null.variances.size:  # P holds for all the records only
        settings = replace(settings, missing_calls="mean")
    group = replace(null.group, values=(null.working_response - null.prediction)[:, None])
    weighting = Covariance(sparse.diags_array(np.sqrt(null.weights)), np.ones((len(group.owner), 1)))
    return LinearModel(group, settings, hard_calls, None, device, weighting)


class LogisticPairs(ExactPairs):
    """Its sums are those of the score test, which the screens bound unless there are `cases` to count."""

    graininess = 1.5

    def __init__(self, panel: Panel, null: LogisticNull, settings: ScanSettings) -> None:
        model = _working_model(null, settings, panel.genotypes.hard_calls, panel.device)
        super().__init__(panel, model, None, 0, settings)
        group, self.null, self.total, self.variance = null.group, null, _TOTAL, 1.0
        self.has_random_effects = bool(null.variances.size)
        # The logistic curve is straightest at even odds.
        self.bend = (0.4 + 0.6 * np.average(abs(1 - 2 * null.means), weights=null.weights)) / np.sqrt(
            null.weights.sum()
        )
        rarer = min(group.values.mean(), 1 - group.values.mean())
        # Where a cell lacks its expected cases, the likelihood ratio is up to twice the score test; where the
        # outcomes are equally common, 2 log 2 times.
        p = np.minimum(null.means, 1 - null.means).clip(1e-9)
        self._excess = 1.1 * np.average(-2 * np.log1p(-p) * (1 - p) / p, weights=null.weights)
        if self.is_genotypic:  # a cell must be expected to hold this many of each outcome
            self.least_cell /= rarer
            if panel.samples < 8 * self.least_cell:
                logger.warning(
                    "%s: with %d of the rarer outcome, few pairs fill four cells; use `pair_test: product`",
                    group.traits[0],
                    round(rarer * model.records),
                )
        is_bare = model.rank == 1 and not group.has_repeats and not self.has_random_effects
        if is_bare and (
            self.is_genotypic or (panel.genotypes.hard_calls and (model.drops_missing or panel.is_complete))
        ):
            self.cases = group.values[:, 0] > 0
            self._cases = sample_mask(self.cases, self.device)
            self._freedoms = self.device.upload(_freedoms(settings))
        self._multipliers = self.device.upload(
            np.vstack([np.ones(model.records), group.environment_columns().T])
        )

    def least_share(self, tail: float, df: int) -> float:
        return float(chdtri(df, max(10.0**-tail, 1e-300)) / self._excess / _TOTAL)

    def _by_record(self, factors: list[Any]) -> Any:
        """Each factor times each multiplier, shape (problems, columns, records)."""
        values = self.device.xp.stack(factors, axis=1)
        if self.null.group.has_repeats:
            values = values[:, :, self.device.upload(self.null.group.owner)]
        return (
            values
            if self.width == 1
            else (values[:, :, None] * self._multipliers).reshape(len(values), -1, values.shape[2])
        )

    def _with_random_effects(self, sums: Sums, factors: list[Any]) -> Sums:
        columns = download(self._by_record(factors))
        projected = self.null.project(columns.reshape(-1, columns.shape[2]).T).T.reshape(columns.shape)
        return replace(sums, gram=self.device.upload((columns @ projected.mT).transpose(1, 2, 0)))

    def marker_sums(self, block: Block) -> Sums:
        sums = replace(super().marker_sums(block), total=self.device.xp.full((1, 1), _TOTAL))
        return self._with_random_effects(sums, [block.dense()]) if self.has_random_effects else sums

    def sums(self, pairs: Pairs, *, whole: bool = False, rough: bool = False) -> tuple[Sums, Any]:
        factors, absent = self.factors(pairs)
        sums, records = self.model.dense_sums(factors, absent)
        if self.has_random_effects:
            sums = self._with_random_effects(sums, factors)
        return self.as_designed(replace(sums, total=self.device.xp.full((1, 1), _TOTAL)), pairs), records

    def _counts(self, pairs: Pairs) -> tuple[Any, Any, Any]:
        """The cases and the samples in each cell that the test uses; and all the samples."""
        cases, trials = pairs.tables(self._cases), pairs.tables(self.everyone)
        used = trials >= self.least_cell * self.is_genotypic
        return cases * used, trials * used, trials.sum(axis=1)

    def _freedom(self, trials: Any) -> Any:
        return self._freedoms[((trials > 0) * self.device.upload(1 << np.arange(9))).sum(axis=1)]

    def _may_reach(self, pairs: Pairs, least_tail: float) -> NDArray[np.bool_]:
        """Each step of proportional fitting is a model without interaction, so it bounds the statistic."""
        xp, (cases, trials, _) = self.device.xp, self._counts(pairs)
        seen = xp.stack([cases.T, (trials - cases).T])
        tables, fitted = seen.reshape(2, 3, 3, -1), (0 * seen + trials.T).reshape(2, 3, 3, -1)
        for axis in (1, 2, 0, 1, 2):
            fitted *= tables.sum(axis, keepdims=True) / xp.maximum(fitted.sum(axis, keepdims=True), 1e-300)
        bound = _deviance(seen, fitted.reshape(seen.shape), xp) - _deviance(seen, seen, xp)
        least = np.append(np.inf, chdtri(np.arange(1, 5), max(10.0**-least_tail, 1e-300)))
        return download(bound + 1e-6 >= self.device.upload(least)[self._freedom(trials)])

    def _from_counts(self, pairs: Pairs) -> tuple[Any, ...]:
        xp, (cases, trials, records) = self.device.xp, self._counts(pairs)
        start = xp.full(trials.shape, self.null.log_odds[0])
        design = xp.tile(
            self.device.upload(MAIN_EFFECTS.T if self.is_genotypic else _PRODUCT), (len(pairs), 1, 1)
        )
        if self.is_genotypic:
            seen = xp.stack([cases.T, (trials - cases).T])
            ratio = fit_deviance(design, cases, trials, start, xp)[0] - _deviance(seen, seen, xp)
            return ratio, self._freedom(trials), 0 * ratio, 0 * ratio, records
        without, start, _, _ = fit_deviance(design[:, :-1], cases, trials, start, xp)
        full, _, slope, variance = fit_deviance(design, cases, trials, start, xp)
        df = self._freedom(trials)
        return without - full, df, slope, variance, records

    def _from_records(self, pairs: Pairs) -> tuple[Any, ...]:
        xp, upload, tested = self.device.xp, self.device.upload, self.tested_columns
        factors, absent = self.factors(pairs)
        sums, records = self.model.dense_sums(factors, absent)
        scores, own = f_tests(self.as_designed(sums, pairs), tested, xp), self._by_record(factors)
        if self.is_genotypic:
            own = self.cell_design(pairs).transpose(0, 2, 1) @ own
        design = xp.concatenate([xp.tile(upload(self.null.basis.T), (len(pairs), 1, 1)), own], axis=1)
        trials = xp.ones(own[:, 0].shape) if absent is None else 1.0 - self._by_record([absent])[:, 0]
        cases, start = trials * upload(self.null.group.values[:, 0]), 0 * trials + upload(self.null.log_odds)
        without, start, _, _ = fit_deviance(design[:, :-tested], cases, trials, start, xp)
        full, _, slope, variance = fit_deviance(design, cases, trials, start, xp)
        if not self.has_random_effects:
            return without - full, scores.tested, slope, variance, records
        mixed = f_tests(self.as_designed(self._with_random_effects(sums, factors), pairs), tested, xp)
        roots = [
            xp.sqrt(xp.maximum(each, 0)) for each in (mixed.explained[0], without - full, scores.explained[0])
        ]
        usable = xp.isfinite(scores.precision + mixed.precision)
        # The variance ratio, from the last column or, where that is empty, from the two score tests.
        ratio = xp.where(usable, scores.precision, mixed.explained[0] + 1) / xp.where(
            usable, mixed.precision, scores.explained[0] + 1
        )
        root = xp.maximum(roots[0] + (roots[1] - roots[2]) * xp.sqrt(ratio), 0)
        slope = mixed.slope[0] + (slope - scores.slope[0]) * ratio
        return root**2, xp.minimum(scores.tested, mixed.tested), slope, variance * ratio, records

    def _tested(self, markers: NDArray, complete: bool, least_tail: float) -> Iterator[tuple[NDArray, Rows]]:
        by_counts = self.cases is not None
        floats = self.panel.table_floats
        if by_counts and self.is_genotypic and least_tail > 1:
            near = [
                some[:, self._may_reach(pairs, least_tail)] for some, pairs in self.batches(markers, floats)
            ]
            markers = np.hstack([markers[:, :0], *near])
        for some, pairs in self.batches(
            markers, floats if by_counts else self.dense_floats + self.model.rank
        ):
            ratio, df, slope, variance, records = map(
                download, self._from_counts(pairs) if by_counts else self._from_records(pairs)
            )
            ratio, single = (
                np.where(df > 0, ratio.clip(0), np.nan),
                np.where(self.tested_columns == 1, 1, np.nan),
            )
            rows = {
                "beta": slope * single,
                "standard_error": np.sqrt(variance.clip(0)) * single,
                "statistic": ratio,
            }
            yield some, rows | {"df": df, TAIL: chi_square_tail(ratio, df), "n": records.astype(np.int64)}
