"""Bit scores and E-values, with the finite-size correction of Park et al. (BMC Res Notes 5:286, 2012)."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.scores import Subjects
from warploci.align.scoring import DNA_MATRIX, Scoring
from warploci.device.jit import kernel
from warploci.errors import InputError

logger = logging.getLogger(__name__)

# BLAST's figures (Altschul et al., Nucleic Acids Res 29:351, 2001): lambda and K, and how much the mean, the
# variance and the covariance of an alignment's two lengths grow with its score.
_PUBLISHED = {
    ("BLOSUM45", 15, 2): (0.203, 0.041, 1.7, 44.83, 45.06),
    ("BLOSUM45", 14, 2): (0.195, 0.032, 1.9, 60.74, 61.10),
    ("BLOSUM50", 13, 2): (0.193, 0.035, 1.6, 42.06, 42.47),
    ("BLOSUM90", 10, 1): (0.290, 0.075, 1.04, 11.48, 12.27),
    ("BLOSUM62", 11, 2): (0.297, 0.082, 1.1, 12.67, 12.76),
    ("BLOSUM62", 10, 2): (0.291, 0.075, 1.3, 16.47, 16.60),
    ("BLOSUM62", 9, 2): (0.279, 0.058, 1.5, 22.75, 22.95),
    ("BLOSUM62", 8, 2): (0.264, 0.045, 1.8, 35.48, 35.82),
    ("BLOSUM62", 7, 2): (0.239, 0.027, 2.5, 61.24, 61.89),
    ("BLOSUM62", 6, 2): (0.201, 0.012, 3.3, 140.4, 141.9),
    ("BLOSUM62", 13, 1): (0.292, 0.071, 1.2, 19.51, 19.89),
    ("BLOSUM62", 12, 1): (0.283, 0.059, 1.5, 27.86, 28.47),
    ("BLOSUM62", 11, 1): (0.267, 0.041, 1.9, 42.60, 43.64),
    ("BLOSUM62", 10, 1): (0.243, 0.024, 2.5, 83.18, 85.07),
    ("BLOSUM62", 9, 1): (0.206, 0.010, 4.0, 210.3, 214.8),
    ("PAM30", 9, 1): (0.294, 0.11, 0.48, 2.464, 3.186),
    ("PAM70", 10, 1): (0.291, 0.091, 0.71, 6.003, 6.717),
    ("PAM250", 14, 2): (0.182, 0.024, 2.5, 96.32, 96.76),
    (DNA_MATRIX, 5, 2): (0.625, 0.41),
}
_BLASTN_GROWTH = (0.8 / 0.625, -2.0)  # of an alignment's mean length with its nats, for these costs
# Per mille, from Robinson and Robinson, PNAS 88:8880 (1991).
_AMINO_ACIDS = dict(
    zip(
        "ARNDCQEGHILKMFPSTWYV",
        (78.05, 51.29, 44.87, 53.64, 19.25, 42.64, 62.95, 73.77, 21.99, 51.42,
         90.19, 57.44, 22.43, 38.56, 52.03, 71.20, 58.41, 13.30, 32.16, 64.41),
        strict=True,
    )
)  # fmt: skip
_SIMULATED_LENGTH, _SIMULATED_QUERIES, _SIMULATED_SUBJECTS = 1500, 128, 256
_LEAST_DECAY = 0.7  # of that without gaps. Below it, chance alignments are too long to be simulated so
Counts = NDArray | int


@kernel(_nrt=False)
def _normal_shares(values: Any) -> None:
    """In place. SciPy would take longer to import than most searches spend here."""
    for place, value in enumerate(values):
        values[place] = math.erfc(-value / math.sqrt(2)) / 2


class Statistics(NamedTuple):
    """Each growth is a slope by score and an intercept."""

    decay: float
    scale: float
    mean: tuple[float, float]
    variance: tuple[float, float]
    covariance: tuple[float, float]
    is_blastn: bool = False

    def bits(self, scores: NDArray) -> NDArray:
        return (self.decay * scores - math.log(self.scale)) / math.log(2)

    def area(self, scores: NDArray, query_lengths: NDArray | int, subject_lengths: NDArray | int) -> NDArray:
        """The pairs of places where an alignment with such a score has room to start."""
        variance, covariance = (
            np.maximum(2 * a / self.decay, a * scores + b) for a, b in (self.variance, self.covariance)
        )
        room, fits = 1.0, 1.0
        for lengths in (query_lengths, subject_lengths):
            spare = lengths - (self.mean[0] * scores + self.mean[1])
            chance = np.ascontiguousarray(spare / np.sqrt(variance))
            _normal_shares(chance.reshape(-1))
            room = room * (
                spare * chance + np.sqrt(variance / (2 * math.pi)) * np.exp(-(spare**2) / (2 * variance))
            )
            fits = fits * chance
        return np.asarray(room + covariance * fits)

    def _as_blastn(
        self, scores: NDArray, query_lengths: Counts, letters: Counts, sequences: Counts
    ) -> NDArray:
        """It shortens all sequences by the length of a chance alignment, and rounds odd scores down."""
        cut = 0.0
        for _ in range(20):
            space = np.maximum(query_lengths - cut, 1 / self.scale) * np.maximum(
                letters - sequences * cut, sequences
            )
            cut = (
                cut + np.maximum(_BLASTN_GROWTH[0] * np.log(self.scale * space) + _BLASTN_GROWTH[1], 0)
            ) / 2
        return np.asarray(self.scale * space * np.exp(-self.decay * (scores - scores % 2)))

    def evalues(
        self,
        scores: NDArray,
        query_lengths: Counts,
        subject_lengths: NDArray,
        letters: Counts,
        sequences: Counts,
    ) -> NDArray:
        """In a database of so many `letters` and `sequences`."""
        if self.is_blastn:
            return self._as_blastn(scores, query_lengths, letters, sequences)
        in_pair = (
            self.area(scores, query_lengths, subject_lengths) * self.scale * np.exp(-self.decay * scores)
        )
        return in_pair * letters / subject_lengths


def _background(scoring: Scoring) -> NDArray:
    shares = dict.fromkeys("ACGT", 1.0) if scoring.is_dna else _AMINO_ACIDS
    counts = np.bincount(scoring.encode("".join(shares).encode()), list(shares.values()), len(scoring.matrix))
    return counts / counts.sum()


def _without_gaps(scoring: Scoring) -> tuple[float, float, float]:
    """Lambda, and the slopes of the mean and the variance (Karlin and Altschul, PNAS 87:2264, 1990)."""
    chances = np.outer(*[_background(scoring)] * 2)
    scores, chances = scoring.matrix[chances > 0].astype(float), chances[chances > 0]
    if chances @ scores >= 0 or scores.max() <= 0:
        problem = "has no statistics, as random residues must lose on average, and some gain"
        raise InputError(f"Matrix {scoring.name!r}", problem, "Give a matrix of log odds.")
    decay = 20 / scores.max()
    for _ in range(100):  # Newton's steps, from above
        tilted = chances * np.exp(decay * scores)
        decay -= (tilted.sum() - 1) / (tilted @ scores)
    mean = tilted @ scores
    return decay, 1 / mean, (tilted @ scores**2 - mean**2) / mean**3


def _statistics(
    scoring: Scoring, ungapped: tuple[float, ...], decay: float, scale: float, *slopes: float
) -> Statistics:
    # These powers follow the published slopes.
    ratio, gap = ungapped[0] / decay, 2 * (scoring.gap_open + scoring.gap_extend)
    slopes = slopes or (ungapped[1] * ratio**5, *[ungapped[2] * ratio**12] * 2)
    mean, variance, covariance = (
        (slope, gap * (plain - slope))
        for slope, plain in zip(slopes, (*ungapped[1:], ungapped[2]), strict=True)
    )
    return Statistics(decay, scale, mean, variance, covariance)


@np.errstate(divide="ignore", invalid="ignore")
def _simulated(scoring: Scoring, ungapped: tuple[float, ...]) -> Statistics:
    """By maximum likelihood from the scores of random pairs."""
    count, length = _SIMULATED_SUBJECTS, _SIMULATED_LENGTH
    codes = (
        np.random.default_rng(0)
        .choice(len(scoring.matrix), (count + _SIMULATED_QUERIES, length), p=_background(scoring))
        .astype(np.uint8)
    )
    subjects = Subjects(codes[:count].ravel(), np.arange(count + 1) * length, scoring)
    step = int(
        np.gcd.reduce(
            [
                *scoring.matrix[_background(scoring) > 0][:, _background(scoring) > 0].ravel(),
                scoring.gap_open,
                scoring.gap_extend,
            ]
        )
    )
    values, counts = np.unique(subjects.all_scores(list(codes[count:])), return_counts=True)
    best, decays = (-math.inf, 0, 0.0), ungapped[0] * np.linspace(_LEAST_DECAY, 1, 151)
    for number, decay in enumerate(decays):
        trial = _statistics(scoring, ungapped, decay, 1.0)
        reaching, passing = (
            trial.area(each, length, length) * np.exp(-decay * each) for each in (values, values + step)
        )
        scales = counts.sum() / (counts @ np.sqrt(reaching * passing)) * np.geomspace(0.8, 1.25, 41)[:, None]
        logs = np.nan_to_num(
            np.log(np.exp(-scales * passing) - np.exp(-scales * reaching)) @ counts, nan=-np.inf
        )
        best = max(best, (logs.max(), number, scales[logs.argmax(), 0]))
    if not best[1] or not best[0] > -1e300 or values.max() * decays[best[1]] > 3 * math.log(length**2):
        problem = f"are so low for {scoring.name} that E-values cannot be found"
        raise InputError("Gap costs", problem, "Raise `gap_open` or `gap_extend`.")
    logger.info("Estimated from random sequences: lambda %.3f, K %.3f", decays[best[1]], best[2])
    return _statistics(scoring, ungapped, float(decays[best[1]]), float(best[2]))


def statistics_of(scoring: Scoring) -> Statistics:
    ungapped, published = (
        _without_gaps(scoring),
        _PUBLISHED.get((scoring.name, scoring.gap_open, scoring.gap_extend)),
    )
    if not published:
        return _simulated(scoring, ungapped)
    return _statistics(scoring, ungapped, *published)._replace(is_blastn=scoring.is_dna)


def match_odds(scoring: Scoring) -> NDArray:
    """How much likelier each pair of residues is among relatives than by chance, as the matrix implies."""
    return np.exp(_without_gaps(scoring)[0] * scoring.matrix) * (scoring.matrix > -127)
