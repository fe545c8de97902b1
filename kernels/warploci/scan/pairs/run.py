"""Pairs of markers: screened in tiles by matrix products, then tested exactly."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.scan.null_models import NullModel, null_models
from warploci.scan.pairs.calls import Panel
from warploci.scan.pairs.exact import ExactPairs, no_rows
from warploci.scan.pairs.floats import FloatScreen
from warploci.scan.pairs.kernels import MARKER_STEP, Side
from warploci.scan.pairs.screen import CaseControlScreen, ProductScreen, Screen
from warploci.scan.pairs.store import WHOLE, Progress, Share, best_pairs
from warploci.scan.pairs.tiles import PairSet
from warploci.scan.records import TraitGroup
from warploci.scan.results import BestRows
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

_GPU_WORKERS = 6  # so that some screen while others test survivors and sort
_LEAST_FLOOR = 0.5  # below which the integer screen passes so many pairs that the slower one is faster
_LEAST_UNSCREENED_P = 0.1  # where most pairs are wanted anyway, a screen saves nothing


def _screen_type(exact: ExactPairs) -> type[CaseControlScreen | ProductScreen | FloatScreen] | None:
    if exact.settings.report_p >= _LEAST_UNSCREENED_P:
        return None
    if exact.cases is not None:
        return CaseControlScreen
    is_simple = exact.genotypes.hard_calls and exact.width == 1 and not exact.is_genotypic
    return ProductScreen if is_simple else FloatScreen


def _sizes(exact: ExactPairs, pairs: PairSet) -> tuple[int, int]:
    """Markers along a tile, which is one product; and along a patch, whose tiles share prepared markers."""
    is_gpu, samples = exact.device.is_gpu, exact.panel.samples
    most_calls, most_steps = (1 << 29, 24) if is_gpu else (1 << 25, 2)
    if _screen_type(exact) in (None, FloatScreen):
        most_calls, most_steps = most_calls // 16, max(1, most_steps // 4)
    tile = MARKER_STEP * int(np.clip(most_calls // (MARKER_STEP * samples), 1, most_steps))
    most_tiles = min(2 * most_calls // (tile * samples), 16) if _screen_type(exact) else 1
    # Enough patches for all threads to have work.
    side = int(np.sqrt(pairs.count / (24 if is_gpu else 4 * exact.device.threads)))
    return tile, tile * max(1, min(most_tiles, side // tile))


class _PatchScan:
    def __init__(self, exact: ExactPairs, pairs: PairSet, tile: int, best: BestRows) -> None:
        self.exact, self.order, self.tile, self.best, kind = (
            exact,
            pairs.order,
            tile,
            best,
            _screen_type(exact),
        )
        self.screen: Screen | None = kind(exact) if kind else None
        if (
            isinstance(self.screen, ProductScreen)
            and self.screen.floor < _LEAST_FLOOR
            and not exact.model.is_plain
        ):
            self.screen, self.tile = (
                FloatScreen(exact),
                max(MARKER_STEP, tile // 4),
            )  # which knows the weights
        # A card keeps what it has prepared, if all of that takes less than a third of its memory.
        per_call = 24 if isinstance(self.screen, FloatScreen) else 0.75 if exact.cases is not None else 3
        side_bytes = per_call * exact.panel.samples * len(pairs.order)
        self._keeps_sides = exact.device.is_gpu and 3 * side_bytes < exact.device.free_bytes()
        self._sides: dict[tuple[range, bool], Side] = {}
        self._locks: dict[tuple[range, bool], threading.Lock] = {}

    def _side(self, screen: Screen, places: range, first: bool) -> Side:
        markers, key = self.order[places.start : places.stop], (places, first)
        if not self._keeps_sides:
            return screen.side(markers, first)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._sides:
                self._sides[key] = screen.side(markers, first)
                self.exact.device.synchronize()  # for the other streams
        return self._sides[key]

    def _candidates(self, rows: range, columns: range, found: BestRows) -> Iterator[NDArray[np.intp]]:
        """Tile by tile, as places in the order."""
        screen, tile = self.screen, self.tile
        firsts, seconds = (
            [each[at : at + tile] for at in range(0, len(each), tile)] for each in (rows, columns)
        )
        sides = [self._side(screen, first, True) for first in firsts] if screen else []
        for second in seconds:
            other = screen and self._side(screen, second, False)
            for n, first in enumerate(firsts):
                if first[0] >= second[-1]:
                    break
                if screen and other:
                    i, j = screen.survivors(sides[n], other, max(self.best.least_tail, found.least_tail))
                else:
                    i, j = np.indices((len(first), len(second))).reshape(2, -1)
                i, j = first[0] + i, second[0] + j
                yield np.stack([i, j])[:, (i < j) & (i <= first[-1]) & (j <= second[-1])]

    def __call__(self, patch: tuple[range, range]) -> tuple[BestRows, int]:
        """The patch's best rows, and how many pairs passed the screen."""
        found, waiting, survivors = best_pairs(self.exact.settings), [np.empty((2, 0), np.intp)], 0

        def test_waiting() -> None:
            first, second = self.order[np.hstack(waiting)]
            markers = np.stack([np.minimum(first, second), np.maximum(first, second)])
            found.add(self.exact.test(markers, max(self.best.least_tail, found.least_tail)))
            del waiting[1:]

        for places in self._candidates(*patch, found):
            waiting.append(places)
            survivors += places.shape[1]
            if sum(each.shape[1] for each in waiting) >= 1 << (21 if self.exact.device.is_gpu else 17):
                test_waiting()
        test_waiting()
        found.rows()  # sorts them here, in the worker
        return found, survivors


def _scan_trait(exact: ExactPairs, name: str, pairs: PairSet, share: Share) -> BestRows:
    device, best, (tile, size) = exact.device, best_pairs(exact.settings), _sizes(exact, pairs)
    best.add(no_rows(), pairs.count)
    checkpoint = share.checkpoint_of(name)
    progress, survivors = Progress(best, size, checkpoint), 0
    with checkpoint.keeping(progress.saved, at_end=True):
        if left := pairs.patch_count(progress.size) - progress.done:
            for found, passed in map_batches(
                _PatchScan(exact, pairs, tile, best),
                islice(pairs.patches(progress.size), progress.done, None),
                device,
                label="Pairs",
                workers=min(device.threads, _GPU_WORKERS) if device.is_gpu else None,
                total=left,
            ):
                progress.add(found)
                survivors += passed
    logger.debug("%s: %d of %d pairs passed the screen", name, survivors, pairs.count)
    return best


def _pair_set(tested: Genotypes, pair_with: Collection[str] | None, settings: ScanSettings) -> PairSet:
    chosen = np.ones(tested.shape[0], bool)
    if len(chosen) < 2:
        raise InputError(tested.source, "only one marker is left to test", "A scan of pairs needs two.")
    if settings.pair_test == "genotypic" and tested.are_measurements:
        raise InputError(tested.source, "measurements have no genotypes to test", "Use `pair_test: product`.")
    if pair_with is not None:
        listed = tested.named(pair_with, "The list `pair_with`")
        chosen = np.isin(tested.rows, listed.rows)
    return PairSet.holding(chosen)


def _quantitative(
    tested: Genotypes, nulls: Iterable[NullModel], settings: ScanSettings
) -> Iterator[ExactPairs]:
    for _, model, mixed in nulls:
        panel = Panel(tested.subset(samples=model.group.samples), model.device)
        yield from (ExactPairs(panel, model, mixed, n, settings) for n in range(len(model.group.traits)))


def _binary(
    tested: Genotypes, background: Genotypes, groups: list[TraitGroup], settings: ScanSettings, device: Device
) -> Iterator[ExactPairs]:
    if groups:
        from warploci.scan.binary.null import logistic_nulls
        from warploci.scan.pairs.logistic import LogisticPairs

        for _, null in logistic_nulls(tested, background, groups, settings, device, for_pairs=True):
            yield LogisticPairs(Panel(tested.subset(samples=null.group.samples), device), null, settings)


def scan_pairs(
    tested: Genotypes,
    background: Genotypes,
    groups: list[TraitGroup],
    settings: ScanSettings,
    device: Device,
    *,
    nulls: Iterable[NullModel] | None = None,
    pair_with: Collection[str] | None = None,
    share: Share = WHOLE,
) -> Iterator[tuple[str, BestRows]]:
    """Yield each trait with its best pairs, as indexes into `tested`. `nulls` are fitted unless given.

    Relatedness comes from all chromosomes: the two main effects are fitted, and the product is not in it.
    """
    pairs = _pair_set(tested, pair_with, settings).shard(share.shard, share.shards)
    if settings.pair_test == "genotypic" and groups[0].environment is not None:
        raise InputError(
            "The scan", "a pair by environment has no genotypic test", "Use `pair_test: product`."
        )
    quantitative, binary = ([group for group in groups if group.is_binary == kind] for kind in (False, True))
    if nulls is None:
        nulls = null_models(tested, background, quantitative, settings, device, for_pairs=True)
    for exact in chain(
        _quantitative(tested, nulls, settings), _binary(tested, background, binary, settings, device)
    ):
        name = exact.model.group.traits[exact.trait]
        yield name, _scan_trait(exact, name, pairs, share)
