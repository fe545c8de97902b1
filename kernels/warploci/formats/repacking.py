"""Packing small integers, and putting packed samples in another order."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel
from warploci.device.vectors import lane_count, load, store


@kernel(_nrt=False)
def pack_counts(words: NDArray, out: NDArray) -> None:
    """From int8 counts of 0, 1, 2 or -9, in rows of whole cache lines that are seen as uint32."""
    width = words.shape[1]
    for row in range(len(words)):
        for at in range(0, width, lane_count(words)):
            counts = load(words, row * width + at)
            low, high = counts & 0x01010101, counts >> 1 & 0x01010101  # -9 has both bits
            codes = (low ^ high ^ 0x01010101) | (high ^ 0x01010101) << 1
            store(out, row * out.shape[1] + at, codes | codes >> 6 | codes >> 12 | codes >> 18)


@kernel(_nrt=False)
def reorder(packed: NDArray, order: NDArray, out: NDArray) -> None:
    """Sample n of `out` is sample order[n]. The length of `order` is a multiple of four."""
    for row in range(len(packed)):
        for byte in range(len(order) // 4):
            codes = np.uint32(0)
            for n in range(4):
                sample = order[4 * byte + n]
                codes |= (packed[row, sample >> np.uint32(2)] >> 2 * (sample & 3) & 3) << 2 * n
            out[row, byte] = codes
