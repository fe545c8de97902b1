"""Dropping samples from packed genotypes without unpacking them.

The kept codes of each word move down by 1, 2, 4, 8 and 16 places in turn, as in Warren (2013), Hacker's
Delight, section 7-4. Which codes move, and where each word's codes land, is the same for all markers.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel

_CODES_A_WORD, _MOVES = 32, 5


@kernel
def _squeeze(words: NDArray, kept: NDArray, moving: NDArray, starts: NDArray, out: NDArray) -> None:
    squeezed, one = np.empty_like(kept), np.uint64(1)
    for marker in range(len(words)):
        row, target, pending = words[marker], out[marker], np.uint64(0)
        for at in range(len(kept)):
            word = row[at] & kept[at]
            for move in range(_MOVES):
                moved = word & moving[move, at]
                word = word ^ moved | moved >> np.uint64(2 << move)
            squeezed[at] = word
        for at in range(len(kept)):
            place, shift, word = starts[at] >> np.uint64(6), starts[at] & np.uint64(63), squeezed[at]
            pending |= word << shift
            target[place] = pending
            if starts[at + 1] >> np.uint64(6) != place:
                pending = word >> one >> (np.uint64(63) - shift)
        if starts[-1] & np.uint64(63):
            target[starts[-1] >> np.uint64(6)] = pending


class SampleFilter:
    """Keeps the samples at the increasing indexes `kept`."""

    def __init__(self, kept: NDArray[np.intp]) -> None:
        word, place = np.divmod(kept, _CODES_A_WORD)
        before = np.append(0, np.cumsum(np.bincount(word)))
        distance = place - (np.arange(len(kept)) - before[word])

        def mask(which: NDArray | slice) -> NDArray[np.uint64]:
            bits = np.zeros((len(before) - 1, _CODES_A_WORD, 2), bool)
            bits[word[which], place[which]] = True
            return np.packbits(bits, bitorder="little").view(np.uint64)

        self._kept, self._starts, moving = mask(slice(None)), 2 * before.astype(np.uint64), []
        for move in range(_MOVES):
            moving.append(mask(distance & 1 << move != 0))
            place -= distance & 1 << move
        self._moving = np.stack(moving)

    def apply(self, packed: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        _squeeze(packed.view(np.uint64), self._kept, self._moving, self._starts, out.view(np.uint64))
