"""KING's robust kinship: Manichaikul et al. (2010), Bioinformatics 26:2867, equation 11.

One sum for each pair bounds the estimate from above. Pairs that could reach the threshold are then counted in
full.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.products import RightFactor, padded_depth, transposed
from warploci.device.select import Device, download, use
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.by_sample import SampleSums
from warploci.genotypes.costs import KINSHIP_SAMPLES_A_PASS, Shape, of_kinship
from warploci.genotypes.packed import Coding
from warploci.genotypes.planes import PANEL, add_agreement, add_pair_counts, bit_planes, by_sample
from warploci.genotypes.relationship import for_row_tiles, marker_batches

_PAIRS_A_BATCH = 1 << 16


def _add_agreement(block: CallBlock, first_row: int, out: Any) -> None:
    """Like homozygotes less opposite ones, for samples from `first_row` on against the first of all."""
    device, (height, width) = block.device, out.shape
    if device.is_gpu:
        signs = block.decode(Coding(1, 1, 2), padded_depth(len(block)))
        signs[: len(block)] -= 1
        words = transposed(signs, device)
        right = RightFactor(words[:width], device)
    else:
        planes = bit_planes(block.packed, block.samples)

    def add_tile(rows: slice) -> None:
        start, stop, columns = (
            first_row + rows.start,
            first_row + rows.stop,
            width if first_row else rows.stop,
        )
        if device.is_gpu:
            out[rows, :columns] += right.products(words[start:stop], columns)
        else:
            add_agreement(planes[start // PANEL : stop // PANEL], planes[: columns // PANEL], out[rows])

    for_row_tiles(add_tile, height, device)


def _candidates(genotypes: Genotypes, first_row: int, min_kinship: float, device: Device) -> NDArray[np.intp]:
    """Pairs that may be related: all if `first_row` is 0, else of one from there on and one before it."""
    xp, (markers, samples) = device.xp, genotypes.shape
    height = samples - first_row
    padded = height + -height % PANEL
    agreement, singles = xp.zeros((padded, first_row or padded), np.int32), np.zeros((3, samples))
    for block in marker_batches(genotypes, device, "Kinship"):
        calls = block.hard_calls()
        _add_agreement(calls, first_row, agreement)
        singles += SampleSums(calls.samples, device).add(calls, xp.zeros(len(calls))).result()
    # The squared distance is each one's homozygotes where the other is called, less twice the agreement.
    missing, heterozygous = singles[:2].astype(np.int64)
    homozygous, found = device.upload(markers - heterozygous - 2 * missing, np.int32), []
    slack = device.upload(
        np.minimum(4 * (0.5 - min_kinship) * np.maximum(heterozygous, 1) + 1, 2**31 - 1), np.int32
    )

    def screen(rows: slice) -> None:
        own, columns = slice(first_row + rows.start, first_row + rows.stop), first_row or rows.stop
        least_distance = homozygous[own, None] + homozygous[:columns] - 2 * agreement[rows, :columns]
        row, column = map(
            download, xp.nonzero(least_distance <= xp.minimum(slack[own, None], slack[:columns]))
        )
        found.append(np.stack([row + own.start, column])[:, row + own.start > column])

    for_row_tiles(screen, height, device)
    return np.hstack(found)


def _count_pairs(genotypes: Genotypes, pairs: NDArray[np.intp], device: Device) -> NDArray[np.int64]:
    counts = np.zeros((pairs.shape[1], 5), np.int64)
    parts = [slice(start, start + _PAIRS_A_BATCH) for start in range(0, len(counts), _PAIRS_A_BATCH)]
    for block in marker_batches(genotypes, device, "Related pairs") if len(counts) else ():
        samples = by_sample(bit_planes(block.hard_calls().packed, block.samples))

        def count(part: slice, samples: NDArray = samples) -> None:
            add_pair_counts(samples, pairs[0, part], pairs[1, part], counts[part])

        for _ in map_batches(count, parts, device, label="Pairs"):
            pass
    return counts


def _related(genotypes: Genotypes, pairs: NDArray[np.intp], min_kinship: float, threads: int) -> pd.DataFrame:
    involved, places = np.unique(pairs, return_inverse=True)
    counts = _count_pairs(genotypes.subset(samples=involved), places.reshape(pairs.shape), Device(threads))
    called, first, second, both, opposite = counts.T
    distance, fewer = 4 * opposite + first + second - 2 * both, np.minimum(first, second)
    columns = {
        "sample1": pairs[0],
        "sample2": pairs[1],
        "markers": called,
        "both_heterozygous": both / np.maximum(called, 1),
        "opposite_homozygous": opposite / np.maximum(called, 1),
        "kinship": 0.5 - distance / (4 * np.maximum(fewer, 1)),
    }
    defined = (fewer > 0) | ((distance == 0) & (called > 0))
    return pd.DataFrame(columns)[defined & (columns["kinship"] >= min_kinship)]


def related_pairs(
    genotypes: Genotypes,
    min_kinship: float = 0.0442,
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """The pairs of samples with at least `min_kinship`: by default, third-degree relatives and closer.

    Only autosomal markers that are called in both count. The estimate rests on heterozygotes, so among inbred
    lines it finds identical ones alone.
    """
    genotypes = genotypes.autosomal()
    markers, samples = genotypes.shape
    groups, tables = (
        np.split(np.arange(samples), range(KINSHIP_SAMPLES_A_PASS, samples, KINSHIP_SAMPLES_A_PASS)),
        [],
    )
    with use(device, threads, of_kinship(Shape(markers, samples)).cpu_seconds) as chosen:
        for n, rows in enumerate(groups):
            for columns in groups[: n + 1]:
                both = np.union1d(columns, rows)
                pairs = _candidates(
                    genotypes.subset(samples=both), len(both) - len(rows), min_kinship, chosen
                )
                tables.append(_related(genotypes, both[pairs], min_kinship, chosen.threads))
    table = pd.concat(tables).sort_values(["sample1", "sample2"], ignore_index=True)
    return table.assign(
        sample1=genotypes.samples[table["sample1"]], sample2=genotypes.samples[table["sample2"]]
    )
