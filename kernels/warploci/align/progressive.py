"""Aligning a few sequences from all their pairs, along a guide tree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.joins import Joiner, Library, sum_squares
from warploci.align.pairings import likely_pairings
from warploci.align.posteriors import Pairs
from warploci.align.profiles import Model, single_profiles
from warploci.device.select import Device

_WITNESSES, _DIRECT_WEIGHT = 16, 3.0
_REFINED_SPLITS = 12
_WEIGHT_POWER = 3.5


class Aligned(NamedTuple):
    columns: NDArray[np.int32]  # of each residue
    likeness: NDArray  # [sequence, sequence]: the expected share of residues that are surely aligned
    weights: NDArray  # lower for a sequence with many like it


def _guide_tree(likeness: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """The groups to join, the most alike first: midway between average and single linkage."""
    groups, likeness = {n: np.array([n]) for n in range(len(likeness))}, likeness.copy()
    np.fill_diagonal(likeness, -np.inf)
    while len(groups) > 1:
        one, other = divmod(int(likeness.argmax()), len(likeness))
        upper, lower = groups[one], groups.pop(other)
        yield upper, lower
        groups[one] = np.concatenate([upper, lower])
        mean = (len(upper) * likeness[one] + len(lower) * likeness[other]) / len(groups[one])
        likeness[one] = likeness[:, one] = (mean + np.maximum(likeness[one], likeness[other])) / 2
        likeness[other] = likeness[:, other] = -np.inf


def _witnesses(likeness: NDArray, weights: NDArray) -> NDArray[np.int64]:
    """Each adds most to how near all are to some witness. The longest, which may be far longer, is none."""
    chosen, nearest, candidates = [], np.zeros(len(likeness)), likeness[:-1].copy()
    for _ in range(min(_WITNESSES, len(candidates))):
        chosen.append(best := (np.maximum(candidates, nearest) * weights).sum(axis=1).argmax())
        nearest, candidates[best] = np.maximum(nearest, likeness[best]), 0
    return np.unique(chosen)


def align_all(model: Model, codes: NDArray[np.uint8], starts: NDArray[np.int64], device: Device) -> Aligned:
    """The sequences are in order of length."""
    count, lengths, profiles = len(starts) - 1, np.diff(starts), single_profiles(model, codes, starts)
    likeness, bounds = np.eye(count), np.zeros((count, count, 2), np.int64)
    if count == 1:
        return Aligned(profiles.columns, likeness, np.ones(1))
    ones, others = map(np.ascontiguousarray, np.triu_indices(count, 1))
    pairings, own = likely_pairings(profiles, Pairs(ones, others, codes, starts), device)
    bounds[ones, others, 0], bounds[ones, others, 1] = own[:-1], own[1:]
    sum_squares(pairings, own, sure := np.empty(len(ones)))
    likeness[ones, others] = likeness[others, ones] = sure / np.sqrt(lengths[ones] * lengths[others])
    weights = (1 / (likeness**_WEIGHT_POWER).sum(axis=1)).astype(np.float32)
    library = Library(
        pairings, bounds, starts, weights, _witnesses(likeness, weights), np.float32(_DIRECT_WEIGHT)
    )
    joiner, clades = Joiner(library, profiles.columns), []
    for upper, lower in _guide_tree(likeness):
        joiner.join(upper, lower)
        clades += [upper, lower]
    everyone = np.concatenate(clades[-2:])
    # Each clade near the root is aligned again to all the rest.
    for clade in clades[-_REFINED_SPLITS - 1 : -1]:
        joiner.join(clade, everyone[~np.isin(everyone, clade)])
    return Aligned(joiner.columns, likeness, weights)
