"""Realigning reads to candidate indels.

Near a read's end a mapper clips or mismatches rather than open a gap,
and it may spell one haplotype in several ways.

A read keeps its alignment on one side of a candidate. If the indel and a straight run to the read's end fit
better than what the mapper had there, they take its place.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.candidates import Candidates
from warploci.calling.events import DELETES, INSERTS, LONGEST_INDEL, SOURCE, START, Observed
from warploci.calling.fragments import scratch_places
from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import GAP, UNALIGNED, AlignedReads, find_places, set_alignment
from warploci.formats.genome import overlaps
from warploci.formats.read_stream import LONGEST_CLIP

# Costs in Phred. A mismatch costs its base's quality. An assembled indel wins a tie.
_MOST_MISMATCH, _GAP = 30, 45
_ALLOWED, _ALLOWED_A_BASE = 35, 2  # for the mismatches of a new tail: errors and substitutions, not junk
_ROUNDS = 2


@subroutine
def _sum_costs(bases: Any, qualities: Any, places: Any, reference: Any, costs: Any) -> None:
    """costs[2n] is that of the alignment before base n, and costs[2n + 1] includes the base."""
    total = 0
    for n in range(len(bases)):
        if n and places[n - 1] != UNALIGNED and places[n] != places[n - 1] + 1:
            total += _GAP
        costs[2 * n] = total
        if places[n] != UNALIGNED and bases[n] != reference[places[n]]:
            total += min(qualities[n], _MOST_MISMATCH)
        costs[2 * n + 1] = total


@subroutine
def _place_beyond(indel: Any, step: int, distance: int) -> int:
    """Where a base lies that comes so many after the indel's flank, going right (1) or left (-1)."""
    other_flank = indel[START] + indel[DELETES] if step > 0 else indel[START] - 1
    return UNALIGNED if distance < indel[INSERTS] else other_flank + step * (distance - indel[INSERTS])


@subroutine
def _tail_cost(reads: Any, read: Any, flank: int, step: int, indel: Any, reference: Any, most: int) -> int:
    """The mismatches of the read beyond the base `flank` if it has the indel there, or more than `most`."""
    first = read.first_base + flank + step
    length = read.stop_base - first if step > 0 else flank
    cost, allowed = 0, min(most, _ALLOWED + _ALLOWED_A_BASE * length)
    if not 0 < length <= LONGEST_CLIP:
        return most + 1
    for distance in range(length):
        place = _place_beyond(indel, step, distance)
        if distance < indel[INSERTS]:
            letter = reads.bases[indel[SOURCE] + (distance if step > 0 else indel[INSERTS] - 1 - distance)]
        elif 0 <= place < len(reference):
            letter = reference[place]
        else:
            return most + 1
        if reads.bases[first + step * distance] != letter:
            cost += min(reads.qualities[first + step * distance], _MOST_MISMATCH)
            if cost > allowed:
                return most + 1
    return cost


@subroutine
def _improve(
    reads: Any, read: Any, indels: Any, near: Any, reference: Any, places: Any, costs: Any, free: int
) -> bool:
    """Give the read the best of the indels `near` it, if one is better, with its gaps from `free` on."""
    first, stop, length = read.first_base, read.stop_base, read.stop_base - read.first_base
    find_places(read, reads.gaps, places)
    _sum_costs(reads.bases[first:stop], reads.qualities[first:stop], places, reference, costs)
    best, best_flank, best_step, gain = 0, 0, 0, 0
    for number in near:
        indel, price = indels.events[number], _GAP - indels.is_assembled[number]
        for flank in range(length):
            is_left, is_right = (
                places[flank] == indel[START] - 1,
                places[flank] == indel[START] + indel[DELETES],
            )
            if is_left or is_right:
                step = 1 if is_left else -1
                saved = (
                    costs[2 * length - 1] - costs[2 * flank + 1] if is_left else costs[2 * flank]
                ) - price
                saved -= _tail_cost(reads, read, flank, step, indel, reference, saved)
                if saved > gain:
                    best, best_flank, best_step, gain = number, flank, step, saved
    if gain:
        for distance in range(length - 1 - best_flank if best_step > 0 else best_flank):
            places[best_flank + best_step * (distance + 1)] = _place_beyond(
                indels.events[best], best_step, distance
            )
        if best_step > 0:
            aligned = min(read.first_aligned - first, best_flank), length
        else:
            aligned = 0, max(read.stop_aligned - first, best_flank + 1)
        set_alignment(read, reads.gaps, free, places, aligned[0], aligned[1])
    return gain > 0


@kernel(_nrt=False)
def _realign(
    reads: Any,
    chosen: Any,
    starts: Any,
    near: Any,
    indels: Any,
    reference: Any,
    places: Any,
    costs: Any,
    free: int,
) -> None:
    for n in range(len(chosen)):
        read = reads.table[chosen[n]]
        for _ in range(_ROUNDS):
            if not _improve(
                reads, read, indels, near[starts[n] : starts[n + 1]], reference, places, costs, free
            ):
                break
            free = read.stop_gap


def realign(
    reads: AlignedReads, observed: Observed, indels: Candidates, reference: NDArray[np.uint8]
) -> AlignedReads:
    """Change the table in place. `observed` is that of its first reads, which are the ones to realign."""
    suspects, starts = np.flatnonzero(np.diff(observed.starts)), indels.events[:, START]
    spans = reads.chosen(suspects).unclipped()
    numbers, near = overlaps(spans - np.array([LONGEST_INDEL, 0]), np.stack([starts, starts + 1], axis=1))
    is_near = starts[near] + indels.events[near, DELETES] > spans[numbers, 0]
    numbers, firsts = np.unique(numbers[is_near], return_index=True)
    chosen, near, free, places = suspects[numbers], near[is_near], len(reads.gaps), scratch_places(reads)
    own_gaps = reads.table["stop_gap"][chosen] - reads.table["first_gap"][chosen]
    reads = reads._replace(
        gaps=np.concatenate([reads.gaps, np.empty(_ROUNDS * (own_gaps + _ROUNDS).sum(), GAP)])
    )
    costs = np.empty(2 * len(places), np.int64)
    _realign(reads, chosen, np.append(firsts, len(near)), near, indels, reference, places, costs, free)
    return reads
