"""Counting calls by marker and by sample, in one pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import pack
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.by_sample import sums_by_sample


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


def _by_sample(block: CallBlock) -> NDArray[np.float64]:
    expected = block.mean * (1 - block.mean / 2)
    (missing, heterozygous, lost), flat = sums_by_sample(block, 2 * expected), expected == 0
    called = len(block) - int(flat.sum()) - missing
    if (holed := flat & (block.called < block.samples)).any():
        called += sums_by_sample(
            CallBlock(block.packed[holed], block.samples, block.device), expected[holed]
        )[0]
    return np.stack([missing, heterozygous, called, float(expected.sum()) - lost / 2])


def tally(genotypes: Genotypes, device: Device, by_sample: bool = True) -> Tally:
    """Without `by_sample`, the samples' counts are left at zero."""
    markers, samples = genotypes.shape
    calls_a_batch = (1 << (27 if device.is_gpu else 25)) if genotypes.hard_calls else 1 << 19
    size = int(np.clip(calls_a_batch // max(samples, 1), 32, 16384))
    calls, copies, totals = np.zeros((markers, 3), np.int64), np.zeros(markers), np.zeros((4, samples))

    def count(start: int) -> NDArray | float:
        rows = slice(start, start + size)
        stored = genotypes.read(rows, device.host_buffer)
        block = CallBlock(stored if genotypes.hard_calls else pack(stored), samples, device)
        missing, ones, twos = download(block.counts).T
        calls[rows] = np.column_stack([samples - missing - ones - twos, ones, twos])
        copies[rows] = (
            ones + 2 * twos if genotypes.hard_calls else np.fmax(stored, 0).sum(axis=1, dtype=float)
        )
        return _by_sample(block) if by_sample else 0.0

    for part in map_batches(
        count, range(0, markers if samples else 0, size), device, label="Counting genotypes"
    ):
        totals += part
    return Tally(calls, copies, *totals)
