"""Aligning two groups of sequences so that the sum of their residues' pairing probabilities is largest.

Consistency adds the probabilities by way of a third sequence, a witness. Summed over two groups, that is the
product of each group's sum against the witness, which costs far less than a product for each pair.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import UNPLACED, gain_cell, trace_back
from warploci.device.jit import kernel, subroutine
from warploci.device.shuffles import running_max
from warploci.device.simd import lanes_of
from warploci.device.vectors import load, reinterpret, splat, store

_LANES = lanes_of(np.float32)
_MOST_WITNESSED = 32
_LEAST_SHARE = 0.03  # of a group's weight, for a column to be followed through a witness's residue


class Library(NamedTuple):
    """The pairings of the sequences a < b are pairings[bounds[a, b, 0]:bounds[a, b, 1]]; a is the profile."""

    pairings: NDArray[np.void]
    bounds: NDArray[np.int64]
    starts: NDArray[np.int64]  # of each sequence's residues
    weights: NDArray[np.float32]
    witnesses: NDArray[np.int64]
    direct_weight: np.float32  # of a pair's own probabilities, where those by way of one witness have 1


@kernel(_nrt=False)
def sum_squares(pairings: Any, bounds: Any, sums: Any) -> None:
    for number in range(len(sums)):
        total = 0.0
        for pairing in pairings[bounds[number] : bounds[number + 1]]:
            total += pairing.probability * pairing.probability
        sums[number] = total


@subroutine
def _between(library: Any, one: int, other: int) -> slice:
    bounds = library.bounds[min(one, other), max(one, other)]
    return slice(bounds[0], bounds[1])


@kernel(_nrt=False)
def _add_direct(library: Any, columns: Any, upper: Any, lower: Any, factor: float, gains: Any) -> None:
    for one in upper:
        for other in lower:
            rows, across = columns[library.starts[one] :], columns[library.starts[other] :]
            weight = factor * library.weights[one] * library.weights[other]
            for each in library.pairings[_between(library, one, other)]:
                i, j = (each.position, each.residue) if one < other else (each.residue, each.position)
                gains[np.uint32(rows[i]), np.uint32(across[j])] += weight * each.probability


@subroutine
def _sum_against(library: Any, columns: Any, group: Any, witness: int, sums: Any, spans: Any) -> float:
    """Add to sums[the witness's residue, column], within `spans` of columns. Returns the group's weight."""
    length, total = library.starts[witness + 1] - library.starts[witness], 0.0
    for residue in range(length):
        spans[residue, 0], spans[residue, 1] = sums.shape[1], 0
    for member in group:
        own, weight, total = (
            columns[library.starts[member] :],
            library.weights[member],
            total + library.weights[member],
        )
        for residue in range(length if member == witness else 0):
            _add(sums, spans, residue, own[residue], weight)
        for each in library.pairings[_between(library, witness, member)]:
            i, j = (each.position, each.residue) if witness < member else (each.residue, each.position)
            _add(sums, spans, i, own[j], weight * each.probability)
    return total


@subroutine
def _add(sums: Any, spans: Any, residue: int, column: int, amount: float) -> None:
    sums[np.uint32(residue), np.uint32(column)] += amount
    span = spans[np.uint32(residue)]
    span[0], span[1] = min(span[0], column), max(span[1], column + 1)


@kernel(_nrt=False)
def _add_witnessed(
    library: Any, columns: Any, upper: Any, lower: Any, sums: Any, spans: Any, gains: Any
) -> None:
    """`sums` are left as zeros."""
    for witness in library.witnesses:
        least = _LEAST_SHARE * _sum_against(library, columns, upper, witness, sums[0], spans[0])
        _sum_against(library, columns, lower, witness, sums[1], spans[1])
        for residue in range(library.starts[witness + 1] - library.starts[witness]):
            down, across = sums[0][residue], sums[1][residue]
            first, stop = spans[1, residue, 0], spans[1, residue, 1]
            for row in range(spans[0, residue, 0], spans[0, residue, 1]):
                amount, down[np.uint32(row)] = down[np.uint32(row)], 0
                if amount > least:
                    for at in range(first, stop, _LANES):
                        store(gains[row], at, load(gains[row], at) + load(across, at) * amount)
            for at in range(first, stop, _LANES):
                store(across, at, splat(np.float32(0)))


@kernel(_nrt=False)
def _match(gains: Any, names: Any, partners: Any) -> None:
    zero = splat(np.float32(0))
    for row in range(1, len(gains)):
        best = reinterpret(zero, np.int32)  # floats that are not negative are in the order of their bits
        for at in range(1, len(partners) + 1, _LANES):
            own = gain_cell(
                load(gains[row], at), load(gains[row - 1], at - 1), load(gains[row - 1], at), zero
            )
            best = running_max(reinterpret(own, np.int32), best)
            store(gains[row], at, reinterpret(best, np.float32))
    trace_back(gains[1:, 1 : len(partners) + 1], names, partners)


def empty_gains(rows: int, columns: int) -> NDArray[np.float32]:
    """Zeros with a border. Row and column 0 are at [1, 1]."""
    return np.zeros((rows + 1, columns + 1 + _LANES), np.float32)


def match_columns(gains: NDArray[np.float32]) -> NDArray[np.int32]:
    """For each column its row, or UNPLACED, in the order that gains most. `gains` is used up."""
    partners = np.empty(gains.shape[1] - 1 - _LANES, np.int32)
    _match(gains, np.arange(len(gains), dtype=np.int32), partners)
    return partners


@kernel(_nrt=False)
def _renumber(starts: Any, members: Any, numbers: Any, columns: Any) -> None:
    for member in members:
        for residue in range(starts[member], starts[member + 1]):
            columns[residue] = numbers[columns[residue]]


@kernel(_nrt=False)
def _close_up(starts: Any, members: Any, numbers: Any, columns: Any) -> int:
    """Number from 1 the columns that these sequences fill, and return how many there are."""
    for member in members:
        for residue in range(starts[member], starts[member + 1]):
            numbers[columns[residue]] = 1
    for column in range(1, len(numbers)):
        numbers[column] += numbers[column - 1]
    _renumber(starts, members, numbers, columns)
    return numbers[-1]


@kernel(_nrt=False)
def _merge(partners: Any, of_upper: Any, of_lower: Any) -> int:
    """The new number of each group's columns. Between two matches, the upper group's come first."""
    width, row, column = 0, 1, 1
    for stop in range(1, len(partners) + 2):
        partner = partners[stop - 1] + 1 if stop <= len(partners) else len(of_upper)
        if partner != UNPLACED + 1:
            while row < partner:
                of_upper[row], row, width = width, row + 1, width + 1
            while column < stop:
                of_lower[column], column, width = width, column + 1, width + 1
            if stop <= len(partners):
                of_upper[row] = of_lower[column] = width
                row, column, width = row + 1, column + 1, width + 1
    return width


class Joiner:
    """Holds each residue's column within its sequence's group."""

    def __init__(self, library: Library, columns: NDArray[np.int32]) -> None:
        self._library, self.columns, self._width = library, columns, int(columns.max()) + 1
        self._spans = np.empty((2, np.diff(library.starts)[library.witnesses].max(initial=0), 2), np.int32)
        self._zeros = np.zeros(0, np.float32)

    def _sums(self, *widths: int) -> tuple[NDArray, ...]:
        rows, upper, lower = self._spans.shape[1], *(width + 1 + _LANES for width in widths)
        if len(self._zeros) < rows * (upper + lower):
            self._zeros = np.zeros(rows * (upper + lower) * 3 // 2, np.float32)
        flat = self._zeros[: rows * (upper + lower)]
        return flat[: rows * upper].reshape(rows, upper), flat[rows * upper :].reshape(rows, lower)

    def join(self, upper: NDArray, lower: NDArray) -> None:
        library, columns = self._library, self.columns
        shape = [
            _close_up(library.starts, group, np.zeros(self._width, np.int32), columns)
            for group in (upper, lower)
        ]
        gains = empty_gains(*shape)
        # A group is in the order of the guide tree, so every few of a large one stand for it.
        samples = [group[:: -(-len(group) // _MOST_WITNESSED)].copy() for group in (upper, lower)]
        shares = [
            library.weights[some].sum() / library.weights[group].sum()
            for some, group in zip(samples, (upper, lower), strict=True)
        ]
        _add_direct(library, columns, upper, lower, library.direct_weight * shares[0] * shares[1], gains)
        _add_witnessed(library, columns, *samples, self._sums(*shape), self._spans, gains)
        of_upper, of_lower = (np.empty(width + 1, np.int32) for width in shape)
        self._width = max(self._width, _merge(match_columns(gains), of_upper, of_lower))
        _renumber(library.starts, upper, of_upper, columns)
        _renumber(library.starts, lower, of_lower, columns)
