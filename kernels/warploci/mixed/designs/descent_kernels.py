"""Passes over a pedigree, in which each animal's value is `shares` of its `parents`' plus a Mendelian part.

An unknown parent has a share of zero. `order` puts parents before their offspring.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine

SIRES_AT_ONCE = 8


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
def _sweep(order: NDArray, parents: NDArray, shares: NDArray, mendelian: NDArray, values: NDArray) -> None:
    for animal in order[::-1]:
        for side in range(2):
            parent, share = parents[animal, side], shares[animal, side]
            for n in range(values.shape[1] if share else 0):
                values[parent, n] += share * values[animal, n]
    for animal in order:
        sire, dam, own = parents[animal, 0], parents[animal, 1], mendelian[animal]
        for n in range(values.shape[1]):
            inherited = shares[animal, 0] * values[sire, n] + shares[animal, 1] * values[dam, n]
            values[animal, n] = own * values[animal, n] + inherited


@kernel(_nrt=False)
def multiply(order: NDArray, parents: NDArray, shares: NDArray, mendelian: NDArray, values: NDArray) -> None:
    """By the relationship matrix, in place: Colleau (2002), Genet Sel Evol 34:409."""
    _sweep(order, parents, shares, mendelian, values)


@subroutine
def _list_ancestors(
    start: int, parents: NDArray, shares: NDArray, seen: NDArray, stack: NDArray, listed: NDArray, count: int
) -> int:
    """Append `start` and those of its ancestors that are not yet `seen`, parents first."""
    stack[0], depth = start, int(not seen[start])
    while depth:
        animal = stack[depth - 1]
        if shares[animal, 0] and not seen[parents[animal, 0]]:
            stack[depth], depth = parents[animal, 0], depth + 1
        elif shares[animal, 1] and not seen[parents[animal, 1]]:
            stack[depth], depth = parents[animal, 1], depth + 1
        else:
            seen[animal], listed[count] = True, animal
            count, depth = count + 1, depth - 1
    return count


@kernel
def add_inbreeding(
    offspring: NDArray, heights: NDArray, parents: NDArray, shares: NDArray, plain: NDArray, diagonal: NDArray
) -> None:
    """Add to the `diagonal` of `offspring`, which are sorted by sire, from the highest sire down.

    A sire's relationships with its mates take one pass over their ancestors (Sargolzaei, Iwaisaki and
    Colleau 2005, J Anim Breed Genet 122:325). Sires of one height do not descend from each other.
    """
    size = len(parents)
    values, mendelian, seen = np.zeros((size, SIRES_AT_ONCE)), np.empty(size), np.zeros(size, np.bool_)
    stack, listed, lanes = (
        np.empty(size, np.int32),
        np.empty(size, np.int32),
        np.empty(len(offspring), np.int8),
    )
    first = 0
    while first < len(offspring):
        last, lane, count, height = first, -1, 0, heights[parents[offspring[first], 0]]
        while last < len(offspring):
            sire, dam = parents[offspring[last], 0], parents[offspring[last], 1]
            if last == first or sire != parents[offspring[last - 1], 0]:
                if lane + 1 == SIRES_AT_ONCE or heights[sire] != height:
                    break
                lane += 1
                values[sire, lane] = 1
                count = _list_ancestors(sire, parents, shares, seen, stack, listed, count)
            count = _list_ancestors(dam, parents, shares, seen, stack, listed, count)
            lanes[last], last = lane, last + 1
        for animal in listed[:count]:
            mendelian[animal] = plain[animal] - shares[animal, 0] ** 2 * diagonal[parents[animal, 0]]
            mendelian[animal] -= shares[animal, 1] ** 2 * diagonal[parents[animal, 1]]
        _sweep(listed[:count], parents, shares, mendelian, values)
        for at in range(first, last):
            animal = offspring[at]
            diagonal[animal] += (
                2 * shares[animal, 0] * shares[animal, 1] * values[parents[animal, 1], lanes[at]]
            )
        for animal in listed[:count]:
            values[animal], seen[animal] = 0, False
        first = last
