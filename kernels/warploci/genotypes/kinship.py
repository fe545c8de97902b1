"""KING's robust kinship: Manichaikul et al. (2010), Bioinformatics 26:2867, equation 11."""

from typing import Any

import numpy as np
import pandas as pd

from warploci.device.products import RightFactor
from warploci.device.select import Device, download, use
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.packed import COPIES, IS_HETEROZYGOUS, IS_MISSING, Coding
from warploci.genotypes.relationship import for_row_tiles, marker_batches

_SAMPLES_A_PASS = 6144
# A missing call counts as one copy, so that after subtracting 1 only homozygotes are left: -1 and +1.
_FILLED = Coding(1, COPIES.one, COPIES.two)
_PRODUCTS = {
    "copies": (_FILLED, _FILLED),
    "hets": (IS_HETEROZYGOUS, IS_HETEROZYGOUS),
    "missing": (IS_MISSING, IS_MISSING),
    "het_missing": (IS_HETEROZYGOUS, IS_MISSING),
    "missing_het": (IS_MISSING, IS_HETEROZYGOUS),
}


class _Counts:
    """Sums over the markers for the pairs of `rows` with `columns` that lie below the diagonal."""

    def __init__(self, rows: slice, columns: slice, samples: int, device: Device) -> None:
        self.rows, self.columns, self.device, self.markers = rows, columns, device, 0
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        self.pairs = {name: device.xp.zeros(shape, np.int32) for name in _PRODUCTS}
        self.singles = {
            coding: device.xp.zeros(samples, np.int64) for coding in (_FILLED, IS_HETEROZYGOUS, IS_MISSING)
        }

    def add(self, block: CallBlock) -> None:
        xp, factors = self.device.xp, {}
        self.markers += len(block)
        for coding in list(self.singles)[: 3 if block.missing_total else 2]:
            words = xp.ascontiguousarray(block.transposed(coding))
            factors[coding] = words[self.rows], RightFactor(words[self.columns], self.device)
            ones = RightFactor(xp.ones((1, 4 * words.shape[1]), np.int8), self.device)
            self.singles[coding] += ones.products(words[: block.samples])[:, 0]

        def add_tile(rows: slice) -> None:
            stop = rows.stop if self.rows == self.columns else self.columns.stop - self.columns.start
            for name, (left, right) in _PRODUCTS.items():
                if left in factors and right in factors:
                    self.pairs[name][rows, :stop] += factors[right][1].products(factors[left][0][rows], stop)

        for_row_tiles(add_tile, self.rows.stop - self.rows.start, self.device)

    def related(self, min_kinship: float) -> dict[str, Any]:
        xp, found = self.device.xp, []

        def finish(rows: slice) -> None:
            pair = {name: sums[rows] for name, sums in self.pairs.items()}
            copies, hets, missing = (
                (each[self.rows][rows, None], each[self.columns]) for each in self.singles.values()
            )
            called = self.markers - missing[0] - missing[1] + pair["missing"]
            own_hets = hets[0] - pair["het_missing"], hets[1] - pair["missing_het"]
            agreement = (
                pair["copies"] - copies[0] - copies[1] + self.markers
            )  # like homozygotes less opposite ones
            distance = 2 * called - own_hets[0] - own_hets[1] - 2 * agreement
            fewer = xp.minimum(*own_hets)
            kinship = 0.5 - distance / (4 * xp.maximum(fewer, 1))
            chosen = (kinship >= min_kinship) & ((fewer > 0) | ((distance == 0) & (called > 0)))
            if self.rows == self.columns:
                chosen &= xp.arange(rows.start, rows.stop)[:, None] > xp.arange(chosen.shape[1])
            at = xp.nonzero(chosen)
            opposite = (distance[at] - own_hets[0][at] - own_hets[1][at] + 2 * pair["hets"][at]) / 4
            columns = at[0] + (self.rows.start + rows.start), at[1] + self.columns.start, called[at]
            found.append(
                [
                    *map(
                        download,
                        (*columns, pair["hets"][at] / called[at], opposite / called[at], kinship[at]),
                    )
                ]
            )

        for_row_tiles(finish, self.rows.stop - self.rows.start, self.device)
        names = ("sample1", "sample2", "markers", "both_heterozygous", "opposite_homozygous", "kinship")
        return dict(zip(names, map(np.concatenate, zip(*found, strict=True)), strict=True))


def related_pairs(
    genotypes: Genotypes,
    min_kinship: float = 0.0442,
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """The pairs of samples with at least `min_kinship`: by default, third-degree relatives and closer.

    Only markers that are called in both count. The estimate rests on heterozygotes, so among inbred lines
    it finds identical ones alone.
    """
    markers, samples = genotypes.shape
    groups = np.array_split(np.arange(samples), -(-samples // _SAMPLES_A_PASS))
    tables = []
    with use(device, threads, cpu_seconds=markers * samples**2 / 2e11) as chosen:
        for n, rows in enumerate(groups):
            for columns in groups[: n + 1]:
                both = np.union1d(columns, rows)
                counts = _Counts(
                    slice(len(both) - len(rows), len(both)), slice(0, len(columns)), len(both), chosen
                )
                for block in marker_batches(genotypes.subset(samples=both), chosen, "Kinship"):
                    counts.add(block.hard_calls())
                found = counts.related(min_kinship)
                tables.append(
                    pd.DataFrame(found | {name: both[found[name]] for name in ("sample1", "sample2")})
                )
    table = pd.concat(tables).sort_values(["sample1", "sample2"], ignore_index=True)
    return table.assign(
        sample1=genotypes.samples[table["sample1"]], sample2=genotypes.samples[table["sample2"]]
    )
