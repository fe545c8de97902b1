"""Passes over a pedigree, in which each animal's value is `shares` of its `parents`' plus a Mendelian part.

An animal stands in for its unknown parent, with a share of zero. `order` puts parents before their offspring.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.masks import lowest_bit

SIRES_AT_ONCE = 2


@kernel(_nrt=False)
def find_heights(parents: NDArray, offspring: NDArray, heights: NDArray, queue: NDArray) -> None:
    """The generations below each animal. Those in or above a loop are left with some `offspring`."""
    end = 0
    for animal in range(len(parents)):
        if not offspring[animal]:
            queue[end], end = animal, end + 1
    at = 0
    while at < end:
        animal, at = queue[at], at + 1
        for parent in parents[animal]:
            if parent >= 0:
                heights[parent] = max(heights[parent], heights[animal] + 1)
                offspring[parent] -= 1
                if not offspring[parent]:
                    queue[end], end = parent, end + 1


@subroutine
def _sweep(
    order: NDArray, parents: NDArray, shares: NDArray, mendelian: NDArray, values: NDArray, width: int
) -> None:
    for animal in order[::-1]:
        sire, dam, own = values[parents[animal, 0]], values[parents[animal, 1]], values[animal]
        for n in range(width):
            sire[n] += shares[animal, 0] * own[n]
        for n in range(width):
            dam[n] += shares[animal, 1] * own[n]
    for animal in order:
        sire, dam, own = values[parents[animal, 0]], values[parents[animal, 1]], values[animal]
        for n in range(width):
            own[n] = mendelian[animal] * own[n] + shares[animal, 0] * sire[n] + shares[animal, 1] * dam[n]


@kernel(_nrt=False)
def multiply(order: NDArray, parents: NDArray, shares: NDArray, mendelian: NDArray, values: NDArray) -> None:
    """By the relationship matrix, in place: Colleau (2002), Genet Sel Evol 34:409."""
    _sweep(order, parents, shares, mendelian, values, values.shape[1])


@cell
def _mark(bits: NDArray, animal: int) -> None:
    bits[np.uint64(animal) >> np.uint64(6)] |= np.uint64(1) << (np.uint64(animal) & np.uint64(63))


@subroutine
def _list_ancestors(bits: NDArray, parents: NDArray, listed: NDArray) -> int:
    """List the marked animals and their ancestors in order, and clear the marks. Returns their number."""
    count = 0
    for word in range(len(bits)):
        while bits[word]:
            listed[count] = animal = np.uint64(64 * word) + lowest_bit(bits[word])
            _mark(bits, parents[animal, 0])
            _mark(bits, parents[animal, 1])
            bits[word] &= bits[word] - np.uint64(1)
            count += 1
    return count


@kernel(_nrt=False)
def relate_mates(
    mates: NDArray, parents: NDArray, shares: NDArray, mendelian: NDArray, room: tuple, found: NDArray
) -> None:
    """The relationship of each pair of `mates`, which are sorted by sire. Animals come before their parents.

    Those of a sire take one pass over the ancestors of it and its mates (Sargolzaei, Iwaisaki and Colleau
    2005, J Anim Breed Genet 122:325). `room` is zero before and after.
    """
    (values, bits, listed), first = room, 0
    while first < len(mates):
        last, lane = first, -1
        while last < len(mates):
            if last == first or mates[last, 0] != mates[last - 1, 0]:
                if (lane := lane + 1) == SIRES_AT_ONCE:
                    break
                values[mates[last, 0], lane] = 1
                _mark(bits, mates[last, 0])
            _mark(bits, mates[last, 1])
            found[last], last = lane, last + 1
        ancestors = listed[: _list_ancestors(bits, parents, listed)]
        _sweep(ancestors[::-1], parents, shares, mendelian, values, SIRES_AT_ONCE)
        for pair in range(first, last):
            found[pair] = values[mates[pair, 1], int(found[pair])]
        for animal in ancestors:
            for lane in range(SIRES_AT_ONCE):
                values[animal, lane] = 0
        first = last
