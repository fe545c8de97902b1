"""The screen: matrix products over all pairs of two blocks of markers, which leave few for the exact test."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.products import RightFactor, padded_depth
from warploci.device.select import download
from warploci.genotypes.blocks import Block, CallBlock, Columns, map_blocks
from warploci.genotypes.packed import IS_MISSING, Coding
from warploci.scan import pair_bound as bound
from warploci.scan.least_squares import eliminate
from warploci.scan.pair_exact import ExactPairs
from warploci.scan.pair_kernels import MARKER_STEP, bit_planes, screen_tile
from warploci.scan.tails import least_share

logger = logging.getLogger(__name__)

# By Hoeffding's inequality, random rounding errs by more than this many steps times |x| once in 2e10 pairs.
_ROUNDING_STEPS = 3.5
_SIGMAS = 6.0  # allowed for what the missing calls of a marker add to a sum
_CALIBRATION_PAIRS = 2000


@dataclass(frozen=True)
class Side:
    """A block of markers as the screen multiplies it."""

    markers: NDArray[np.intp]
    fields: Any
    factor: Any
    planes: Any


class PairScreen:
    """Works in units in which the trait's largest value is 127."""

    def __init__(self, exact: ExactPairs) -> None:
        self.exact, self.device, (_, samples) = exact, exact.device, exact.genotypes.shape
        self._random = np.random.default_rng(exact.settings.seed)
        self._left_scale = min(63, (2**31 - 1) // (254 * samples))
        trait = exact.projected_trait()
        step = np.abs(trait).max() / 127
        self._trait = self.device.upload(trait / step, np.float32)
        whole = np.zeros(padded_depth(samples), np.int8)
        whole[:samples] = np.clip(np.floor(trait / step + self._random.random(samples)), -127, 127)
        self._whole = self.device.upload(whole)
        self._describe_markers(trait / step)
        floor, drift, typical = self._calibrate()
        logger.debug("Screen: x'Px is at least %.3f of the typical, and x's fit drifts by %.3f", floor, drift)
        # The model's sums are `typical` times the plain ones.
        to_units = typical / step**2
        self._fields[[bound.EXPLAINED, bound.LOST]] *= to_units
        self._limits = np.zeros(bound.LIMITS)
        self._limits[[bound.SAMPLES, bound.DROPS, bound.LEFT_SCALE]] = (
            samples,
            exact.model.drops_missing,
            1 / self._left_scale,
        )
        self._limits[[bound.TOTAL, bound.FLOOR, bound.DRIFT]] = self._total * to_units, floor, drift
        self._limits[bound.ROUNDING] = _ROUNDING_STEPS if exact.genotypes.hard_calls else 0.1
        # Only the exact filter decides, from whole calls on complete samples.
        is_exact = exact.genotypes.hard_calls and (self._planes == 2 or exact.model.drops_missing)
        self._limits[bound.MAX_R2] = exact.settings.max_pair_r2 * (1.01 if is_exact else 1.5) + (
            1e-3 if is_exact else 0.05
        )

    def _describe_markers(self, trait: NDArray) -> None:
        exact, xp, model = self.exact, self.device.xp, self.exact.model
        columns = Columns(trait[:, None] ** 2, self.device, exact.genotypes.hard_calls)

        def describe(block: Block, _: slice) -> tuple[NDArray, NDArray, float]:
            sums = exact.marker_sums(block)
            missing = block.samples - block.called
            unseen = block.missing_times(columns)[:, 0] if block.missing_total else missing
            fields = xp.zeros((bound.FIELDS, len(block)))
            mean = fields[bound.MEAN] = xp.minimum(block.mean, 2 - block.mean)
            fields[bound.SUM], fields[bound.SQUARES] = (
                mean * block.called,
                block.sum_of_squares + mean**2 * block.called,
            )
            fields[bound.MISSING], fields[bound.CENTRE] = missing, block.mean
            explained = (sums.total - eliminate(sums, 1, xp)[0].total)[0]
            if model.drops_missing:
                fields[bound.LOST] = xp.maximum(model.totals[exact.trait] - sums.total[0], 0)
            fields[bound.EXPLAINED] = explained
            fields[bound.SLACK] = 2 * _ROUNDING_STEPS * xp.sqrt(
                missing
            ) + _SIGMAS / self._left_scale * xp.sqrt(xp.abs(unseen))
            kept = sums.gram[0, 0] / xp.maximum(block.sum_of_squares, 1e-9)
            return download(fields), download(kept), float(sums.total.max())

        parts = list(
            map_blocks(
                describe,
                exact.genotypes,
                self.device,
                label="Main effects",
                floats_per_marker=4 * len(trait) * bool(exact.mixed),
            )
        )
        self._fields, self._kept = (
            np.hstack([part[0] for part in parts]),
            np.concatenate([part[1] for part in parts]),
        )
        self._total = max(part[2] for part in parts) if exact.mixed else float(model.totals[exact.trait, 0])
        most_missing = self._fields[bound.MISSING].max() / len(trait)
        self._planes = 3 if most_missing else 2
        if model.drops_missing and most_missing:
            # A partner's missing calls move a marker's own fit, and the intercept's, by chance.
            noise = _SIGMAS**2 * most_missing * self._total / model.records
            self._fields[bound.EXPLAINED] = (
                np.sqrt(self._fields[bound.EXPLAINED].clip(0)) + np.sqrt(noise)
            ) ** 2
        self._fields[bound.EXPLAINED] = self._fields[bound.EXPLAINED].clip(0)

    def _calibrate(self) -> tuple[float, float, float]:
        """How far the model's sums stray from the plain ones: on random pairs, and on those likeliest to."""
        exact, model, count = self.exact, self.exact.model, self._fields.shape[1]
        if model.is_plain and model.rank == 1 and exact.mixed is None:
            return 1.0, 0.0, 1.0
        spread = self._fields[bound.SQUARES] - self._fields[bound.MEAN] * self._fields[bound.SUM]
        varying = np.flatnonzero(spread > 1e-9)
        if len(varying) < 2:
            return 0.0, 1.0, 1.0
        size = min(_CALIBRATION_PAIRS, count * count // 8 + 16) // 4
        odd = [varying[np.argsort(key[varying])[: max(30, count // 100)]] for key in (self._kept, spread)]
        draws = [self._random.choice(pool, (2, size)) for pool in (varying, *odd)]
        near = self._random.integers(len(varying), size=size)
        draws.append(varying[[near, (near + self._random.integers(1, 30, size)) % len(varying)]])
        first, second = np.hstack(draws)
        found = []
        for at in range(0, len(first), exact.batch):
            sums, moments = exact.describe(first[at : at + exact.batch], second[at : at + exact.batch])
            rest = eliminate(sums, 2, self.device.xp)[0].gram[0, 0]
            found.append(
                [download(each) for each in (sums.gram[2, 2], rest, moments[8], *bound.product_fit(moments))]
            )
        whole, rest, plain, fit, r2 = np.hstack(found)
        usable = (plain - fit > 1e-3 * plain + 1e-9) & (r2 <= min(exact.settings.max_pair_r2, 0.99))
        if usable.sum() < 10:
            return 0.0, 1.0, 1.0
        whole, rest, plain, fit = (each[usable] for each in (whole, rest.clip(0), plain, fit.clip(0)))
        ratios = rest / (plain - fit)
        typical = float(np.median(ratios))
        drift = (np.sqrt((whole - rest).clip(0) / typical) - np.sqrt(fit)) / np.sqrt(plain)
        return float(ratios.min() / typical) ** 1.25 * 0.98, 1.25 * max(float(drift.max()), 0.0), typical

    def side(self, block: Block, markers: NDArray[np.intp], weighted: bool) -> Side:
        """The markers a are `weighted` by the trait, and serve for many blocks of markers b."""
        xp, size = self.device.xp, len(markers) + -len(markers) % MARKER_STEP
        fields = np.zeros((bound.FIELDS, size), np.float32)
        fields[:, : len(markers)] = self._fields[:, markers]
        fields = self.device.upload(fields)
        if not isinstance(block, CallBlock):
            return Side(markers, fields[:, : len(markers)], block.dense().astype(np.float32), ~block.absent())
        # The markers a count from -1 to 1; b from 0 to twice a scale, so that a missing call's mean fits too.
        scale = 1 if weighted else self._left_scale
        factor = block.decode(Coding(int(weighted), scale, 2 * scale), rows=size)
        if weighted:
            factor -= np.int8(1)
            factor *= self._whole
        if block.missing_total:
            filled = (
                (block.mean - 1)[:, None].astype(np.float32) * self._whole
                if weighted
                else scale * block.mean[:, None]
            )
            factor[: len(block)] += block.decode(IS_MISSING) * xp.rint(filled).astype(np.int8)
        planes = bit_planes(block, self._planes, size, across_lanes=weighted)
        if not weighted:
            fields[bound.WEIGHTED] = (
                RightFactor(self._whole[None], self.device).products(factor)[:, 0] / scale
            )
            return Side(markers, fields, factor, planes)
        right = RightFactor(factor, self.device)
        sums = right.products(xp.ones((1, factor.shape[1]), np.int8))[0]
        fields[bound.CENTRE] -= 1
        fields[bound.WEIGHTED] = sums - fields[bound.CENTRE].astype(float) * self._whole.sum()
        return Side(markers, fields, right, planes)

    def survivors(self, a: Side, b: Side, least_tail: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The pairs, as markers of `a` and of `b`, that might reach -log10 p = `least_tail`."""
        limits, model, xp = self._limits.copy(), self.exact.model, self.device.xp
        limits[bound.SHARE] = least_share(least_tail, 1, max(1, model.records - model.rank - 2))
        if isinstance(a.factor, RightFactor):
            weighted = a.factor.products(b.factor, trim=False)
            passed = screen_tile(a.planes, b.planes, weighted, a.fields, b.fields, limits, self.device)
        else:
            passed = self._screen_floats(a, b, [float(limit) for limit in limits])
        rows, columns = np.divmod(download(xp.flatnonzero(passed)), passed.shape[1])
        real = (rows < len(b.markers)) & (columns < len(a.markers))
        return a.markers[columns[real]], b.markers[rows[real]]

    def _screen_floats(self, a: Side, b: Side, limits: list[float]) -> Any:
        left, right = ([side.planes.astype(np.float32), side.factor, side.factor**2] for side in (a, b))
        moments = [right[j] @ left[i].T for i, j in ((1, 1), (2, 1), (1, 2), (2, 2))]
        if limits[bound.DROPS] and self._planes == 3:
            margins = [right[j] @ left[i].T for i, j in ((0, 0), (1, 0), (0, 1), (2, 0), (0, 2))]
        else:
            margins = [
                self.device.xp.full(1, limits[bound.SAMPLES], np.float32),
                0.0,
                0.0,
                left[2].sum(axis=1),
                right[2].sum(axis=1)[:, None],
            ]
        product = b.factor @ (a.factor * self._trait).T
        return bound.may_be_reported(product, (*margins, *moments), a.fields, b.fields[:, :, None], limits)
