"""All pairs of markers: screened in tiles by matrix products, then tested exactly."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import read_block
from warploci.scan.null_models import NullModel, null_models
from warploci.scan.pair_exact import ExactPairs
from warploci.scan.pair_kernels import MARKER_STEP
from warploci.scan.pair_screen import PairScreen
from warploci.scan.records import TraitGroup
from warploci.scan.results import BestRows
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

_TILES_A_BATCH = 16  # that share their markers a


def _tile_size(genotypes: Genotypes, device: Device) -> int:
    """Markers along a side: many enough that products outweigh preparing them, few enough for memory."""
    most_calls, most_steps = (1 << 29, 24) if device.is_gpu else (1 << 25, 4)
    if not genotypes.hard_calls:
        most_calls, most_steps = most_calls // 16, most_steps // 4
    return MARKER_STEP * int(np.clip(most_calls // (MARKER_STEP * genotypes.shape[1]), 1, most_steps))


def _all_pairs(first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
    return np.tile(first, len(second)), np.repeat(second, len(first))


def _scan_trait(exact: ExactPairs) -> BestRows:
    genotypes, device, settings = exact.genotypes, exact.device, exact.settings
    count, size = genotypes.shape[0], _tile_size(genotypes, device)
    best = BestRows(settings.report_p, settings.max_rows, ("marker1", "marker2"))
    best.tests = count * (count - 1) // 2
    # Where most pairs are wanted anyway, a screen saves nothing.
    screen = PairScreen(exact) if settings.report_p < 0.1 else None
    blocks = [np.arange(start, min(start + size, count)) for start in range(0, count, size)]

    def scan_tiles(batch: tuple[int, int]) -> int:
        first, survivors = blocks[batch[0]], 0
        side = screen and screen.side(read_block(genotypes, first, device), first, weighted=True)
        for second in blocks[batch[1] : batch[1] + _TILES_A_BATCH]:
            if screen and side:
                other = screen.side(read_block(genotypes, second, device), second, weighted=False)
                a, b = screen.survivors(side, other, best.least_tail)
            else:
                a, b = _all_pairs(first, second)
            best.add(exact.test(a[a < b], b[a < b], best.least_tail))
            survivors += int(np.count_nonzero(a < b))
        return survivors

    batches = [
        (row, start) for row in range(len(blocks)) for start in range(row, len(blocks), _TILES_A_BATCH)
    ]
    workers = min(device.threads, 4) if device.is_gpu else None
    survivors = sum(map_batches(scan_tiles, batches, device, label="Pairs", workers=workers))
    logger.debug("%d of %d pairs were tested exactly", survivors, best.tests)
    return best


def scan_pairs(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    *,
    nulls: Iterable[NullModel] | None = None,
) -> Iterator[tuple[str, BestRows]]:
    """Yield each trait with its best pairs, as indexes into `tested`.

    Relatedness comes from all chromosomes: the two main effects are fitted, and the product is not in it.
    `nulls` stand in for the groups' own null models, as for the permutations in scan/findings.
    """
    if tested.shape[0] < 2:
        raise InputError(tested.source, "only one marker is left to test", "A scan of pairs needs two.")
    for _, model, mixed in nulls or null_models(tested, background, groups, settings, device, for_pairs=True):
        genotypes = tested.subset(samples=model.group.samples)
        for trait, name in enumerate(model.group.traits):
            yield name, _scan_trait(ExactPairs(genotypes, model, mixed, trait, settings))
