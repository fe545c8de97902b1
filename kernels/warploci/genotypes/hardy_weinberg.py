"""The exact test of Hardy-Weinberg proportions: Wigginton, Cutler and Abecasis (2005), AJHG 76:887."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warploci.device.jit import kernel, subroutine

_TIE = 1e-7  # log-probabilities this close are equal but for rounding


@subroutine
def _log_weight(hets: int, rare: int, samples: int, log_factorial: NDArray) -> float:
    rare_homs = (rare - hets) // 2
    denominator = log_factorial[hets] + log_factorial[rare_homs] + log_factorial[samples - hets - rare_homs]
    return hets * math.log(2.0) - denominator


@subroutine
def _tail(hets: int, step: int, rare: int, samples: int) -> float:
    """The sum from `hets` outwards, relative to its first term."""
    term = total = 1.0
    rare_homs = float((rare - hets) // 2)
    heterozygous, common_homs = float(hets), samples - hets - rare_homs
    while term > 1e-12 * total:
        if step > 0:
            term *= 4 * rare_homs * common_homs / ((heterozygous + 1) * (heterozygous + 2))
        else:
            term *= heterozygous * (heterozygous - 1) / (4 * (rare_homs + 1) * (common_homs + 1))
        heterozygous, rare_homs, common_homs = (
            heterozygous + step,
            rare_homs - step / 2,
            common_homs - step / 2,
        )
        total += term
    return total


@kernel(_nrt=False)
def _test(counts: NDArray, log_factorial: NDArray, p_values: NDArray) -> None:
    for n in range(len(log_factorial)):
        log_factorial[n] = math.lgamma(n + 1.0)
    for marker in range(len(counts)):
        hets, samples = counts[marker, 1], counts[marker, 0] + counts[marker, 1] + counts[marker, 2]
        rare = hets + 2 * min(counts[marker, 0], counts[marker, 2])
        common = 2 * samples - rare
        # The ratio of successive terms falls through 1 at the mode.
        mode = max(0, math.ceil((rare * common - 2) / (2 * samples + 3)))
        mode += (mode + rare) % 2
        observed, p_value = _log_weight(hets, rare, samples, log_factorial), 1.0
        if observed < _log_weight(mode, rare, samples, log_factorial) - _TIE:
            step = 2 if hets > mode else -2
            scale = (
                log_factorial[samples]
                + log_factorial[rare]
                + log_factorial[common]
                - log_factorial[2 * samples]
            )
            p_value = math.exp(scale + observed) * _tail(hets, step, rare, samples)
            # On the other side, bisect for the first count that is no more likely.
            last = (mode if step > 0 else rare - mode) // 2
            near, far = 0, last + 1
            while far - near > 1:
                middle = (near + far) // 2
                if _log_weight(mode - step * middle, rare, samples, log_factorial) <= observed + _TIE:
                    far = middle
                else:
                    near = middle
            if far <= last:
                other = mode - step * far
                weight = _log_weight(other, rare, samples, log_factorial)
                p_value += math.exp(scale + weight) * _tail(other, -step, rare, samples)
        p_values[marker] = min(p_value, 1.0) if samples else np.nan


def hardy_weinberg(counts: ArrayLike) -> NDArray[np.float64]:
    """Two-sided p-values from counts of shape (markers, 3): homozygous, heterozygous, other homozygous."""
    counts = np.ascontiguousarray(counts, np.int64)
    if counts.ndim != 2 or counts.shape[1] != 3 or (counts < 0).any():
        raise ValueError("counts must have the shape (markers, 3) and not be negative")
    p_values = np.empty(len(counts))
    _test(counts, np.empty(2 * counts.sum(axis=1).max(initial=0) + 1), p_values)
    return p_values
