"""Filling the matrices on the CPU, a row at a time with its cells in lanes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import vmin
from warploci.device.masks import lane_bits, lowest_bit
from warploci.device.simd import lanes_of
from warploci.device.vectors import load, splat, store
from warploci.rna.cells import (
    LOOP_STRIDE,
    NONE,
    SHORTEST_HAIRPIN,
    add_branch,
    is_candidate,
    pair_cell,
    row_start,
)
from warploci.rna.places import BASE, CLOSES, MARGIN, OPENS, ROOM, Coded, Model

_LANES = lanes_of(np.int32)
_RAMP = np.arange(_LANES, dtype=np.int32)
_KINDS = 3
# Each line goes by column. The first _KINDS * LOOP_STRIDE have the recent rows, in turn.
_HELIX, _OWN_BRANCH, _ONE, _SEVERAL, LINES = (_KINDS * LOOP_STRIDE + n for n in (0, 2, 3, 4, 5))


class _Sequence(NamedTuple):
    places: NDArray[np.int32]
    first: int
    length: int
    span: int


@subroutine
def _clear(line: Any, start: int, stop: int) -> None:
    for at in range(start, stop, _LANES):
        store(line, at, splat(np.int32(NONE)))


@subroutine
def _pairs(model: Any, sequence: Any, i: int, count: int, lines: Any, rows: Any, exterior: Any) -> None:
    places, at = sequence.places, sequence.first + i
    b, width = places[BASE], lines.shape[1]
    left = b[at - 1], b[at], b[at + 1], b[at + 2], b[at + 3], b[at + 4], b[at + 5], b[at + 6], b[at + 7]
    for entry in range(len(rows)):
        rows[entry] = (entry - entry % LOOP_STRIDE + (i + 1 + entry) % LOOP_STRIDE) * width
    for step in range(0, count, _LANES):
        j, column, distance = at + step, MARGIN + i + step, load(_RAMP, 0) + step
        right = load(b, j + 1), load(b, j), load(b, j - 1), load(b, j - 2), load(b, j - 3), load(b, j - 4)
        may_pair = (load(places[CLOSES], j) == places[OPENS, at]) & (distance < count)
        found = pair_cell(
            model.tables, model.sizes, lines, rows, column, left, right, distance, load(model.hairpins, step),
            load(places[ROOM], j), may_pair, model.allows_lonely, load(lines[_HELIX + 1 - i % 2], column - 1),
            load(lines[_SEVERAL], column - 1), min(step + _LANES, count) - 4 - SHORTEST_HAIRPIN,
        )  # fmt: skip
        for kind in range(_KINDS):
            store(lines[kind * LOOP_STRIDE + i % LOOP_STRIDE], column, found[kind])
        store(lines[_HELIX + i % 2], column, found[3])
        store(lines[_OWN_BRANCH], column, found[4])
        store(exterior, step + 1, found[5])


@subroutine
def _branches(sequence: Any, i: int, count: int, lines: Any, branches: Any) -> None:
    own, one, several = (
        lines[_OWN_BRANCH, MARGIN + i :],
        lines[_ONE, MARGIN + i :],
        lines[_SEVERAL, MARGIN + i :],
    )
    rooms, remaining = sequence.places[ROOM, sequence.first + i + 1 :], sequence.length - i
    for step in range(0, count, _LANES):
        lanes = lane_bits(is_candidate(load(own, step), vmin(load(one, step), load(several, step))))
        while lanes:
            k, lanes = step + np.intp(lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
            rest = row_start(remaining - k - 1, sequence.span) - k
            for at in range(k, count if is_candidate(own[k], min(one[k], several[k])) else k, _LANES):
                may_be_last = load(rooms, at) >= load(_RAMP, 0) + (at - k)
                found = add_branch(
                    load(one, at), load(several, at), splat(own[k]), load(branches, rest + at), may_be_last
                )
                store(one, at, found[0])
                store(several, at, found[1])
    start = row_start(remaining, sequence.span)
    branches[start] = NONE
    for step in range(0, count, _LANES):
        store(branches, start + 1 + step, vmin(load(one, step), load(several, step)))


@subroutine
def _fill(model: Any, sequence: Any, lines: Any, rows: Any, exterior: Any, branches: Any) -> None:
    _clear(lines, 0, lines.size)
    branches[0] = NONE
    for i in range(sequence.length - 1, -1, -1):
        count = min(sequence.length - i, sequence.span)
        _pairs(
            model, sequence, i, count, lines, rows, exterior[row_start(sequence.length - i, sequence.span) :]
        )
        if not sequence.places[ROOM, sequence.first + i + 1]:  # no loop may pass over i
            for line in range(LINES):
                if line >= _ONE or (line < _HELIX and line % LOOP_STRIDE != i % LOOP_STRIDE):
                    _clear(lines[line], MARGIN + i, MARGIN + i + count)
        _branches(sequence, i, count, lines, branches)


@kernel(_nrt=False)
def _fill_each(model: Any, coded: Any, room: Any, rows: Any, matrices: Any) -> None:
    for number, first in enumerate(coded.firsts):
        sequence, cell = (
            _Sequence(coded.places, first, coded.lengths[number], coded.spans[number]),
            coded.cells[number],
        )
        width = (sequence.length // MARGIN + 3) * MARGIN
        _fill(
            model,
            sequence,
            room[: LINES * width].reshape((LINES, width)),
            rows,
            matrices[0, cell:],
            matrices[1, cell:],
        )


def fill_on_cpu(model: Model, coded: Coded) -> NDArray[np.int32]:
    """For each cell, its pair in the exterior loop, and the best of one or more branches."""
    matrices = np.empty((2, coded.cells[-1] + MARGIN), np.int32)
    lines = np.empty(LINES * (coded.lengths.max() + 3 * MARGIN), np.int32)
    _fill_each(model, coded, lines, np.empty(_KINDS * LOOP_STRIDE, np.intp), matrices)
    return matrices
