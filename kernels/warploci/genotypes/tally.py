"""Counting calls by marker and by sample, in one pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download
from warploci.formats.fractions import nearest_calls
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.by_sample import SampleSums


class Tally(NamedTuple):
    """Dosages are rounded for all but `copies`."""

    calls: NDArray[np.int64]  # [marker]: no copy, one and two
    copies: NDArray[np.float64]  # [marker]
    missing: NDArray[np.float64]  # [sample], as are the rest
    heterozygous: NDArray[np.float64]
    called: NDArray[np.float64]  # among the polymorphic markers
    expected: NDArray[np.float64]  # to be heterozygous

    @property
    def inbreeding(self) -> NDArray[np.float64]:
        return 1 - ratio(self.heterozygous, np.where(self.called > 0, self.expected, 0))


def ratio(part: NDArray, whole: NDArray) -> NDArray[np.float64]:
    """NaN where there is no whole."""
    return part / np.where(whole > 0, whole, np.nan)


def tally(genotypes: Genotypes, device: Device, by_sample: bool = True) -> Tally:
    """Without `by_sample`, the samples' counts are left at zero."""
    markers, samples = genotypes.shape
    # A piece is read and counted within the cache. A batch has enough to outweigh its sums by sample.
    if genotypes.hard_calls:
        step = 32 * int(np.clip((1 << (22 if device.is_gpu else 18)) // max(samples, 1), 1, 512))
    else:
        step = int(np.clip((1 << 19) // max(samples, 1), 1, 16384))
    size = step * -(-2048 // step)
    calls, copies, totals = np.zeros((markers, 3), np.int64), np.zeros(markers), np.zeros((4, samples))

    def read(rows: slice) -> CallBlock:
        stored = genotypes.read(rows, device.host_buffer)
        if not genotypes.hard_calls:
            stored, _, copies[rows] = nearest_calls(stored)
        block = CallBlock(stored, samples, device)
        missing, ones, twos = download(block.counts).T
        calls[rows, 0], calls[rows, 1], calls[rows, 2] = samples - missing - ones - twos, ones, twos
        if genotypes.hard_calls:
            copies[rows] = ones + 2 * twos
        return block

    def count(start: int) -> NDArray | float:
        blocks = (read(slice(at, at + step)) for at in range(start, min(start + size, markers), step))
        if not by_sample:
            for _ in blocks:
                pass
            return 0.0
        sums, on_flat = SampleSums(samples, device), SampleSums(samples, device)
        polymorphic, all_expected = 0, 0.0
        for block in blocks:
            expected = block.mean * (1 - block.mean / 2)
            sums.add(block, 2 * expected)
            polymorphic, all_expected = (
                polymorphic + int((expected > 0).sum()),
                all_expected + float(expected.sum()),
            )
            if (holed := (expected == 0) & (block.called < samples)).any():
                on_flat.add(CallBlock(block.packed[holed], samples, device), expected[holed])
        missing, heterozygous, lost = sums.result()
        called = polymorphic - missing + on_flat.result()[0]
        return np.stack([missing, heterozygous, called, all_expected - lost / 2])

    for part in map_batches(
        count, range(0, markers if samples else 0, size), device, label="Counting genotypes"
    ):
        totals += part
    return Tally(calls, copies, *totals)
