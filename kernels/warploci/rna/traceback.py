"""From the filled matrices to a best structure. Ties are broken in ViennaRNA's order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import vmin, where
from warploci.device.simd import lanes_of
from warploci.device.vectors import load, load_as, store
from warploci.rna.cells import (
    BULGE,
    END_SIZE,
    EXTERIOR,
    LONGEST_LOOP,
    LOOP_STRIDE,
    NONE,
    SMALL_LOOPS,
    STACK,
    branch,
    closing,
    enclosed,
    hairpin,
    multiloop,
    row_start,
    small_loops,
)
from warploci.rna.places import BASE, ROOM, Coded, Model

IMPOSSIBLE = 1 << 40  # the energy of a sequence whose constraints no structure meets
_DOT, _OPENING, _CLOSING = b".()"
_LANES = lanes_of(np.int64)
_RAMP = np.arange(_LANES)


class _Filled(NamedTuple):
    """One sequence. It begins at `first` in `bases`."""

    model: Model
    bases: NDArray[np.int32]
    first: int
    rooms: NDArray[np.int32]
    length: int
    span: int
    exterior: NDArray[np.int32]
    branches: NDArray[np.int32]


@cell
def _cell(filled: Any, i: int, j: int) -> int:
    return row_start(filled.length - i, filled.span) + j - i + 1


@cell
def _around(filled: Any, i: int, j: int) -> tuple[Any, Any]:
    b, i, j = filled.bases, filled.first + i, filled.first + j
    left = b[i - 1], b[i], b[i + 1], b[i + 2], b[i + 3], b[i + 4], b[i + 5], b[i + 6], b[i + 7]
    return left, (b[j + 1], b[j], b[j - 1], b[j - 2], b[j - 3], b[j - 4])


@cell
def _paired(filled: Any, i: int, j: int) -> int:
    """The pair with all inside it."""
    outside = filled.exterior[_cell(filled, i, j)]
    return (
        NONE if outside == NONE else outside - enclosed(filled.model.tables, EXTERIOR, *_around(filled, i, j))
    )


@subroutine
def _inner_pair(filled: Any, i: int, j: int, energy: int) -> tuple[int, int]:
    """That of the stack, bulge or interior loop with this energy, or (0, 0)."""
    tables, (left, right) = filled.model.tables, _around(filled, i, j)
    small = small_loops(tables, left, right)
    for p in range(i + 1, min(i + LONGEST_LOOP + 2, j)):
        for q in range(j - 1, max(j - 2 - min(LONGEST_LOOP - (p - i - 1), filled.rooms[j]), p), -1):
            inner, sides = _paired(filled, p, q), (p - i - 1, j - q - 1)
            if inner == NONE:
                continue
            table = min(sides[0], sides[1], 2) * END_SIZE
            loop = closing(tables, table, left, right) + filled.model.sizes[sides[1] * LOOP_STRIDE + sides[0]]
            for number in range(len(SMALL_LOOPS)):
                if SMALL_LOOPS[number] == sides:
                    table, loop = BULGE, small[number]
            if inner + loop + enclosed(tables, table, *_around(filled, p, q)) == energy:
                return p, q
        if not filled.rooms[p + 1]:
            break
    return 0, 0


@subroutine
def _split(filled: Any, i: int, j: int, energy: int, pending: Any, count: int) -> int:
    """Add the two runs of branches that have this energy between them."""
    for k in range(i, j):
        if filled.branches[_cell(filled, i, k)] + filled.branches[_cell(filled, k + 1, j)] == energy:
            pending[count, 0], pending[count, 1], pending[count + 1, 0], pending[count + 1, 1] = (
                i,
                k,
                k + 1,
                j,
            )
            return count + 2
    raise ArithmeticError("no structure has the energy that was found")


@subroutine
def _follow_helices(filled: Any, i: int, j: int, marks: Any, pending: Any, count: int) -> int:
    """From a pair inward, to a hairpin or a multiloop."""
    model, energy = filled.model, _paired(filled, i, j)
    while True:
        marks[i], marks[j], (left, right) = _OPENING, _CLOSING, _around(filled, i, j)
        if not model.allows_lonely and energy == _paired(filled, i, j):
            i, j, energy = i + 1, j - 1, energy - closing(model.tables, STACK, left, right)
            energy -= enclosed(model.tables, BULGE, *_around(filled, i, j))
            continue
        if filled.rooms[j] >= j - i - 1 and energy == hairpin(
            model.tables, j - i, model.hairpins[j - i], left, right
        ):
            return count
        p, q = _inner_pair(filled, i, j, energy)
        if not q:
            return _split(
                filled, i + 1, j - 1, energy - multiloop(model.tables, j - i, left, right), pending, count
            )
        i, j, energy = p, q, _paired(filled, p, q)


@subroutine
def _trace_pair(filled: Any, i: int, j: int, marks: Any, pending: Any) -> None:
    count = _follow_helices(filled, i, j, marks, pending, np.intp(0))
    while count:
        i, j, count = pending[count - 1, 0], pending[count - 1, 1], count - 1
        energy = filled.branches[_cell(filled, i, j)]
        while filled.rooms[j + 1] and filled.branches[_cell(filled, i, j - 1)] == energy:
            j -= 1
        while filled.rooms[i + 1] and filled.branches[_cell(filled, i + 1, j)] == energy:
            i += 1
        if energy == branch(filled.model.tables, _paired(filled, i, j), j - i, *_around(filled, i, j)):
            count = _follow_helices(filled, i, j, marks, pending, count)
        else:
            count = _split(filled, i, j, np.intp(energy), pending, count)


@subroutine
def _best_prefixes(filled: Any, best: Any) -> None:
    """best[n] is the energy of the first n bases."""
    for n in range(filled.length + 1):
        best[n] = IMPOSSIBLE if n else 0
    for i in range(filled.length):
        before, row, after = best[i], filled.exterior[_cell(filled, i, i) :], best[i + 1 :]
        if before < IMPOSSIBLE:
            count = min(filled.length - i, filled.span)
            for step in range(0, count, _LANES):
                own, known = load_as(row, step, np.int64), load(after, step)
                is_real = (own < NONE) & (load(_RAMP, 0) < count - step)
                store(after, step, where(is_real, vmin(known, own + before), known))
            if filled.rooms[i + 1]:
                after[0] = min(after[0], before)


@kernel(_nrt=False)
def _trace(
    model: Any, coded: Any, matrices: Any, best: Any, pending: Any, starts: Any, all_marks: Any, energies: Any
) -> None:
    for number, first in enumerate(coded.firsts):
        n, start, marks = coded.lengths[number], coded.cells[number], all_marks[starts[number] :]
        rooms, span = coded.places[ROOM, first:], coded.spans[number]
        filled = _Filled(
            model, coded.places[BASE], first, rooms, n, span, matrices[0, start:], matrices[1, start:]
        )
        _best_prefixes(filled, best)
        energies[number] = best[n]
        for at in range(n):
            marks[at] = _DOT
        while n and best[n] < IMPOSSIBLE:
            i = n - 1
            if not (rooms[n] and best[n] == best[i]):
                own = NONE
                while own == NONE or best[i] + own != best[n]:
                    i, own = i - 1, filled.exterior[_cell(filled, i - 1, n - 1)]
                _trace_pair(filled, i, n - 1, marks, pending)
            n = i


def trace_back(
    model: Model, coded: Coded, matrices: NDArray, starts: NDArray, marks: NDArray
) -> NDArray[np.int64]:
    """Write each structure into `marks`, from its start, and return the energies."""
    longest, energies = coded.lengths.max(), np.empty(len(starts), np.int64)
    _trace(
        model,
        coded,
        matrices,
        np.empty(longest + 1 + _LANES, np.int64),
        np.empty((longest, 2), np.intp),
        starts,
        marks,
        energies,
    )
    return energies
