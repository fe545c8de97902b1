"""Sums over the markers of packed calls, for each sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel
from warploci.device.lanes import where
from warploci.device.select import Device, download
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import lane_count, load, splat, store
from warploci.formats.packing import padded_width
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.packed import IS_HETEROZYGOUS, call_masks

_RUN = 32  # markers whose weights' sum fits in 32 bits
_UNIT = 2**32 // _RUN - 1


@kernel(_nrt=False)
def _add_up(words: NDArray, weights: NDArray, totals: NDArray) -> None:
    """totals[sample % 16, what, sample // 16]: missing, heterozygous, and the halves of the lost weights."""
    width, zero, every_byte = words.shape[1], splat(np.uint32(0)), splat(np.uint32(0x01010101))
    for first in range(0, len(words), _RUN):
        for column in range(0, width, lane_count(words)):
            for place in range(4):
                missing = ones = w0 = w1 = w2 = w3 = zero
                for marker in range(first, min(first + _RUN, len(words))):
                    absent, one, _ = call_masks(load(words, marker * width + column) >> 2 * place, every_byte)
                    missing, ones, weight = missing + absent, ones + one, splat(weights[marker])
                    w0 = where(absent & 1 != zero, w0 + weight, w0)
                    w1 = where(absent & 0x100 != zero, w1 + weight, w1)
                    w2 = where(absent & 0x10000 != zero, w2 + weight, w2)
                    w3 = where(absent & 0x1000000 != zero, w3 + weight, w3)
                for byte in range(4):
                    at = (4 * byte + place) * 4 * width + column
                    store(totals, at, load(totals, at) + (missing & 255))
                    store(totals, at + width, load(totals, at + width) + (ones & 255))
                    store(totals, at + 2 * width, load(totals, at + 2 * width) + (w0 & 0xFFFF))
                    store(totals, at + 3 * width, load(totals, at + 3 * width) + (w0 >> 16))
                    missing, ones, w0, w1, w2 = missing >> 8, ones >> 8, w1, w2, w3


class SampleSums:
    """Each sample's missing calls, its heterozygous calls, and the weights (0 to 1) of the missing ones.

    Weights count to within 4e-9. Up to 65,536 markers may be added, or a million in one block.
    """

    def __init__(self, samples: int, device: Device) -> None:
        self._samples, self._device = samples, device
        self._sums = np.zeros((3, samples))
        self._totals = aligned_zeros((16, 4, 0 if device.is_gpu else padded_width(samples) // 4), np.uint32)

    def add(self, block: CallBlock, weights: Any) -> "SampleSums":
        if not self._device.is_gpu:
            _add_up(block.packed.view(np.uint32), np.rint(weights * _UNIT).astype(np.uint32), self._totals)
            return self
        self._sums[1] += download(block.decode(IS_HETEROZYGOUS).sum(axis=0, dtype=np.int32))[: self._samples]
        if block.missing_total:
            both = self._device.xp.stack([self._device.xp.ones(len(block)), weights], axis=1)
            missing, lost = download(block.missing_transposed_times(both)).T
            self._sums[0] += np.rint(missing)
            self._sums[2] += lost
        return self

    def result(self) -> NDArray[np.float64]:
        """Shape (3, samples)."""
        if not self._device.is_gpu:
            missing, ones, low, high = self._totals.transpose(1, 2, 0).reshape(4, -1)[:, : self._samples]
            self._sums[:] = missing, ones, (65536.0 * high + low) / _UNIT
        return self._sums
