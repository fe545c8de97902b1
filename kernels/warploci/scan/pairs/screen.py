"""The screens for hard calls: integer products over all pairs of two blocks of markers."""

import logging
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from warploci.device.products import RightFactor, padded_depth
from warploci.device.select import download
from warploci.genotypes.blocks import CallBlock, row_dots
from warploci.genotypes.packed import IS_MISSING, Coding
from warploci.scan.least_squares import eliminate
from warploci.scan.pairs import bound
from warploci.scan.pairs.calls import sample_mask
from warploci.scan.pairs.exact import ExactPairs
from warploci.scan.pairs.kernels import MARKER_STEP, Side, bit_planes, screen_tile
from warploci.scan.pairs.margins import FEWEST_TRIALS, WIDENING, MainEffects, main_effects, trial_pairs

logger = logging.getLogger(__name__)

_LEAST_DRIFT = 1e-3  # for float32
_SIGMAS = 6.0  # allowed for what the missing calls of a marker add to a sum


class Screen(Protocol):
    """Leaves few pairs for the exact test, among them all that it would report."""

    def side(self, markers: NDArray[np.intp], first: bool) -> Side:
        """Prepare markers for many tiles, as the `first` or the second of their pairs."""

    def survivors(self, a: Side, b: Side, least_tail: float) -> tuple[NDArray, NDArray]:
        """The pairs that might reach `least_tail`, as places in `a` and `b`, or in their padding."""


def _padded(markers: NDArray) -> int:
    return len(markers) + -len(markers) % MARKER_STEP


def _flipped(block: CallBlock, which: Any) -> CallBlock:
    """Counting the other allele of some markers. The rarer one keeps the sums small enough for float32."""
    device, words = block.device, block.packed.view(np.uint32)
    homozygous = ~(words ^ words >> 1) & sample_mask(np.ones(block.samples, bool), device).view(np.uint32)
    flips = homozygous * (3 * which[:, None]).astype(np.uint32)
    return CallBlock((words ^ flips).view(np.uint8), block.samples, device)


class ProductScreen:
    """For the product of two markers. Works in units in which the trait's largest value is 127."""

    def __init__(self, exact: ExactPairs) -> None:
        self.exact, self.device, samples = exact, exact.device, exact.panel.samples
        self._left_scale = min(63, (2**31 - 1) // (254 * samples))
        trait = exact.scores[:, 0]
        step = np.abs(trait).max() / 127
        whole, random = np.zeros(padded_depth(samples), np.int8), np.random.default_rng(exact.settings.seed)
        whole[:samples] = np.clip(np.floor(trait / step + random.random(samples)), -127, 127)
        self._whole, self._whole_sum = self.device.upload(whole), float(whole.sum())
        self._trait = RightFactor(self._whole[None], self.device)
        effects = main_effects(exact)
        self._planes = 2 if effects.called.min() == samples else 3
        floor, drift, typical = self._margins(effects)
        logger.debug("Screen: x'Px is at least %.3f of the typical, and x's fit drifts by %.3f", floor, drift)
        to_units = typical / step**2  # the model's sums are `typical` times the plain ones
        self._fields, self.floor = self._describe(effects, to_units, step), floor
        limits = self._limits = np.zeros(bound.LIMITS)
        limits[bound.SAMPLES], most_missing = samples, 1 - effects.called.min() / samples
        if exact.model.drops_missing and most_missing:
            # A partner's missing calls move a marker's own fit, and the intercept's, in step and by chance.
            noise = (
                _SIGMAS**2 * most_missing * exact.variance + 4 * (effects.unseen**2).max() / samples / typical
            )
            limits[bound.DROPS], drift = np.sqrt(2 * noise * to_units), drift + most_missing
        limits[[bound.LEFT_SCALE, bound.BEND]] = 1 / self._left_scale, exact.bend / np.sqrt(to_units)
        limits[[bound.TOTAL, bound.FLOOR, bound.DRIFT]] = exact.total * to_units, floor, drift
        # Only the exact filter decides, from the samples that have both calls.
        is_exact, most_r2 = self._planes == 2 or exact.model.drops_missing, exact.settings.max_pair_r2
        limits[bound.MAX_R2] = most_r2 * 1.01 + 1e-3 if is_exact else most_r2 * 1.5 + 0.05

    def _describe(self, effects: MainEffects, to_units: float, step: float) -> NDArray[np.float32]:
        """The bound's fields. The last, SLACK, is there twice: for first markers, and for second ones."""
        exact, mean = self.exact, np.minimum(effects.mean, 2 - effects.mean)
        missing = exact.panel.samples - effects.called
        fields = np.zeros((bound.FIELDS + 1, len(mean)), np.float32)
        fields[bound.MEAN], fields[bound.SUM] = mean, mean * effects.called
        fields[bound.SQUARES], fields[bound.MISSING] = effects.spread + mean**2 * effects.called, missing
        fields[bound.SCORE] = np.where(effects.mean > 1, -1, 1) * effects.score / step
        fields[bound.EXPLAINED] = effects.explained.clip(0) * to_units
        fields[bound.LOST] = (exact.total - effects.total).clip(0) * to_units * (missing > 0)
        # A missing call's value is rounded: with the trait in a first marker, and alone in a second one.
        fields[bound.SLACK] = 2 * bound.ROUNDING_STEPS * np.sqrt(missing) + exact.graininess / step
        fields[-1] = _SIGMAS / self._left_scale * np.sqrt(np.abs(effects.unseen_squares)) / step
        return fields

    def _margins(self, effects: MainEffects) -> tuple[float, float, float]:
        """How far the model's sums stray from the plain ones that the screen sees."""
        exact, model, device, found = self.exact, self.exact.model, self.device, [np.empty((4, 0))]
        if model.is_plain and model.rank == 1 and not exact.has_random_effects:
            return 1.0, _LEAST_DRIFT, 1.0
        for _, pairs in exact.batches(trial_pairs(exact, effects), exact.dense_floats):
            sums, ((a, b, x), absent) = exact.sums(pairs)[0], exact.factors(pairs)
            samples = device.xp.full(len(a), float(a.shape[1])) - (
                0 if absent is None else absent.sum(axis=1)
            )
            products = [row_dots(*two, device) for two in ((a, a), (b, b), (a, b), (a, x), (b, x), (x, x))]
            fit, on_a, on_b, _ = bound.product_fit((samples, a.sum(axis=1), b.sum(axis=1), *products))
            slopes = device.xp.stack([on_a, on_b, 0 * fit - 1])
            whole = (slopes[:, None] * sums.gram * slopes).sum(axis=(0, 1))  # of x less its plain fit
            rest = eliminate(sums, 2, device.xp)[0].gram[0, 0]
            found.append(np.stack([download(each) for each in (whole, rest, products[-1], fit)]))
        trials = np.hstack(found).clip(0)
        whole, rest, plain, fit = trials[:, trials[2] - trials[3] > 1e-3 * trials[2] + 1e-9]
        if len(whole) < FEWEST_TRIALS:
            return 0.0, 1.0, 1.0
        ratios = rest / (plain - fit)
        typical = float(np.median(ratios))
        drift = WIDENING * np.sqrt(((whole - rest) / (typical * plain)).max().clip(0)) + _LEAST_DRIFT
        return float(ratios.min() / typical) ** WIDENING * 0.98, float(drift), typical

    def side(self, markers: NDArray[np.intp], first: bool) -> Side:
        """The first markers are weighted by the trait."""
        xp, size, block = (
            self.device.xp,
            _padded(markers),
            self.exact.panel.block(markers).hard_calls(),
        )
        block = _flipped(block, block.mean > 1)
        known = np.pad(self._fields[:, markers], ((0, 0), (0, size - len(markers))))
        fields = self.device.upload(np.delete(known, -1 if first else bound.SLACK, axis=0))
        # The markers a count from -1 to 1; b from 0 to twice a scale, so that a missing call's mean fits too.
        scale = 1 if first else self._left_scale
        factor = block.decode(Coding(int(first), scale, 2 * scale), rows=size)
        if first:
            factor -= np.int8(1)
            factor *= self._whole
        if block.missing_total:
            mean = block.mean[:, None].astype(np.float32)
            filled = (mean - 1) * self._whole if first else scale * mean
            factor[: len(block)] += block.decode(IS_MISSING) * xp.rint(filled).astype(np.int8)
        planes = bit_planes([block], self._planes, size, first)
        if not first:
            fields[bound.WEIGHTED] = self._trait.products(factor)[:, 0] / scale
            return Side(fields, factor, planes)
        right = RightFactor(factor, self.device)
        sums = right.products(xp.ones((1, factor.shape[1]), np.int8))[0]
        fields[bound.WEIGHTED] = sums - (fields[bound.MEAN].astype(float) - 1) * self._whole_sum
        return Side(fields, right, planes)

    def survivors(self, a: Side, b: Side, least_tail: float) -> tuple[NDArray, NDArray]:
        limits = self._limits.copy()
        limits[bound.SHARE] = self.exact.least_share(least_tail, 1)
        return screen_tile(a, b, limits, self.device)


class CaseControlScreen:
    """For a binary trait with nothing else in the model: the counts alone bound it."""

    def __init__(self, exact: ExactPairs) -> None:
        self.device, cases = exact.device, exact.cases
        self._groups = [exact.panel.of_samples(each) for each in (cases, ~cases)]
        self._planes = 2 if exact.panel.is_complete else 3
        self._limits = np.zeros(bound.LIMITS)
        self._limits[[bound.CASES, bound.CONTROLS]] = cases.sum(), (~cases).sum()
        self._limits[bound.LEAST_CELL] = max(np.ceil(exact.least_cell) * exact.is_genotypic, 1) - 0.5
        self._limits[bound.IS_PRODUCT] = not exact.is_genotypic

    def _odds(self, cases: NDArray, controls: NDArray) -> NDArray:
        """Of each genotype, over the root of everyone's. Any would do that the null model allows."""
        overall = self._limits[bound.CASES] / self._limits[bound.CONTROLS]
        # One more sample in each genotype keeps them finite.
        cases, controls = cases + overall / (1 + overall), controls + 1 / (1 + overall)
        log_odds = np.log(cases / controls)
        if self._limits[bound.IS_PRODUCT]:
            weights, copies = cases * controls / (cases + controls), np.arange(3.0)[:, None]
            copies = copies - np.average(copies + 0 * weights, 0, weights)
            slope = np.average(copies * log_odds, 0, weights) / np.average(copies**2, 0, weights)
            log_odds = np.average(log_odds, 0, weights) + slope * copies
        return np.exp(log_odds) / np.sqrt(overall)

    def side(self, markers: NDArray[np.intp], first: bool) -> Side:
        size, blocks = _padded(markers), [group.block(markers).hard_calls() for group in self._groups]
        if self._limits[bound.IS_PRODUCT]:
            common = sum((block.mean - 1) * block.called for block in blocks) > 0
            blocks = [_flipped(block, common) for block in blocks]
        fields, genotypes = np.zeros((bound.FIELDS, size), np.float32), []
        for start, block in zip((bound.IN_CASES, bound.IN_CONTROLS), blocks, strict=True):
            missing, one, two = np.pad(download(block.counts).T, ((0, 0), (0, size - len(markers))))
            fields[start : start + 3] = one, two, missing
            genotypes.append(np.stack([block.samples - missing - one - two, one, two]))
        fields[bound.ODDS :] = self._odds(*genotypes)
        return Side(self.device.upload(fields), None, bit_planes(blocks, self._planes, size, first))

    def survivors(self, a: Side, b: Side, least_tail: float) -> tuple[NDArray, NDArray]:
        limits = self._limits.copy()
        limits[[bound.AT_FOUR_DF, bound.AT_ONE_DF]] = 0.99 * chdtri([4, 1], max(10.0**-least_tail, 1e-300))
        return screen_tile(a, b, limits, self.device)
