"""Samples that are the same individual or line, found by counting unequal calls at a few common markers."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import popcount
from warploci.device.masks import lane_bits, lowest_bit
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import lane_count, load, splat
from warploci.formats.fractions import nearest_calls
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.planes import PANEL, bit_planes

logger = logging.getLogger(__name__)

_MOST_MARKERS, _FEWEST_MARKERS = 4096, 100
_PART = 128  # markers; the first part screens the pairs
_ALL = np.uint64(2**64 - 1)
_TILE, _ROWS = 512, 4096
_MOST_FOR_ALL_PAIRS = 60_000  # samples
_KEYS, _KEY_MARKERS = 8, 5  # a pair right at the threshold disagrees in every set once in three million times
_MISSING_CODE = 1
_SHARE = 0.05  # of the calls in which two random samples differ


@cell
def _unequal(homozygous: Any, low: Any, other_homozygous: Any, other_low: Any) -> Any:
    called = (homozygous | low ^ _ALL) & (other_homozygous | other_low ^ _ALL)
    return popcount((homozygous ^ other_homozygous | low ^ other_low) & called)


@subroutine
def _are_alike(planes: NDArray, first: int, second: int, most_unequal: float) -> bool:
    """`planes` are `bit_planes`, a set for each `_PART` markers."""
    called = unequal = np.uint64(0)
    for part in range(len(planes)):
        a, b = (
            planes[part, first // PANEL, :, :, first % PANEL],
            planes[part, second // PANEL, :, :, second % PANEL],
        )
        for word in range(len(a)):
            called += popcount((a[word, 0] | ~a[word, 1]) & (b[word, 0] | ~b[word, 1]))
            unequal += _unequal(a[word, 0], a[word, 1], b[word, 0], b[word, 1])
    return bool(2 * called >= _FEWEST_MARKERS and unequal <= most_unequal * called)


@kernel(_nrt=False)
def _find_earlier(
    screen: NDArray,
    planes: NDArray,
    samples: NDArray,
    first: int,
    limit: int,
    most_unequal: float,
    twins: NDArray,
) -> None:
    """The first twin of each of `samples` from `first` on. Their `screen` is [word and plane, sample]."""
    width = screen.shape[1]
    for start in range(0, len(samples), _TILE):
        for row in range(max(first, start), len(samples)):
            if twins[row - first] >= 0:
                continue
            h0, l0, h1, l1 = (
                splat(screen[0, row]),
                splat(screen[1, row]),
                splat(screen[2, row]),
                splat(screen[3, row]),
            )
            for at in range(start, min(start + _TILE, row), lane_count(screen)):
                unequal = _unequal(load(screen, at), load(screen, at + width), h0, l0)
                unequal += _unequal(load(screen, at + 2 * width), load(screen, at + 3 * width), h1, l1)
                close = lane_bits(unequal <= limit)
                while close:
                    other = at + np.intp(lowest_bit(close))
                    if other < row and _are_alike(planes, samples[row], samples[other], most_unequal):
                        twins[row - first] = other
                        break
                    close &= close - np.uint64(1)
                if twins[row - first] >= 0:
                    break


def _groups(codes: NDArray[np.uint8], members: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Sets of members, so that two share one if their calls (a row of `codes` a marker) never disagree."""
    if not len(codes) or len(members) < _TILE:
        yield members
        return
    own = codes[0, members]
    for code in (0, 2, 3):
        yield from _groups(codes[1:], members[(own == code) | (own == _MISSING_CODE)])


def _groups_to_search(keys: NDArray[np.uint8], ranking: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Places in `ranking`. Twins are nearly sure to agree at all the markers of one of the `_KEYS` sets."""
    everyone = np.arange(len(ranking))
    if len(ranking) <= _MOST_FOR_ALL_PAIRS or len(keys) < _KEYS * _KEY_MARKERS:
        return [everyone]
    codes, groups, pairs = keys[:, ranking // 4] >> (ranking % 4 * 2).astype(np.uint8) & 3, [], 0
    for key in np.split(codes, _KEYS):
        for members in _groups(key, everyone):
            groups.append(members)
            if (pairs := pairs + len(members) ** 2) > len(ranking) ** 2:  # as when many calls are missing
                return [everyone]
    return groups


def _telling_markers(calls: NDArray[np.int64], samples: int) -> tuple[NDArray[np.intp], float]:
    """Markers spread over the genome at which samples often differ, and how often they do."""
    none, one, two = calls.T
    called = none + one + two
    differ = 2 * (none * (one + two) + one * two) / np.maximum(called, 1) ** 2
    usable = np.flatnonzero((differ > 0.1) & (2 * called > samples))
    if len(usable) > _MOST_MARKERS:
        starts = -(-np.arange(1, _MOST_MARKERS) * len(usable) // _MOST_MARKERS)
        runs = np.split((differ * called)[usable], starts)
        usable = usable[np.append(0, starts) + [run.argmax() for run in runs]]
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

    def read(chosen: NDArray[np.intp]) -> NDArray[np.uint8]:
        stored = genotypes.read(chosen)
        return stored if genotypes.hard_calls else nearest_calls(stored)[0]

    planes = aligned_zeros((-(-len(markers) // _PART), -(-count // PANEL), _PART // 64, 2, PANEL), np.uint64)
    for n, part in enumerate(planes):
        bit_planes(read(markers[n * _PART : (n + 1) * _PART]), count, part)
    screen = planes[0].transpose(1, 2, 0, 3).reshape(4, -1)[:, ranking]
    # A pair right at the threshold fails the screen about once in a million times.
    expected = _SHARE * differ * _PART
    limit, twins = int(expected + 5 * expected**0.5 + 3), np.full(len(ranking), len(ranking))

    def search(task: tuple[NDArray[np.intp], int]) -> tuple[NDArray, NDArray]:
        (members, first), earlier = task, np.full(len(task[0]) - task[1], -1)
        own = aligned_zeros((4, len(members) + -len(members) % PANEL), np.uint64)
        own[:, : len(members)] = screen[:, members]
        _find_earlier(own, planes, ranking[members], first, limit, _SHARE * differ, earlier)
        return members[first:][earlier >= 0], members[earlier[earlier >= 0]]

    groups = _groups_to_search(read(markers[_PART:][: _KEYS * _KEY_MARKERS]), ranking)
    tasks = [(each[: first + _ROWS], first) for each in groups for first in range(0, len(each), _ROWS)]
    for later, earlier in map_batches(search, tasks, Device(device.threads), label="Duplicates"):
        twins[later] = np.minimum(twins[later], earlier)
    repeats = twins < len(ranking)
    found[ranking[repeats]] = ranking[twins[repeats]]
    return found
