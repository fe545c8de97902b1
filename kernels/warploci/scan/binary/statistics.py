"""From score tests to what is reported: full fits where they are sound, and corrected tails where not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from warploci.device.select import download
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, read_block
from warploci.scan.binary.expansion import Estimates, Expansion
from warploci.scan.binary.fits import Orthonormal, Regressions
from warploci.scan.binary.moments import dosage_shape, environment_shape, is_skewed, shape_of
from warploci.scan.binary.null import LogisticNull
from warploci.scan.binary.saddlepoint import saddlepoint_statistics
from warploci.scan.binary.scores import Design, Scores
from warploci.scan.least_squares import f_tests
from warploci.scan.results import Rows

METHODS = ("score", "wald", "saddlepoint", "firth", "likelihood_ratio")
_SCORE, _WALD, _SADDLEPOINT, _FIRTH, _LIKELIHOOD_RATIO = range(len(METHODS))

UNBALANCED = 0.2  # below this share of cases or of controls, Wald's tails are skewed
_FEWEST, _FEWEST_IF_UNBALANCED = 2, 10  # of a marker's `counts`, for Wald's test
_TAIL_P, _FAR_P = 0.0455, 1e-3  # two standard deviations; and where an effect size is worth a fit
FEWEST_TO_EXPAND = 30_000_000  # genotypes; fewer are all fitted directly within seconds
_WHOLES = ("df", "main_df", "n")
# `main_shift` is the dosage's effect on its carriers' log odds, to first order.
_SCORED = ("score", "slope", "precision", "main", "main_precision", "main_shift", *_WHOLES)


def _beyond(p: float, statistic: NDArray, freedom: NDArray) -> NDArray[np.bool_]:
    return statistic > special.chdtri(np.arange(1, freedom.max(initial=1) + 1), p)[np.maximum(freedom, 1) - 1]


def _rows_of(array: Any, which: Any) -> Any:
    return None if array is None else array[which]


def _bartlett_factors(statistic: NDArray, freedom: NDArray, samples: float) -> NDArray[np.float64]:
    """For scores that are scaled by their own samples' covariance, whose tails are a beta distribution's."""
    return np.clip(1 + (statistic - freedom - 2) / (2 * samples), 0.8, 1.2)


def _score_rows(found: dict[str, NDArray]) -> Rows:
    """`score` and `main` are the chi-squares of the tested columns and of the dosage before them, if any."""
    rows = {name: each.astype(np.int64) if name in _WHOLES else each for name, each in found.items()}
    rows |= {"beta": rows["slope"].copy(), "standard_error": rows["precision"] ** -0.5}
    rows |= {"statistic": rows["score"].copy(), "joint": rows["main"] + rows["score"]}
    return rows | {"method": np.full(len(rows["score"]), _SCORE)}


class MarkerTests:
    """Tests `genotypes`, which hold the null model's samples. With `wald`, every sound marker is fitted."""

    def __init__(
        self, genotypes: Genotypes, null: LogisticNull, scores: Scores, design: Design, wald: bool
    ) -> None:
        self._genotypes, self._scores, self._design, self._device = genotypes, scores, design, design.device
        self._regressions, self._wald, self._expansion = Regressions(null, design.device), wald, None
        self._balanced = UNBALANCED <= null.group.values.mean() <= 1 - UNBALANCED
        self._fewest = _FEWEST if self._balanced else _FEWEST_IF_UNBALANCED
        if genotypes.are_measurements:  # one outlier would pass for a rare allele
            self._fewest = 0
        self.floats_to_sum, self.floats_to_test = scores.floats_per_marker(design), 64
        self._is_gxe = design.width > 1 and not design.is_dominance
        self._rise, self._environment_size = environment_shape(null) if self._is_gxe else (0.0, 1.0)
        additive = wald and design.width == 1 and not null.group.has_repeats
        if additive and self._regressions.pairs is not None and np.prod(genotypes.shape) >= FEWEST_TO_EXPAND:
            self._expansion = Expansion(null, self._regressions, genotypes.hard_calls, design.drops_missing)
            self.floats_to_test += self._expansion.floats_per_marker()

    def sums(self, block: Block) -> dict[str, Any]:
        """One pass over the genotypes. The arrays are on the device, with a first axis of markers."""
        own = {"scores": self._scored(block)} if self._expansion is None else self._expansion.sums(block)
        return own | dosage_shape(block)

    def of_sums(self, sums: dict[str, Any], start: int) -> Rows:
        """For the markers from `start` on.

        `statistic` is a chi-square with `df` degrees of freedom, and `joint` one with `joint_df`.
        """
        if self._expansion is None:
            rows = _score_rows(dict(zip(_SCORED, download(sums["scores"].T), strict=True)))
            unfitted = (rows["df"] > 0) & self._wald
        else:
            rows, unfitted = self._expanded_tests(self._expansion.estimates(sums), start)
        skew, size = shape_of(
            {key: download(sums[key]) for key in ("tallies", "called", "moments") if key in sums}
        )
        main_counts = rows["main_precision"] / size
        # A rare homozygote is two units from the line through the other genotypes.
        counts = rows["precision"] / (4 if self._design.is_dominance else size * self._environment_size)
        if self._is_gxe:
            counts *= self._condition_on_main(rows, skew, main_counts)
        score = rows["statistic"].copy() if self._is_gxe else rows["score"]
        separated, testable = self._wald_tests(rows, start, unfitted), rows["df"] > 0
        tail, far = (_beyond(p, score, rows["df"]) for p in (_TAIL_P, _FAR_P))
        # Near separation Wald's statistic shrinks as the effect grows (Hauck and Donner 1977, JASA 72:851).
        shrunken = far & (rows["statistic"] < score / 4)
        doubtful = testable & (shrunken | (rows["method"] != _WALD) | (not self._balanced))
        # A strong main effect changes the weights, so the null model's no longer serve for what follows it.
        strong = _beyond(_FAR_P, rows["main"], rows["main_df"])
        rows["refit"], rows["is_fitted"] = separated | strong | far, rows["method"] == _WALD
        scored = doubtful & (tail | rows["refit"])
        rows["statistic"][scored], rows["method"][scored] = score[scored], _SCORE
        chosen = scored & (rows["refit"] | is_skewed(score, counts))
        for places, columns, present in self._dense(start, chosen):
            self._correct(rows, places, columns, present)
        if self._is_gxe:
            chosen = doubtful & _beyond(_TAIL_P, rows["main"], rows["main_df"])
            for places, columns, present in self._dense(start, chosen & is_skewed(rows["main"], main_counts)):
                main = self._regressions.orthonormal(columns[:, :1], present)
                rows["main"][places] *= self._tail_factors(main, present)
        rows["joint"] = np.where(doubtful, rows["main"] + rows["statistic"], rows["joint"])
        rows["joint_df"] = rows["df"] + rows["main_df"]
        for name, freedom in (("statistic", "df"), ("joint", "joint_df")):
            rows[name] *= _bartlett_factors(rows[name], rows[freedom], self._scores.witnesses)
        for name in ("beta", "standard_error", "statistic", "joint"):
            rows[name][~testable] = np.nan
        return rows

    def _condition_on_main(self, rows: Rows, skew: NDArray, main_counts: NDArray) -> NDArray[np.float64]:
        """Give the interaction the variance that it has with the main effect fitted, and return the ratio.

        For a rare allele and few cases, that is the number of cases among the carriers over its expectation.
        With none there is nothing to test, so at least half of one is counted, and the score is near zero.
        """
        least = 0.5 / np.maximum(main_counts, 0.5)
        ratio = np.maximum(1 + rows["main_shift"] * skew * self._rise, least)
        rows["statistic"] /= ratio
        rows["beta"] /= ratio
        rows["standard_error"] /= np.sqrt(ratio)
        return ratio

    def _scored(self, block: Block) -> Any:
        """Shape (markers, `_SCORED`)."""
        sums, records = self._scores.sums(block, self._design)
        tests, xp = f_tests(sums, self._design.tested, self._device.xp), self._device.xp
        varies = block.sum_of_squares > 1e-14 * block.called * block.mean**2  # or the sums are rounding error
        shift = sums.cross[0, 0] * varies / xp.maximum(sums.sizes[0], 1e-300)
        parts = [tests.explained, tests.slope, tests.precision, tests.before * varies, sums.gram[0, 0], shift]
        parts += [tests.tested * varies, tests.tested_before * varies, records]
        return xp.vstack([xp.broadcast_to(each, (1, len(block))) for each in parts]).T

    def _expanded_tests(self, estimates: Estimates, start: int) -> tuple[Rows, NDArray[np.bool_]]:
        """Also returns the markers that are still to be fitted."""
        found = Estimates(*download(self._device.xp.stack([each.astype(float) for each in estimates])))
        scored = {name: np.zeros_like(found.slope) for name in _SCORED}
        scored |= {"score": found.slope**2 * found.precision, "slope": found.slope, "n": found.records}
        scored |= {"precision": found.precision, "df": np.ones_like(found.slope)}
        for places, block in self._blocks(
            start, found.is_scored == 0, self.floats_to_sum + self._design.records // 4
        ):
            for name, column in zip(_SCORED, download(self._scored(block).T), strict=True):
                scored[name][places] = column
        rows = _score_rows(scored)
        sound = found.counts >= self._fewest
        done = np.flatnonzero(sound & (found.is_fitted > 0))
        beta, variance = found.beta[done], found.variance[done]
        rows["beta"][done], rows["standard_error"][done] = beta, np.sqrt(variance)
        rows["statistic"][done], rows["method"][done] = beta**2 / variance, _WALD
        return rows, (sound | (found.is_scored == 0)) & (rows["df"] > 0) & (rows["method"] != _WALD)

    def _blocks(
        self, start: int, chosen: NDArray[np.bool_], floats: int
    ) -> Iterator[tuple[NDArray[np.intp], Block]]:
        """Some of the chosen markers at a time, each of which takes so many floats, with their places."""
        # On the CPU, few enough to stay in cache but enough to share each pass over the covariates.
        most = 1 << 25 if self._device.is_gpu else np.clip(16 * floats, 1 << 16, 1 << 21)
        every, size = np.flatnonzero(chosen), max(1, most // floats)
        for places in (every[first : first + size] for first in range(0, len(every), size)):
            yield places, read_block(self._genotypes, start + places, self._device)

    def _dense(self, start: int, chosen: NDArray[np.bool_]) -> Iterator[tuple[NDArray[np.intp], Any, Any]]:
        """The markers' places, their columns and the records present."""
        floats = self._design.width * self._regressions.floats_per_column()
        for places, block in self._blocks(start, chosen, floats):
            yield places, self._design.columns(block), self._design.present(block)

    def _wald_tests(self, rows: Rows, start: int, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Fit the sound ones. Returns those that have no finite fit."""
        separated = np.zeros_like(chosen)
        for places, columns, present in self._dense(start, chosen):
            basis = self._regressions.orthonormal(columns, present)
            counts = download(basis.counts.min(axis=1))
            if not len(sound := np.flatnonzero((counts >= self._fewest) & np.isfinite(counts))):
                continue
            index, places = self._device.upload(sound), places[sound]
            fits = self._regressions.fit(basis.columns[index], _rows_of(present, index), firth=False)
            converged = download(fits.converged)
            separated[places], places = ~converged, places[converged]
            beta, covariance, lengths = (
                download(each)[converged]
                for each in (fits.coefficients, fits.covariance, basis.lengths[index])
            )
            rows["beta"][places] = beta[:, -1] / lengths[:, -1]
            rows["standard_error"][places] = np.sqrt(covariance[:, -1, -1]) / lengths[:, -1]
            for name, first in (("statistic", -self._design.tested), ("joint", 0)):
                solved = np.linalg.solve(covariance[:, first:, first:], beta[:, first:, None])[:, :, 0]
                rows[name][places] = np.vecdot(solved, beta[:, first:])
            rows["method"][places] = _WALD
        return separated

    def _tail_factors(self, basis: Orthonormal, present: Any, log_odds: Any = None) -> NDArray[np.float64]:
        """What the squared score of the last column is multiplied by, so that it has the right p-value.

        `log_odds` are those with the other columns fitted. Under the null model's, they count as fitted.
        """
        own = self._regressions.log_odds[None] if log_odds is None else log_odds
        columns, scores = self._regressions.with_constant(basis.columns, present, own)
        scores = download(scores)
        scores[:, 1:-1] *= log_odds is not None
        outer = np.flatnonzero(np.abs(scores[:, -1]) > 1)  # near the centre the formula is unstable
        factors, index = np.ones(len(scores)), self._device.upload(outer)
        if len(outer):
            own = own if log_odds is None else own[index]
            corrected = saddlepoint_statistics(columns[index], own, scores[outer], self._device)
            factors[outer] = corrected / scores[outer, -1] ** 2
        return factors

    def _correct(self, rows: Rows, places: NDArray[np.intp], columns: Any, present: Any) -> None:
        """With random effects, these fits hold their prediction fixed, and so understate what a marker adds.

        What counts then is how they differ from their own score test.
        """
        basis, single = self._regressions.orthonormal(columns, present), self._design.tested == 1
        refit = rows["refit"][places] | (download(basis.counts.min(axis=1)) < self._fewest)
        refit &= np.isfinite(download(basis.lengths[:, -1])) | (not single)
        given_main, unfitted = refit & (self._design.width > 1), ~rows["is_fitted"][places]
        steps = [
            (self._at_null, ~given_main),
            (self._given_main, given_main),
            (self._firth, refit & unfitted),
        ]
        for step, which in steps if single else [(self._likelihood_ratios, refit)]:
            if which.any():
                index = slice(None) if which.all() else self._device.upload(np.flatnonzero(which))
                step(
                    rows,
                    places[which],
                    Orthonormal(*(each[index] for each in basis)),
                    _rows_of(present, index),
                )

    def _at_null(self, rows: Rows, places: NDArray, basis: Orthonormal, present: Any) -> None:
        factors = self._tail_factors(basis, present)
        rows["statistic"][places] *= factors
        rows["method"][places] = _SADDLEPOINT

    def _given_main(self, rows: Rows, places: NDArray, basis: Orthonormal, present: Any) -> None:
        """The score test again, with the marker's main effect fitted."""
        log_odds = self._regressions.fit(basis.columns[:, :1], present, firth=False).log_odds
        again = self._regressions.orthonormal(basis.columns, present, log_odds)
        kept, gap = _mixed_model_terms(rows, places, basis)
        # If no carrier is a case, no information is left, and the gap must vanish with it.
        lengths = np.minimum(download(again.lengths[:, -1]), 1e9)
        deviates = download(again.scores[:, -1]) + gap * np.minimum(lengths, 1 / lengths)
        rows["statistic"][places] = deviates**2 / kept * self._tail_factors(again, present, log_odds)
        rows["method"][places] = _SADDLEPOINT

    def _firth(self, rows: Rows, places: NDArray, basis: Orthonormal, present: Any) -> None:
        fits, lengths = (
            self._regressions.fit(basis.columns, present, firth=True),
            download(basis.lengths[:, -1]),
        )
        kept, gap = _mixed_model_terms(rows, places, basis)
        rows["beta"][places] = (download(fits.coefficients[:, -1]) + gap) / kept / lengths
        rows["standard_error"][places] = np.sqrt(download(fits.covariance[:, -1, -1]) / kept) / lengths
        rows["method"][places] = _FIRTH

    def _likelihood_ratios(self, rows: Rows, places: NDArray, basis: Orthonormal, present: Any) -> None:
        """The geometric mean of the likelihood ratio and the score test, which sparse tables inflate in turn.

        The score's excess has no bound, so it may add at most 1: less than a factor of two in the p-value.
        """
        regressions = self._regressions
        reduced, full = (
            regressions.fit(columns, present, firth=False).log_odds
            for columns in (basis.columns[:, :1], basis.columns)
        )
        ratio = download(regressions.deviance(reduced, present) - regressions.deviance(full, present))
        at_null, given_main = (
            download((each.scores[:, 1:] ** 2).sum(axis=1))
            for each in (basis, regressions.orthonormal(basis.columns, present, reduced))
        )
        own = np.minimum(np.sqrt(np.maximum(ratio, 0) * given_main), np.maximum(ratio, 0) + 1)
        rows["statistic"][places] = rows["score"][places] * own / np.maximum(at_null, 1e-300)
        rows["method"][places] = _LIKELIHOOD_RATIO


def _mixed_model_terms(rows: Rows, places: NDArray, basis: Orthonormal) -> tuple[NDArray, NDArray]:
    """The share of the last column's information that random effects leave, and its score's change."""
    lengths, precision = download(basis.lengths[:, -1]), rows["precision"][places]
    return precision / lengths**2, rows["slope"][places] * precision / lengths - download(basis.scores[:, -1])
