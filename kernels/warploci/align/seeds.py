"""Aligning any number of sequences. Seeds that stand for all are aligned from all their pairs, and each of
the rest is fitted to a profile around its nearest seed, so the time grows in step with their number.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from warploci.align.pairings import best_columns
from warploci.align.posteriors import Pairs
from warploci.align.profiles import Model, neighbourhood_profiles
from warploci.align.progressive import align_all
from warploci.align.scores import Subjects
from warploci.align.scoring import PADDING
from warploci.device.select import Device

_DISTANCE_POWER, _NEARNESS_POWER = 4, 2
_FEWEST_A_ROUND, _MOST_A_ROUND = 8, 16


def _choose_seeds(
    sequences: Subjects, count: int, eligible: int, device: Device
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A few at a time, each the likelier the further it is from those before. Also the nearest to each."""
    gains = sequences.scoring.matrix.diagonal().clip(0).tobytes().ljust(256)
    own = np.frombuffer(sequences.codes.tobytes().translate(gains), np.uint8)
    own = np.add.reduceat(own, sequences.starts[:-1], dtype=np.int32).clip(1)
    # A fragment, or a run of unknowns, would be a poor seed.
    fitness = np.minimum(own / np.median(own), 1) ** 4 * (np.arange(len(own)) < eligible)
    seeds, nearest, best = np.zeros(0, np.intp), np.zeros(len(own), np.intp), np.full(len(own), -1)
    generator, threads = np.random.default_rng(0), 1 if device.is_gpu else device.threads
    with ThreadPoolExecutor(threads) as pool:
        while len(seeds) < count:
            chances = fitness * (np.maximum(1 - best / own, 0) ** _DISTANCE_POWER + 1e-9)
            size = min(
                np.clip(len(seeds), min(_FEWEST_A_ROUND, count // 8 + 1), _MOST_A_ROUND), count - len(seeds)
            )
            drawn = generator.choice(len(own), size, replace=False, p=chances / chances.sum())
            shares = [
                [sequences[seed] for seed in some] for some in np.array_split(drawn, min(threads, size))
            ]
            scores = np.concatenate(
                list((pool.map if threads > 1 else map)(sequences.on(device).all_scores, shares))
            )
            is_nearer = scores.max(axis=0) > best
            nearest[is_nearer], best = (
                drawn[scores[:, is_nearer].argmax(axis=0)],
                np.maximum(best, scores.max(axis=0)),
            )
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
    rest, reaches = np.flatnonzero(~is_seed), np.zeros(count, np.int64)
    rest = rest[np.argsort(nearest[rest], kind="stable")]
    np.maximum.at(reaches, nearest[rest], sequences.lengths[rest])
    profiles = neighbourhood_profiles(
        model, table, aligned.likeness**_NEARNESS_POWER * aligned.weights, reaches
    )
    columns = best_columns(profiles, Pairs(nearest[rest], rest, sequences.codes, sequences.starts), device)
    columns[of_seeds] = aligned.columns
    return columns
