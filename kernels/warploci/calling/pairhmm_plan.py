"""Dealing reads and haplotypes to the warps of pairhmm.cu.

A plan is one array of 32-bit words. After the reads' bytes, it holds the haplotypes' codes and the kernel's
`Task`, `Segment` and `Warp` records, which refer to one another by their places in it.

Haplotypes are swept in sorted order, a segment at a time. A segment that ends where a later haplotype forks
off saves a checkpoint. One that ends a haplotype names the checkpoint that the next goes on from, or -1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from warploci.calling.pairhmm_model import ANY_BASE, BASE_CODES
from warploci.calling.pairhmm_sharing import HEADS, sort_haplotypes
from warploci.device.jit import kernel, subroutine

LANES = 32
BLANK = ANY_BASE + 1  # the code of a column outside the haplotype, which emits nothing
# Blank columns around each haplotype: enough for the lag of the last lane, and for rounding up to a stride.
_MARGIN = 48
WARP_WORDS, _TASK_WORDS, _SEGMENT_WORDS = 4, 3, 5
_STEPS = 1  # in a segment
_SET_UP_STEPS, _GRADES_AN_OCTAVE, _GRADES = 40, 8, 160


class Shape(NamedTuple):
    """How a variant of the kernel takes its work.

    Attributes
    ----------
    longest_read
        Longer reads are left out.
    rows, haplotypes, checkpoints
        The rows of a thread, and the most haplotypes and checkpoints of a warp.
    stride
        The columns in one turn of the kernel's loop.
    """

    longest_read: int
    rows: int
    haplotypes: int
    checkpoints: int
    stride: int


@subroutine
def _most_room(packed: Any, group_reads: Any, group_haplotypes: Any, shape: Any) -> tuple[int, int]:
    """The most warps and words that a plan can have."""
    letters = packed.haplotype_starts[group_haplotypes[-1]] - packed.haplotype_starts[group_haplotypes[0]]
    words, warps = letters // 4 + _TASK_WORDS * (group_reads[-1] - group_reads[0]), 0
    for group in range(len(group_reads) - 1):
        haplotypes = group_haplotypes[group + 1] - group_haplotypes[group]
        words += haplotypes * (_MARGIN // 2 + 1 + 2 * _SEGMENT_WORDS)
        warps += (group_reads[group + 1] - group_reads[group]) * (haplotypes // shape.haplotypes + 1)
    return warps, words + warps * WARP_WORDS


@subroutine
def _put(words: Any, at: int, record: Any) -> int:
    for n in range(len(record)):
        words[at + n] = record[n]
    return at + len(record)


@subroutine
def _all_finite(values: Any, first: int, count: int) -> bool:
    finite = True
    for n in range(np.uint64(first), np.uint64(first + count)):
        finite &= math.isfinite(values[n])
    return finite


@subroutine
def _put_codes(letters: Any, starts: Any, words: Any, at: int, origins: Any) -> int:
    """Write the haplotypes between blanks. `origins` gets the byte before each, where its sweep begins."""
    codes, place = words.view(np.uint8), 4 * at
    for haplotype in range(len(starts) - 1):
        codes[place : place + _MARGIN] = BLANK
        place += _MARGIN
        origins[haplotype] = place - 1
        for letter in range(np.uint64(starts[haplotype]), np.uint64(starts[haplotype + 1])):
            codes[np.uint64(place)] = BASE_CODES[letters[letter]]
            place += 1
    codes[place : place + _MARGIN] = BLANK
    return (place + _MARGIN + 3) // 4


@subroutine
def _next_fork(shared: Any, n: int, depth: int) -> int:
    """The least depth beyond this one at which a later haplotype leaves the n-th, or 0."""
    fork = 0
    for later in range(n + 1, len(shared)):
        if shared[later] <= depth:
            break
        fork = min(fork, shared[later]) if fork else shared[later]
    return fork


@subroutine
def _put_segments(
    starts: Any, skipped: int, origins: Any, order: Any, shared: Any, shape: Any, words: Any, at: int
) -> int:
    depths, held = np.zeros(shape.checkpoints + 1, np.int64), 0
    for n in range(len(shared)):
        shared[n] -= shared[n] % shape.stride
    for n in range(len(shared)):
        origin, columns = origins[order[n]], starts[order[n] + 1] - starts[order[n]]
        while held < shape.checkpoints:
            fork = _next_fork(shared, n, depths[held])
            if not fork:
                break
            at = _put(words, at, (origin + depths[held], fork - depths[held], held, -1, columns))
            held += 1
            depths[held] = fork
        depth = depths[held]
        while n + 1 < len(shared) and depths[held] > shared[n + 1]:
            held -= 1
        at = _put(words, at, (origin + depth, columns + 1 - depth, held - 1, skipped + order[n], columns))
    return at


@subroutine
def _fill_warp(waiting: Any, behind: Any, dealt: Any) -> tuple[int, int]:
    """Take the largest waiting reads that fit. Returns their number, and a bit for the first lane of each."""
    count, leaders, lane, size = 0, 0, 0, LANES
    while size:
        if waiting[size] < 0:
            size -= 1
            continue
        dealt[count], waiting[size] = waiting[size], behind[waiting[size]]
        count, leaders, lane = count + 1, leaders | 1 << lane, lane + size
        size = min(size, LANES - lane)
    return count, leaders


@subroutine
def _duration_grade(segments: Any) -> int:
    steps = _SET_UP_STEPS
    for at in range(_STEPS, len(segments), _SEGMENT_WORDS):
        steps += segments[at]
    return min(int(_GRADES_AN_OCTAVE * math.log2(steps)), _GRADES - 1)


@subroutine
def _put_longest_first(warps: Any, words: Any, at: int) -> int:
    """Sort by the grade that ends each row. Beside longer ones, short warps leave their places idle."""
    places = np.zeros(_GRADES, np.int64)
    for n in range(len(warps)):
        places[warps[n, WARP_WORDS]] += WARP_WORDS
    for grade in range(_GRADES - 1, -1, -1):
        places[grade], at = at, at + places[grade]
    for n in range(len(warps)):
        grade = warps[n, WARP_WORDS]
        places[grade] = _put(words, places[grade], warps[n, :WARP_WORDS])
    return at


@kernel
def plan_warps(
    packed: Any, first_read: int, read_stop: int, shape: Any, known: Any, words: Any, at: int
) -> tuple[int, int]:
    """Plan, from `words[at]` on, the reads that lack a finite likelihood in `known`, or all if it is empty.

    Returns the place of the first warp, and of the end. If the end is beyond `words`, nothing is written.
    """
    _, read_starts, letters, haplotype_starts, group_reads, group_haplotypes = packed
    first_group = np.searchsorted(group_reads, first_read, "right") - 1
    groups = slice(first_group, np.searchsorted(group_reads, read_stop - 1, "right") + 1)
    group_reads = np.minimum(np.maximum(group_reads[groups], first_read), read_stop) - first_read
    group_haplotypes, read_starts = group_haplotypes[groups], read_starts[first_read : read_stop + 1]
    most_warps, room = _most_room(packed, group_reads, group_haplotypes, shape)
    if at + room > len(words):
        return at, at + room

    waiting, behind = np.full(LANES + 1, -1), np.empty(len(read_starts), np.int32)
    dealt, origins = np.empty(LANES, np.int64), np.empty(shape.haplotypes, np.int64)
    order, shared = np.empty((1, shape.haplotypes), np.int64), np.empty((1, shape.haplotypes), np.int64)
    teams, warps = np.empty((len(read_starts), 2), np.int64), np.empty((most_warps, WARP_WORDS + 1), np.int32)
    all_warps = next_result = 0
    for group in range(len(group_reads) - 1):
        haplotypes, first_result = group_haplotypes[group + 1] - group_haplotypes[group], next_result
        for read in range(group_reads[group], group_reads[group + 1] if haplotypes else 0):
            length = read_starts[read + 1] - read_starts[read]
            is_known = len(known) > 0 and _all_finite(known, next_result, haplotypes)
            if length <= shape.longest_read and not is_known:
                size = np.uint32(length + shape.rows - 1) // np.uint32(shape.rows)
                behind[read], waiting[size] = waiting[size], read
            next_result += haplotypes
        warp_count = 0
        while True:
            count, leaders = _fill_warp(waiting, behind, dealt)
            if not count:
                break
            teams[warp_count, 0], teams[warp_count, 1] = at, leaders
            warp_count += 1
            for n in range(count):
                first, stop = read_starts[dealt[n]], read_starts[dealt[n] + 1]
                result = first_result + (dealt[n] - group_reads[group]) * haplotypes
                at = _put(words, at, (first - read_starts[0], stop - first, result))
        for skipped in range(0, haplotypes if warp_count else 0, shape.haplotypes):
            count = min(haplotypes - skipped, shape.haplotypes)
            starts = haplotype_starts[group_haplotypes[group] + skipped :][: count + 1]
            first_segment = _put_codes(letters, starts, words, at, origins)
            sort_haplotypes(letters, starts - 1, HEADS, order, shared)  # the letters have no spare one first
            at = _put_segments(
                starts, skipped, origins, order[HEADS], shared[HEADS, :count], shape, words, first_segment
            )
            segments = (at - first_segment) // _SEGMENT_WORDS
            grade = _duration_grade(words[first_segment:at])
            for n in range(warp_count):
                _put(warps[all_warps], 0, (teams[n, 0], teams[n, 1], first_segment, segments, grade))
                all_warps += 1
    return at, _put_longest_first(warps[:all_warps], words, at)


@kernel(_nrt=False)
def copy_results(results: Any, out: Any) -> bool:
    """Returns whether they are all finite."""
    for n in range(len(out)):
        out[n] = results[n]
    return _all_finite(out, 0, len(out))
