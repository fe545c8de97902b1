"""Stretches of low complexity, by their entropy as in SEG (Wootton and Federhen, Comput Chem 17:149)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel

# The letters of a word, the words of a window, and the most bits in a window of low complexity.
_PROTEIN, _DNA = (1, 12, 2.2), (3, 30, 3.0)
_LONGEST_PERIOD, _REPEAT_WINDOW, _LEAST_SAME = 10, 16, 13


@kernel(_nrt=False)
def _mark(words: Any, window: int, span: int, most_bits: float, counts: Any, is_low: Any) -> None:
    total = 0.0  # of count * log2(count)
    for last, word in enumerate(words):
        for each, change in ((word, 1), (words[max(last - window, 0)], -(last >= window))):
            total -= counts[each] * math.log2(max(counts[each], 1))
            counts[each] += change
            total += counts[each] * math.log2(max(counts[each], 1))
        if last + 1 >= window and math.log2(window) - total / window <= most_bits:
            for place in range(last + 1 - window, last + span):
                is_low[place] = True


def low_complexity(codes: NDArray[np.uint8], is_dna: bool) -> NDArray[np.bool_]:
    span, window, most_bits = _DNA if is_dna else _PROTEIN
    is_low, words = np.zeros(len(codes), bool), np.zeros(max(len(codes) - span + 1, 0), np.int64)
    for offset in range(span):
        words = 32 * words + codes[offset:][: len(words)]
    _mark(words, window, span, most_bits, np.zeros(32**span, np.int64), is_low)
    return is_low


def tandem_repeats(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Stretches that nearly equal themselves a few residues on."""
    is_repeat = np.zeros(len(codes), bool)
    for period in range(1, min(_LONGEST_PERIOD, len(codes) - _REPEAT_WINDOW) + 1):
        same = np.convolve(codes[period:] == codes[:-period], np.ones(_REPEAT_WINDOW), "valid")
        is_repeat |= np.convolve(same >= _LEAST_SAME, np.ones(_REPEAT_WINDOW + period)) > 0
    return is_repeat
