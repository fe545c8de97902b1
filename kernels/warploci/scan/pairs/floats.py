"""The screen for every other case: dosages, measurements, environments, and the genotypic test.

For each pair it solves the model without its covariates and relatedness, on the null model's residuals. Every
sum in that model is a float32 matrix product: of a power of one marker with a weighted power of the other.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.genotypes.blocks import Block
from warploci.genotypes.packed import Coding
from warploci.scan.least_squares import Sums, f_tests
from warploci.scan.pairs.exact import ExactPairs
from warploci.scan.pairs.kernels import Side
from warploci.scan.pairs.margins import FEWEST_TRIALS, WIDENING, main_effects, trial_pairs

logger = logging.getLogger(__name__)

# A marker's features are 1 and its dosage, or 1 and an indicator each for one copy and for two. A product of
# two features is one of three powers; the fourth is zero. A term is a feature of each marker.
_PRODUCT = [[0, 1], [1, 2]], [(0, 0), (1, 0), (0, 1), (1, 1)]
_GENOTYPIC = (
    [[0, 1, 2], [1, 1, 3], [2, 3, 2]],
    [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (2, 2)],
)
_TO_GENOTYPES = np.array([[1.0, -1, -1], [0, 1, 0], [0, 0, 1]])
_FLOAT32_MARGIN = 0.02
_COARSER = 30  # float32 sums tell a repeated column at this multiple of float64's limit


def _all_products(left: Any, right: Any) -> Any:
    return (right.reshape(-1, right.shape[2]) @ left.T).reshape(len(right), -1, len(left))


def _twin_products(left: Any, right: Any) -> Any:
    return (right * left).sum(axis=2)[:, :, None]


class FloatScreen:
    """Bounds the root of the exact share by `gain` times its own, plus `drift` times the main effects'."""

    def __init__(self, exact: ExactPairs) -> None:
        self.exact, self.device, model, width = exact, exact.device, exact.model, exact.width
        # Orthonormal multipliers with the same spans, so that no unit or mean costs digits.
        multipliers, pairs = (
            np.linalg.qr(model.multipliers)[0] * np.sqrt(model.records),
            np.triu_indices(width),
        )
        self._scale = np.sqrt(np.mean(exact.residuals**2))
        residuals = exact.residuals[:, None] / self._scale
        weights = model.by_sample(multipliers[:, pairs[0]] * multipliers[:, pairs[1]])
        if exact.is_genotypic and not model.is_plain:  # the last weights must count samples
            weights = np.column_stack([weights, np.ones(len(weights))])
        self._weights, self._scores, self._squares = (
            self.device.upload(each.T[:, None], np.float32)
            for each in (weights, model.by_sample(multipliers * residuals), model.by_sample(residuals**2))
        )
        powers, terms = map(np.array, _GENOTYPIC if exact.is_genotypic else _PRODUCT)
        of_multipliers = np.empty((width, width), np.intp)
        of_multipliers[pairs] = of_multipliers[pairs[::-1]] = np.arange(len(pairs[0]))
        (a, b), own = terms.repeat(width, axis=0).T, np.tile(np.arange(width), len(terms))
        self._features, self._size = len(powers), len(own)
        self._in_gram = tuple(
            self.device.upload(table[each[:, None], each])
            for table, each in ((powers, a), (powers, b), (of_multipliers, own))
        )
        self._in_cross = tuple(map(self.device.upload, (a, b, own)))
        self._gain, self._drift = self._margins()
        logger.debug("Screen: a gain of %.3g and a drift of %.3g", self._gain, self._drift)

    def _powers(self, block: Block) -> list[Any]:
        """Each of shape (markers, samples). The first may be one row for all."""
        xp, exact = self.device.xp, self.exact
        if exact.is_genotypic:
            calls = block.hard_calls().decode(Coding(3, 1, 2))[:, : block.samples]
            others = [calls == 1, calls == 2]
        else:
            values = (
                block.dense() / xp.sqrt(xp.maximum(block.sum_of_squares / block.samples, 1e-300))[:, None]
            )
            others = [values, values**2]
        drops = block.missing_total and (exact.is_genotypic or exact.model.drops_missing)
        return [
            each.astype(np.float32)
            for each in (~block.absent() if drops else xp.ones((1, block.samples)), *others)
        ]

    def _solve(self, a: list[Any], b: list[Any], contract: Callable[[Any, Any], Any]) -> tuple[Any, Any, Any]:
        """The shares that the interaction and the main effects explain; and the least degrees of freedom."""
        xp, exact, shape = (
            self.device.xp,
            self.exact,
            (len(b[1]), len(a[1]) if contract is _all_products else 1),
        )

        def moments(weights: Any, count: int, slots: int) -> Any:
            out = xp.zeros((slots, slots, len(weights), *shape))
            for j in range(count):
                right = weights * b[j]
                for i in range(count):
                    out[i, j] = contract(a[i], right)
            return out.reshape(slots, slots, len(weights), -1)

        squares = moments(self._weights, 3, 3 + exact.is_genotypic)
        gram, total = squares[self._in_gram], moments(self._squares, 1, 1)[0, 0]
        cross = moments(self._scores, self._features, self._features)[self._in_cross][:, None]
        sums = Sums(gram, cross, total, _COARSER * gram.diagonal().T, xp.full(1, 1 << 30))
        tests, df = f_tests(sums, exact.tested_columns, xp), xp.ones(1, np.intp)
        if exact.is_genotypic:
            cells = self.device.upload(np.kron(_TO_GENOTYPES, _TO_GENOTYPES)) @ squares[:3, :3, -1].reshape(
                9, -1
            )
            df = xp.maximum(4 - (cells < max(np.ceil(exact.least_cell), 1) - 0.5).sum(axis=0), 1)
        elif exact.tested_columns > 1:
            df = xp.maximum(tests.tested, 1)
        left = xp.maximum(tests.explained + tests.residual, 1e-9)[0]
        return xp.maximum(tests.explained[0], 0) / left, xp.maximum(tests.before[0], 0) / left, df

    def _margins(self) -> tuple[float, float]:
        exact, found = self.exact, [np.empty((3, 0))]
        for _, pairs in exact.batches(
            trial_pairs(exact, main_effects(exact)), exact.dense_floats * exact.width
        ):
            tests = f_tests(exact.sums(pairs)[0], exact.tested_columns, self.device.xp)
            share = (tests.explained / (tests.explained + tests.residual))[0]
            powers = self._powers(pairs.block)
            a, b = ([each[index] if len(each) > 1 else each for each in powers] for index in pairs.index)
            found.append(
                np.stack([download(each) for each in (share, *self._solve(a, b, _twin_products)[:2])])
            )
        exactly, own, main = np.sqrt(np.nan_to_num(np.hstack(found)).clip(0))
        exactly, own, main = (each[exactly > 0] for each in (exactly, own, main))
        if len(own) < 3 * FEWEST_TRIALS:
            return np.inf, np.inf
        # The pairs whose interaction stands out most show the gain, and the others the drift.
        standing = own / np.maximum(main, 1e-9)
        leads = standing > np.quantile(standing, 2 / 3)
        ratios = exactly[leads] / own[leads]
        typical = np.median(ratios)
        drift = ((exactly - typical * own) / np.maximum(main, 1e-9))[~leads].max()
        gain = typical * (ratios.max() / typical) ** WIDENING * (1 + _FLOAT32_MARGIN)
        return float(gain), float(WIDENING * max(drift, 0) + typical * _FLOAT32_MARGIN)

    def side(self, markers: NDArray[np.intp], first: bool) -> Side:
        return Side(None, self._powers(self.exact.panel.block(markers)), None)

    def survivors(self, a: Side, b: Side, least_tail: float) -> tuple[NDArray, NDArray]:
        xp, exact, columns, rows = self.device.xp, self.exact, len(a.factor[1]), len(b.factor[1])
        least = [exact.least_share(least_tail, max(df, 1)) for df in range(exact.tested_columns + 1)]
        roots, found = self.device.upload(np.sqrt(least)), []
        bend = exact.bend * self._scale**2 * exact.model.records / np.sqrt(exact.total)
        floats = max(self._size**2 * columns, self._weights.size // 8)
        step = max(1, (1 << (26 if self.device.is_gpu else 19)) // floats)
        for start in range(0, rows, step):
            some = [each[start : start + step] if len(each) > 1 else each for each in b.factor]
            own, main, df = self._solve(a.factor, some, _all_products)
            reach = self._gain * xp.sqrt(own + 1e-30) + self._drift * xp.sqrt(main + 1e-30) + bend * main
            found.append(download(xp.flatnonzero(reach >= roots[df])) + start * columns)
        in_b, in_a = np.divmod(np.concatenate(found), columns)
        return in_a, in_b
