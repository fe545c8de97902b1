"""Aligning groups of sequences so that the sum of their residues' pairing probabilities is largest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import PAIRING, Pairer
from warploci.align.scores import Subjects
from warploci.device.jit import kernel
from warploci.device.pipeline import map_batches
from warploci.device.select import Device

UNPLACED = -1
_REFINED_SPLITS = 30
_WEIGHT_POWER = 4


class Library(NamedTuple):
    """The pairings of the sequences a < b are pairings[bounds[a, b, 0]:bounds[a, b, 1]]."""

    pairings: NDArray[np.void]
    bounds: NDArray[np.int64]
    starts: NDArray[np.int64]  # of each sequence's residues
    weights: NDArray[np.float32]


@kernel(_nrt=False)
def _add_up(library: Any, columns: Any, upper: Any, lower: Any, gains: Any) -> None:
    for one in upper:
        for other in lower:
            rows, across = columns[library.starts[one] :], columns[library.starts[other] :]
            bounds, weight = (
                library.bounds[min(one, other), max(one, other)],
                library.weights[one] * library.weights[other],
            )
            for pairing in library.pairings[bounds[0] : bounds[1]]:
                i, j = (pairing.first, pairing.second) if one < other else (pairing.second, pairing.first)
                gains[rows[i], across[j]] += weight * pairing.probability


@kernel(_nrt=False)
def match_columns(gains: Any, partners: Any) -> None:
    """For each row its column, or UNPLACED, in the order that gains most. `gains` is used up."""
    for row in range(len(gains)):
        here, above, best, diagonal = gains[row], gains[max(row - 1, 0)], np.float32(0), np.float32(0)
        for column in range(len(here)):
            up = above[column] if row else np.float32(0)
            here[column] = best = max(best, max(up, diagonal + here[column]))
            diagonal = up
    row, column = len(gains) - 1, gains.shape[1] - 1
    for each in range(len(partners)):
        partners[each] = UNPLACED
    while row >= 0 and column >= 0 and gains[row, column] > 0:
        if row and gains[row - 1, column] == gains[row, column]:
            row -= 1
        elif column and gains[row, column - 1] == gains[row, column]:
            column -= 1
        else:
            partners[row], row, column = column, row - 1, column - 1


@kernel(_nrt=False)
def _renumber(starts: Any, members: Any, numbers: Any, columns: Any) -> None:
    for member in members:
        for residue in range(starts[member], starts[member + 1]):
            columns[residue] = numbers[columns[residue]]


@kernel(_nrt=False)
def _close_up(starts: Any, members: Any, numbers: Any, columns: Any) -> int:
    """Drop the columns that these sequences leave empty, and return how many remain."""
    for member in members:
        for residue in range(starts[member], starts[member + 1]):
            numbers[columns[residue]] = 1
    count = 0
    for column in range(len(numbers)):
        numbers[column], count = count, count + numbers[column]
    _renumber(starts, members, numbers, columns)
    return count


def _join(library: Library, columns: NDArray, upper: NDArray, lower: NDArray, room: int) -> int:
    """Align two groups whose columns are below `room`, and return the width."""
    shape = [_close_up(library.starts, group, np.zeros(room, np.int32), columns) for group in (upper, lower)]
    gains, partners = np.zeros(shape, np.float32), np.empty(shape[0], np.int32)
    _add_up(library, columns, upper, lower, gains)
    match_columns(gains, partners)
    # Between two matches, the upper group's columns come first.
    is_matched = partners != UNPLACED
    passed = np.maximum.accumulate(partners) + 1
    of_upper = np.arange(shape[0]) + passed - np.cumsum(is_matched)
    is_lower = np.ones(shape[0] + shape[1] - np.count_nonzero(is_matched), bool)
    is_lower[of_upper[~is_matched]] = False
    _renumber(library.starts, upper, of_upper.astype(np.int32), columns)
    _renumber(library.starts, lower, np.flatnonzero(is_lower).astype(np.int32), columns)
    return len(is_lower)


def _library(sequences: Subjects, device: Device) -> tuple[Library, NDArray]:
    """With the expected share of each pair's residues that are surely aligned."""
    count, pairer = len(sequences.lengths), Pairer(sequences)
    bounds, likeness, parts, used = np.zeros((count, count, 2), np.int64), np.zeros((count, count)), [], 0

    def compute(first: int) -> tuple[NDArray, NDArray]:
        pairings, own = pairer.pair(first, np.arange(first + 1, count))
        return pairings.view(np.int64).copy().view(pairings.dtype), own  # far quicker than field by field

    for first, (pairings, own) in enumerate(
        map_batches(compute, range(count), device, label="Pairing residues")
    ):
        bounds[first, first + 1 :] = used + np.stack([own[:-1], own[1:]], axis=1)
        sums = np.cumulative_sum(np.square(pairings["probability"], dtype=float), include_initial=True)
        likeness[first, first + 1 :] = np.diff(sums[own]) / np.sqrt(
            sequences.lengths[first] * sequences.lengths[first + 1 :]
        )
        parts.append(pairings.view(np.int64))
        used += len(pairings)
    likeness += likeness.T + np.eye(count)
    weights = 1 / (likeness**_WEIGHT_POWER).sum(axis=1)
    return Library(
        np.concatenate(parts).view(PAIRING), bounds, sequences.starts, weights.astype(np.float32)
    ), likeness


def _guide_tree(likeness: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """The groups to join, the most alike first (UPGMA)."""
    groups, likeness = {n: np.array([n]) for n in range(len(likeness))}, likeness.copy()
    np.fill_diagonal(likeness, -np.inf)
    while len(groups) > 1:
        one, other = divmod(int(likeness.argmax()), len(likeness))
        upper, lower = groups[one], groups.pop(other)
        yield upper, lower
        groups[one] = np.concatenate([upper, lower])
        likeness[one] = likeness[:, one] = (len(upper) * likeness[one] + len(lower) * likeness[other]) / len(
            groups[one]
        )
        likeness[other] = likeness[:, other] = -np.inf


def align_all(sequences: Subjects, device: Device) -> NDArray[np.int32]:
    """Each residue's column. `sequences` are in order of length."""
    library, likeness = _library(sequences, device)
    columns = (np.arange(sequences.starts[-1]) - np.repeat(sequences.starts[:-1], sequences.lengths)).astype(
        np.int32
    )
    width, clades, everyone = int(sequences.lengths.max()), [], np.arange(len(likeness))
    for upper, lower in _guide_tree(likeness):
        width = max(width, _join(library, columns, upper, lower, width))
        clades += [upper, lower]
    # Each clade near the root is aligned again to all the rest.
    for clade in clades[-_REFINED_SPLITS:]:
        width = _join(library, columns, clade, np.setdiff1d(everyone, clade), width)
    return columns
