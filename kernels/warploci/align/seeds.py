"""Aligning any number of sequences. Seeds that stand for all are aligned from all their pairs, and each of
the rest is fitted to a profile around its nearest seed, so the time grows in step with their number.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from warploci.align.pairings import best_columns
from warploci.align.posteriors import Pairs
from warploci.align.profiles import Model, neighbourhood_profiles
from warploci.align.progressive import align_all
from warploci.align.scores import Subjects
from warploci.align.scoring import PADDING
from warploci.device.pipeline import map_batches
from warploci.device.select import Device

_DISTANCE_POWER, _NEARNESS_POWER = 4, 4
_MOST_A_ROUND, _CELLS_FOR_THREADS = 16, 1e8


def _scores(
    queries: list[NDArray[np.uint8]], subjects: Subjects, device: Device
) -> Iterable[NDArray[np.int32]]:
    cells = sum(map(len, queries)) * len(subjects.codes)
    if device.is_gpu or device.threads == 1 or cells < _CELLS_FOR_THREADS:
        return subjects.on(device).all_scores(queries)
    return map_batches(subjects.scores, queries, device, label="Choosing seeds")


def _choose_seeds(
    sequences: Subjects, count: int, eligible: int, device: Device
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A few at a time, each the likelier the further it is from those before. Also the nearest to each."""
    generator, gains = (
        np.random.default_rng(0),
        sequences.scoring.matrix.diagonal().clip(0).take(sequences.codes),
    )
    own = np.add.reduceat(gains, sequences.starts[:-1], dtype=np.int32).clip(1)
    fitness = (
        np.minimum(own / np.median(own), 1) ** 4
    )  # a fragment, or a run of unknowns, would be a poor seed
    fitness[eligible:] = 0
    seeds, nearest, best = np.zeros(0, np.intp), np.zeros(len(own), np.intp), np.full(len(own), -1)
    while len(seeds) < count:
        chances = fitness * (np.maximum(1 - best / own, 0) ** _DISTANCE_POWER + 1e-9)
        size = min(1 + len(seeds) // 2, _MOST_A_ROUND, count - len(seeds))
        drawn = generator.choice(len(own), size, replace=False, p=chances / chances.sum())
        for seed, scores in zip(
            drawn, _scores([sequences[seed] for seed in drawn], sequences, device), strict=True
        ):
            nearest[scores > best], best = seed, np.maximum(best, scores)
        seeds, fitness[drawn] = np.append(seeds, drawn), 0
    seeds.sort()
    return seeds, np.searchsorted(seeds, nearest)


def place_by_seeds(
    model: Model, sequences: Subjects, count: int, eligible: int, device: Device
) -> NDArray[np.int32]:
    """Each residue's column among those of `count` seeds, or UNPLACED.

    `sequences` are in order of length, and the seeds are among the first `eligible`.
    """
    if len(sequences.lengths) <= count:
        return align_all(model, sequences.codes, sequences.starts, device).columns
    seeds, nearest = _choose_seeds(sequences, count, eligible, device)
    is_seed, lengths = np.isin(np.arange(len(nearest)), seeds), sequences.lengths[seeds]
    of_seeds = np.repeat(is_seed, sequences.lengths)
    codes = sequences.codes[of_seeds]
    aligned = align_all(model, codes, np.cumulative_sum(lengths, include_initial=True), device)
    table = np.full((aligned.columns.max() + 1, count), PADDING, np.uint8)
    table[aligned.columns, np.repeat(np.arange(count), lengths)] = codes
    profiles = neighbourhood_profiles(model, table, aligned.likeness**_NEARNESS_POWER * aligned.weights)
    rest = np.flatnonzero(~is_seed)
    rest = rest[np.argsort(nearest[rest], kind="stable")]
    columns = best_columns(profiles, Pairs(nearest[rest], rest, sequences.codes, sequences.starts), device)
    columns[of_seeds] = aligned.columns
    return columns
