"""Samples that are the same individual or line, found by counting unequal calls at a few common markers."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import popcount, vmin
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import any_lane, lane_count, load, splat
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import pack
from warploci.genotypes.planes import bit_planes, by_sample

logger = logging.getLogger(__name__)

_MOST_MARKERS, _FEWEST_MARKERS = 4096, 100
_SCREENED = 128  # markers on which all pairs are compared
_ALL = np.uint64(2**64 - 1)
_TILE = 256
_SHARE = 0.05  # of the calls in which two random samples differ


@cell
def _unequal(homozygous: Any, low: Any, other_homozygous: Any, other_low: Any) -> Any:
    called = (homozygous | low ^ _ALL) & (other_homozygous | other_low ^ _ALL)
    return popcount((homozygous ^ other_homozygous | low ^ other_low) & called)


@subroutine
def _are_alike(a: NDArray, b: NDArray, limit: int, most_unequal: float) -> bool:
    if _unequal(a[0, 0], a[1, 0], b[0, 0], b[1, 0]) + _unequal(a[0, 1], a[1, 1], b[0, 1], b[1, 1]) > limit:
        return False
    called = unequal = np.uint64(0)
    for word in range(a.shape[1]):
        called += popcount((a[0, word] | ~a[1, word]) & (b[0, word] | ~b[1, word]))
        unequal += _unequal(a[0, word], a[1, word], b[0, word], b[1, word])
    return bool(2 * called >= _FEWEST_MARKERS and unequal <= most_unequal * called)


@kernel(_nrt=False)
def _find_earlier(
    screen: NDArray, samples: NDArray, tile: int, limit: int, most_unequal: float, twins: NDArray
) -> None:
    """`samples` is [sample, plane, word]. `screen` is its first two words, as [tile, word, plane, sample]."""
    for earlier in range(tile + 1):
        for row in range(tile * _TILE, min((tile + 1) * _TILE, len(twins))):
            if twins[row] >= 0:
                continue
            own, others, fewest = samples[row], screen[earlier], splat(_ALL)
            h0, l0, h1, l1 = splat(own[0, 0]), splat(own[1, 0]), splat(own[0, 1]), splat(own[1, 1])
            for at in range(0, _TILE, lane_count(screen)):
                first = _unequal(load(others, at), load(others, at + _TILE), h0, l0)
                second = _unequal(load(others, at + 2 * _TILE), load(others, at + 3 * _TILE), h1, l1)
                fewest = vmin(fewest, first + second)
            for other in range(
                earlier * _TILE, min((earlier + 1) * _TILE, row) if any_lane(fewest <= limit) else 0
            ):
                if _are_alike(own, samples[other], limit, most_unequal):
                    twins[row] = other
                    break


def _telling_markers(calls: NDArray[np.int64], samples: int) -> tuple[NDArray[np.intp], float]:
    """Markers spread over the genome at which samples often differ, and how often they do."""
    called = calls.sum(axis=1)
    differ = 1 - ((calls / np.maximum(called, 1)[:, None]) ** 2).sum(axis=1)
    usable = np.flatnonzero((differ > 0.1) & (2 * called > samples))
    if len(usable) > _MOST_MARKERS:
        runs = np.arange(len(usable)) * _MOST_MARKERS // len(usable)
        best_first = np.lexsort([-(differ * called)[usable], runs])
        usable = usable[best_first[np.searchsorted(runs, np.arange(_MOST_MARKERS))]]
    return np.random.default_rng(0).permutation(usable), float(differ[usable].mean()) if len(usable) else 0.0


def find_duplicates(
    genotypes: Genotypes, calls: NDArray[np.int64], ranking: NDArray[np.intp], device: Device
) -> NDArray[np.intp]:
    """For each sample, the first in `ranking` that it duplicates, or -1. Only ranked samples are compared.

    `calls` counts each marker's three genotypes.
    """
    count, found = genotypes.shape[1], np.full(genotypes.shape[1], -1)
    markers, differ = _telling_markers(calls, count)
    if len(markers) < _FEWEST_MARKERS:
        logger.info("%d common markers are too few to look for duplicate samples", len(markers))
        return found
    padded = np.pad(ranking, (0, -len(ranking) % _TILE), "edge")
    planes = np.empty((len(padded), 2, -(-len(markers) // 64)), np.uint64)
    for start in range(0, len(markers), 512):
        part = genotypes.read(markers[start : start + 512])
        part = by_sample(bit_planes(part if genotypes.hard_calls else pack(part), count))
        planes[:, :, start // 64 : start // 64 + 8] = part[padded]
    screen = aligned_zeros((len(padded) // _TILE, 2, 2, _TILE), np.uint64)
    screen[...] = planes[:, :, :2].reshape(-1, _TILE, 2, 2).transpose(0, 3, 2, 1)
    # A pair right at the threshold fails the screen about once in a million times.
    expected = _SHARE * differ * _SCREENED
    limit, twins = int(expected + 5 * expected**0.5 + 3), np.full(len(ranking), -1)

    def search(tile: int) -> None:
        _find_earlier(screen, planes, tile, limit, _SHARE * differ, twins)

    for _ in map_batches(search, range(len(screen)), Device(device.threads), label="Duplicates"):
        pass
    found[ranking[twins >= 0]] = ranking[twins[twins >= 0]]
    return found
