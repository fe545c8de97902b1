"""Dropping samples from packed genotypes without unpacking them."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel


def _squeezed_bytes() -> NDArray[np.uint8]:
    """[mask of four samples, byte] -> the kept codes, moved to the low bits."""
    table, byte = np.zeros((16, 256), np.uint8), np.arange(256, dtype=np.uint8)
    for mask in range(16):
        for place, sample in enumerate(sample for sample in range(4) if mask >> sample & 1):
            table[mask] |= (byte >> 2 * sample & 3) << 2 * place
    return table


_SQUEEZED = _squeezed_bytes()


@kernel
def _squeeze(
    packed: NDArray, squeezed: NDArray, masks: NDArray, shifts: NDArray, bits: NDArray, out: NDArray
) -> None:
    """Four input bytes a step. Where each one's codes land is the same for all markers."""
    words = packed.view(np.uint32)
    for marker in range(len(packed)):
        row, target = packed[marker], out[marker]
        pending, filled, written = np.uint64(0), np.uint64(0), 0
        for step in range(len(bits)):
            kept = np.uint64(words[marker, step])
            if bits[step] < 32:
                kept = np.uint64(0)
                for n in range(4):
                    kept |= np.uint64(squeezed[masks[step, n], row[4 * step + n]]) << np.uint64(
                        shifts[step, n]
                    )
            pending |= kept << filled
            filled += np.uint64(bits[step])
            if filled >= 32:
                target[written] = pending
                pending, filled, written = pending >> np.uint64(32), filled - np.uint64(32), written + 1
        if filled:
            target[written] = pending


class SampleFilter:
    """Keeps the samples at the increasing indexes `kept`."""

    def __init__(self, kept: NDArray[np.intp]) -> None:
        chosen = np.zeros((kept[-1] // 16 + 1, 4, 4), np.uint8)
        chosen.flat[kept] = 1
        self._masks = chosen @ np.array([1, 2, 4, 8], np.uint8)
        bits = 2 * chosen.sum(axis=2, dtype=np.uint8)
        self._shifts, self._bits = (
            bits.cumsum(axis=1, dtype=np.uint8) - bits,
            bits.sum(axis=1, dtype=np.uint8),
        )

    def apply(self, packed: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        _squeeze(packed, _SQUEEZED, self._masks, self._shifts, self._bits, out.view(np.uint32))
