"""Local assembly wherever reads break off or have gaps, in a de Bruijn graph pooled over the cohort.

Each k-mer that is not in the reference, and is seen too often for an error, is extended both ways along the
best supported path until that joins the reference or ends. Longer k-mers are tried while repeats remain.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.candidates import ASSEMBLED, LEAST_READS, LEAST_SHARE_OF_A_COPY, POOLED_ERROR_SHARE
from warploci.calling.contig_alignment import align_contig
from warploci.calling.events import BREAK_BIN, LONGEST_INDEL, Observed
from warploci.calling.regions import find_members, sample_stop
from warploci.device.jit import kernel, subroutine
from warploci.formats.aligned_reads import (
    UNALIGNED,
    AlignedReads,
    ReadBuffer,
    base_at,
    copy_items,
    set_alignment,
)
from warploci.formats.genome import N, Spans

_SIZES = (19, 31, 47, 63, 79)
_LEAST_QUALITY = 10
_GRID = 128  # the breaks within one such stretch are assembled together
_REACH = LONGEST_INDEL + _SIZES[-1] + 10  # of a walk, and of the reference around a spot
_LONGEST_CONTIG, _LONGEST_REFERENCE = 5 * _REACH + 2 * _GRID, 2 * _REACH + 2 * _GRID
_MOST_WALKS = 24
_FLANK = 4
_SURE_END = 12  # matching bases, for a contig's loose end to count as placed
_BASES = np.frombuffer(b"ACGT", np.uint8)
# A k-mer's hash is a polynomial in this, which is odd and so can be divided out again.
_RADIX, _INVERSE = np.uint64(0x9E3779B97F4A7C15), np.uint64(pow(0x9E3779B97F4A7C15, -1, 1 << 64))

# `place` is where the k-mer lies on the reference. `source` is where a read has it.
_NODE = np.dtype(
    [
        ("hash", "u8"),
        ("source", "i8"),
        *((name, "i4") for name in ("slot", "place", "count", "fragment", "sample", "in_sample", "walk")),
        *((name, "?") for name in ("is_near", "is_credible")),
    ],
    align=True,
)
_NOVEL, _REPEATED = -1, -2
_LOOSE, _TANGLED = -1, -2  # how a walk may end, beside a place
_NODES, _SHIFT, _SIZE = range(3)


class _Graph(NamedTuple):
    """`slots` is a hash table of node numbers, in which 0 is empty. `power` is _RADIX^(size - 1)."""

    nodes: NDArray[np.void]
    slots: NDArray[np.int32]
    state: NDArray[np.int64]
    power: NDArray[np.uint64]


class _Scratch(NamedTuple):
    letters: NDArray[np.uint8]
    places: NDArray[np.int64]
    rows: NDArray[np.int32]
    trace: NDArray[np.uint8]


@subroutine
def _slot_of(graph: Any, value: int) -> int:
    slot = np.int64((value * _RADIX) >> np.uint64(graph.state[_SHIFT]))
    while graph.slots[slot] and graph.nodes[graph.slots[slot]].hash != value:
        slot += 1
    return slot  # type: ignore[return-value]


@subroutine
def _node_of(graph: Any, value: int) -> Any:
    slot = _slot_of(graph, value)
    if not graph.slots[slot]:
        graph.state[_NODES] += 1
        graph.slots[slot] = graph.state[_NODES]
        node = graph.nodes[graph.slots[slot]]
        node.hash, node.slot, node.place, node.fragment, node.sample = value, slot, _NOVEL, -1, -1
        node.count, node.walk, node.is_near, node.is_credible = 0, 0, False, False
    return graph.nodes[graph.slots[slot]]


@subroutine
def _rolled(graph: Any, value: int, letters: Any, last: int, run: int) -> Any:
    """The hash of the k-mer that ends at `last`, from the one before. `run` letters have come in so far."""
    size = graph.state[_SIZE]
    if run > size:
        value -= np.uint64(letters[last - size]) * graph.power[0]
    return (value if run > 1 else np.uint64(0)) * _RADIX + np.uint64(letters[last])


@subroutine
def _begin_graph(graph: Any, size: int, reference: Any, first: int, stop: int) -> None:
    """Empty the graph, and enter the reference."""
    for number in range(1, graph.state[_NODES] + 1):
        graph.slots[graph.nodes[number].slot] = 0
    graph.state[_NODES], graph.state[_SIZE], graph.power[0] = 0, size, 1
    for _ in range(size - 1):
        graph.power[0] *= _RADIX
    value, run = np.uint64(0), 0
    for last in range(first, stop):
        run = 0 if reference[last] == N else run + 1
        value = _rolled(graph, value, reference, last, run)
        if run >= size:
            node = _node_of(graph, value)
            node.place = last - size + 1 if node.place == _NOVEL else _REPEATED


@subroutine
def _enter_read(graph: Any, reads: Any, number: int, spot: Any, least: float) -> None:
    read, size, value, run = reads.table[number], graph.state[_SIZE], np.uint64(0), 0
    first, stop = base_at(read, reads.gaps, spot[0]), base_at(read, reads.gaps, spot[1])
    for last in range(max(first - _REACH, read.first_base), min(stop + _REACH, read.stop_base)):
        run = 0 if reads.bases[last] == N or reads.qualities[last] < _LEAST_QUALITY else run + 1
        value = _rolled(graph, value, reads.bases, last, run)
        if run < size:
            continue
        node = _node_of(graph, value)
        if node.fragment != number - read.follows_mate:
            node.in_sample = node.in_sample + 1 if node.sample == read.sample else 1
            node.count, node.sample, node.fragment = node.count + 1, read.sample, number - read.follows_mate
            node.source = last - size + 1
            node.is_credible |= node.in_sample >= least
        node.is_near |= first <= last < stop + size


@subroutine
def _enter_reads(graph: Any, reads: Any, differs: Any, members: Any, spot: Any, ploidies: Any) -> None:
    """The reference stands in for the reads that agree with it."""
    first = 0
    while first < len(members):
        sample, stop = reads.table[members[first]].sample, sample_stop(reads.table, members, first)
        # Half of what other candidates need, as a read must hold a whole k-mer.
        least = max(LEAST_READS, (stop - first) * LEAST_SHARE_OF_A_COPY / 2 / max(ploidies[sample], 2))
        for number in members[first:stop]:
            if differs[number]:
                _enter_read(graph, reads, number, spot, least)
        first = stop


@subroutine
def _best_seed(graph: Any, least_pooled: float) -> int:
    best = 0
    for number in range(1, graph.state[_NODES] + 1):
        node, other = graph.nodes[number], graph.nodes[best]
        is_seed = node.place == _NOVEL and node.is_near and (node.is_credible or node.count >= least_pooled)
        if is_seed and not node.walk and (not best or (node.count, node.hash) > (other.count, other.hash)):
            best = number
    return best


@subroutine
def _extend(graph: Any, value: int, walk: int, letters: Any, end: int, step: int) -> tuple[int, int]:
    """Go on from the k-mer whose outermost letter is at `end`. Returns the new end, and why it ends."""
    size, power = graph.state[_SIZE], graph.power[0]
    for _ in range(_REACH):
        lost, best, letter = np.uint64(letters[end - step * (size - 1)]), 0, 0
        for base in _BASES:
            if step > 0:
                after = (value - lost * power) * _RADIX + np.uint64(base)
            else:
                after = (value - lost) * _INVERSE + np.uint64(base) * power
            number = graph.slots[_slot_of(graph, after)]
            if number and (not best or graph.nodes[number].count > graph.nodes[best].count):
                best, letter = number, base
        if not best:
            break
        node, end = graph.nodes[best], end + step
        if node.place == _REPEATED or node.walk == walk:
            return end, _TANGLED
        letters[end], value, node.walk = letter, node.hash, walk
        if node.place != _NOVEL:
            return end, node.place
    return end, _LOOSE


@subroutine
def _sure_end(contig: Any, reference: Any, places: Any, end: int, step: int) -> int:
    """The outermost base, going in from `end`, from which the contig matches for a while."""
    run = 0
    while 0 <= end < len(contig) and run < _SURE_END:
        matches = places[end] != UNALIGNED and contig[end] == reference[places[end]]
        run = 0 if not matches else run + 1 if run and places[end] == places[end - step] + step else 1
        end += step
    return end - step * run


@subroutine
def _place_contig(
    path: tuple[int, int],
    ends: tuple[int, int],
    size: int,
    reference: Any,
    bounds: tuple[int, int],
    scratch: Any,
    contigs: Any,
    used: Any,
) -> None:
    """Align the path's letters between the places where it joins the reference, and append it."""
    letters, places, (first, stop), (left, right), (low, high) = (
        scratch.letters,
        scratch.places,
        path,
        ends,
        bounds,
    )
    # A tandem duplication joins the reference before it leaves it, so the reference fills in both sides.
    if left != _LOOSE:
        low = max((left if right == _LOOSE else min(left, right)) - _FLANK, 0)
        first -= left - low
        copy_items(reference[low:left], letters[first:])
    if right != _LOOSE:
        high = min(max(left, right) + size + _FLANK, len(reference))
        copy_items(reference[right + size : high], letters[stop:])
        stop += high - right - size
    contig, stretch, length = letters[first:stop], reference[low:high], stop - first
    align_contig(contig, stretch, left == _LOOSE, right == _LOOSE, scratch.rows, scratch.trace, places)
    first = _sure_end(contig, stretch, places, 0, 1) if left == _LOOSE else 0
    stop = _sure_end(contig, stretch, places, length - 1, -1) + 1 if right == _LOOSE else length
    read = contigs.table[used[0]]
    read.first_base, read.stop_base, read.sample = used[1], used[1] + stop - first, ASSEMBLED
    set_alignment(read, contigs.gaps, used[2], places[first:], 0, stop - first)
    if read.stop_gap > read.first_gap:  # the mapper shows substitutions well enough
        copy_items(contig[first:stop], contigs.bases[used[1] :])
        read.start, read.end = read.start + low, read.end + low
        used[0], used[1], used[2] = used[0] + 1, read.stop_base, read.stop_gap


@subroutine
def _has_repeat(graph: Any, reference: Any, first: int, stop: int) -> bool:
    value = np.uint64(0)
    for last in range(first, stop):
        run = last - first + 1
        value = _rolled(graph, value, reference, last, run)
        number = graph.slots[_slot_of(graph, value)] if run >= graph.state[_SIZE] else 0
        if number and graph.nodes[number].place == _REPEATED:
            return True
    return False


@kernel(_nrt=False)
def _assemble(
    reads: Any,
    differs: Any,
    reference: Any,
    spots: Any,
    members: Any,
    ploidies: Any,
    graph: Any,
    scratch: Any,
    contigs: Any,
    used: Any,
) -> bool:
    """False if the contigs need more room."""
    for number in range(len(spots)):
        spot, present = spots[number], members.reads[members.starts[number] : members.starts[number + 1]]
        bounds = max(spot[0] - _REACH, 0), min(spot[1] + _REACH, len(reference))
        for size in _SIZES:
            _begin_graph(graph, size, reference, bounds[0], bounds[1])
            is_tangled = _has_repeat(graph, reference, max(spot[0] - size, 0), min(spot[1] + size, bounds[1]))
            _enter_reads(graph, reads, differs, present, spot, ploidies)
            for walk in range(1, _MOST_WALKS + 1):
                seed = _best_seed(graph, LEAST_READS + 1 + 2 * POOLED_ERROR_SHARE * len(present))
                if not seed:
                    break
                if min(len(contigs.bases) - used[1], len(contigs.gaps) - used[2]) < 2 * _LONGEST_CONTIG:
                    return False
                node, middle = graph.nodes[seed], _LONGEST_CONTIG
                node.walk = walk
                copy_items(reads.bases[node.source : node.source + size], scratch.letters[middle:])
                first, left = _extend(graph, node.hash, walk, scratch.letters, middle, -1)
                last, right = _extend(graph, node.hash, walk, scratch.letters, middle + size - 1, 1)
                if left == _TANGLED or right == _TANGLED:
                    is_tangled = True
                else:
                    _place_contig(
                        (first, last + 1), (left, right), size, reference, bounds, scratch, contigs, used
                    )
            if not is_tangled:
                break
    return True


def _spots(breaks: NDArray[np.int64]) -> Spans:
    firsts = np.flatnonzero(np.diff(breaks // _GRID, prepend=-1))
    return np.stack([breaks[firsts], np.maximum.reduceat(breaks, firsts) + BREAK_BIN], axis=1)


def assemble(
    reads: AlignedReads,
    observed: Observed,
    reference: NDArray[np.uint8],
    breaks: NDArray[np.int64],
    ploidies: NDArray[np.int64],
) -> AlignedReads:
    """Contigs with gaps, as reads of the sample ASSEMBLED. `breaks` are those events' sorted starts."""
    spots, differs = _spots(breaks), np.diff(observed.starts) > 0
    members = find_members(reads.unclipped(), spots)
    lengths = (reads.table["stop_base"] - reads.table["first_base"]) * differs
    most = _LONGEST_REFERENCE + int(np.bincount(members.regions(), lengths[members.reads]).max(initial=0))
    bits = most.bit_length() + 1
    # A search may run on past the last slot that a hash can name.
    slots, state = np.zeros((1 << bits) + most, np.int32), np.array([0, 64 - bits, 0])
    graph = _Graph(np.empty(most + 1, _NODE), slots, state, np.ones(1, np.uint64))
    scratch = _Scratch(
        np.empty(2 * _LONGEST_CONTIG, np.uint8),
        np.empty(2 * _LONGEST_CONTIG, np.int64),
        np.empty((3, _LONGEST_REFERENCE + 1), np.int32),
        np.empty(2 * _LONGEST_CONTIG * (_LONGEST_REFERENCE + 1), np.uint8),
    )
    room = 4 * _LONGEST_CONTIG + 500 * len(spots)
    while True:
        contigs = ReadBuffer(room // _SURE_END, room, room)
        if _assemble(
            reads, differs, reference, spots, members, ploidies, graph, scratch, contigs.room, contigs.used
        ):
            contigs.reads.qualities[:] = 60
            return contigs.reads
        room *= 4
