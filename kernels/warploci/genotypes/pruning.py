"""Thinning markers until no two neighbours are in strong linkage disequilibrium."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.products import RightFactor
from warploci.device.select import Device, download, use
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import read_block
from warploci.genotypes.packed import COPIES, IS_MISSING

WINDOW = 256  # markers


def prune_by_ld(
    genotypes: Genotypes, max_r2: float = 0.2, *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.bool_]:
    """Which markers to keep.

    In file order, one is kept if it varies and its r^2 is at most `max_r2` with every marker kept among the
    256 before it on its chromosome. A missing call counts as the whole call nearest to the mean.
    """
    markers, samples = genotypes.shape
    chromosomes = genotypes.markers["chromosome"].factorize()[0]
    kept = np.zeros(markers, bool)
    with use(device, threads, cpu_seconds=markers * samples / 5e8) as chosen:

        def linked(start: int) -> tuple[int, NDArray[np.bool_], NDArray[np.bool_]]:
            first, stop = max(0, start - WINDOW), min(start + WINDOW, markers)
            block = read_block(genotypes, slice(first, stop), chosen).hard_calls()
            calls, fill = block.decode(COPIES), chosen.xp.rint(block.mean).astype(np.int8)
            if block.missing_total:
                calls += block.decode(IS_MISSING) * fill[:, None]
            products = download(RightFactor(calls, chosen).products(calls[start - first :])).astype(np.int64)
            (missing, ones, twos), fill = download(block.counts).T.astype(np.int64), download(fill)
            sums = ones + 2 * twos + missing * fill
            spread = (samples * (ones + 4 * twos + missing * fill**2) - sums**2).astype(float)
            own = slice(start - first, None)
            covariance = (samples * products - sums[own, None] * sums).astype(float)
            near = np.arange(start, stop)[:, None] - np.arange(first, stop) <= WINDOW
            near &= chromosomes[start:stop, None] == chromosomes[first:stop]
            return start, near & (covariance**2 > max_r2 * spread[own, None] * spread), spread[own] > 0

        for start, links, varies in map_batches(linked, range(0, markers, WINDOW), chosen, label="Pruning"):
            window = kept[max(0, start - WINDOW) : start + WINDOW]
            for row in np.flatnonzero(varies):
                kept[start + row] = not links[row] @ window
    return kept
