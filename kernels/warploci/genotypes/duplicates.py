"""Samples that are the same individual or line, found by counting unequal calls at a few common markers."""

import logging

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import popcount
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.device.vectors import any_lane, lane_count, load, splat
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import pack
from warploci.genotypes.planes import bit_planes, by_sample

logger = logging.getLogger(__name__)

_MOST_MARKERS, _FEWEST_MARKERS = 4096, 100
_SCREEN_WORDS = 2  # of 64 markers, on which all pairs are compared
_TILE = 256
_SHARE = 0.05  # of the calls in which two random samples differ


@subroutine
def _are_alike(a: NDArray, b: NDArray, most_unequal: float, fewest_called: int) -> bool:
    called = unequal = np.uint64(0)
    for word in range(a.shape[1]):
        both = a[2, word] & b[2, word]
        called += popcount(both)
        unequal += popcount(both & (a[0, word] ^ b[0, word] | a[1, word] ^ b[1, word]))
    return bool(called >= fewest_called and unequal <= most_unequal * called)


@kernel(_nrt=False)
def _find_earlier(
    screen: NDArray, samples: NDArray, tile: int, limit: int, most_unequal: float, fewest: int, twins: NDArray
) -> None:
    """`screen` is [tile, word, plane, sample in the tile], and `samples` [sample, plane, word]."""
    for earlier in range(tile + 1):
        for row in range(tile * _TILE, min((tile + 1) * _TILE, len(twins))):
            own, lane, start = screen[tile], row % _TILE, earlier * _TILE
            for column in range(start, min(start + _TILE, row) if twins[row] < 0 else 0, lane_count(screen)):
                unequal = splat(np.uint64(0))
                for word in range(_SCREEN_WORDS):
                    at = (earlier * _SCREEN_WORDS + word) * 3 * _TILE + column - start
                    differ = (
                        load(screen, at) ^ own[word, 0, lane] | load(screen, at + _TILE) ^ own[word, 1, lane]
                    )
                    unequal += popcount(differ & load(screen, at + 2 * _TILE) & own[word, 2, lane])
                if any_lane(unequal <= limit):
                    for other in range(column, min(column + lane_count(screen), row)):
                        if twins[row] < 0 and _are_alike(samples[row], samples[other], most_unequal, fewest):
                            twins[row] = other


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
    parts = (genotypes.read(markers[start : start + 64]) for start in range(0, len(markers), 64))
    planes = np.zeros(
        (len(ranking) + -len(ranking) % _TILE, 3, max(_SCREEN_WORDS, -(-len(markers) // 64))), "u8"
    )
    words = [by_sample(bit_planes(part if genotypes.hard_calls else pack(part), count)) for part in parts]
    homozygous, low = np.stack(words)[..., 0].T[:, ranking]
    planes[: len(ranking), :, : len(words)] = np.stack([homozygous, low, homozygous | ~low], axis=1)
    screen = planes[:, :, :_SCREEN_WORDS].reshape(-1, _TILE, 3, _SCREEN_WORDS).transpose(0, 3, 2, 1).copy()
    # A pair right at the threshold fails the screen less than once in a million times.
    expected = _SHARE * differ * 64 * _SCREEN_WORDS
    limit, twins = int(expected + 5 * expected**0.5 + 3), np.full(len(ranking), -1)

    def search(tile: int) -> None:
        _find_earlier(screen, planes, tile, limit, _SHARE * differ, _FEWEST_MARKERS // 2, twins)

    for _ in map_batches(search, range(len(screen)), Device(device.threads), label="Duplicates"):
        pass
    found[ranking[twins >= 0]] = ranking[twins[twins >= 0]]
    return found
