"""L D L' elimination of the supernodes of a symmetric system, whose tail is a dense block.

A column of the values holds its pivot and then, once it is eliminated, its part of L. Only the upper triangle
of the tail is used.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel
from warploci.mixed.forms.elimination import Elimination


@cell
def _find_slots(layout: tuple, pattern: NDArray, slots: NDArray) -> None:
    """Where the column `pattern[0]` holds the rows `pattern`."""
    firsts, starts, rows, offsets, nodes, tail = layout
    head, column = len(nodes), pattern[0]
    if column >= head:
        base = offsets[-1] + (column - head) * tail - head
        for b in range(len(pattern)):
            slots[b] = base + pattern[b]
        return
    node = nodes[column]
    at, last = starts[node] + column - firsts[node], starts[node + 1] - 1
    base = offsets[node] + (column - firsts[node]) * (last + 1 - starts[node]) - starts[node]
    for b in range(len(pattern)):
        end = last
        while at < end and rows[at] < pattern[b]:  # bisection, though it is often the next
            middle = (at + 1 + end) // 2
            if rows[middle] < pattern[b]:
                at = min(middle + 1, end)
            else:
                at, end = at + 1, middle
        slots[b] = base + at if rows[at] == pattern[b] else offsets[-1] + tail * tail


@cell
def _subtract(target: NDArray, factor: float, source: NDArray) -> None:
    for n in range(len(target)):
        target[n] -= factor * source[n]


@cell
def _dot(left: NDArray, right: NDArray) -> float:
    total = 0.0
    for n in range(len(left)):
        total += left[n] * right[n]
    return total


@kernel(_nrt=False)
def _eliminate(layout: tuple, values: NDArray, slots: NDArray, work: NDArray) -> bool:
    firsts, starts, rows, offsets = layout[:4]
    for node in range(len(firsts) - 1):
        size, pattern = firsts[node + 1] - firsts[node], rows[starts[node] : starts[node + 1]]
        width, panel = len(pattern), values[offsets[node] : offsets[node + 1]]
        for c in range(size):
            column = panel[c * width : (c + 1) * width]
            if not column[c] > 0:
                return False
            for e in range(c + 1, size):
                _subtract(panel[e * width + e : (e + 1) * width], column[e] / column[c], column[e:])
        for a in range(size, width):
            change = work[: width - a]
            change[:] = 0
            for c in range(size):
                _subtract(change, panel[c * width + a] / panel[c * width + c], panel[c * width + a :])
            _find_slots(layout, pattern[a:], slots)
            for b in range(len(change)):
                values[slots[b]] += change[b]
        for c in range(size):
            for b in range(c * width + c + 1, (c + 1) * width):
                panel[b] /= panel[c * width + c]
    return True


@kernel(_nrt=False)
def _substitute(layout: tuple, unknowns: NDArray, values: NDArray, vectors: NDArray, backward: bool) -> None:
    firsts, starts, _, offsets = layout[:4]
    for step in range(len(firsts) - 1):
        node = len(firsts) - 2 - step if backward else step
        size, pattern = firsts[node + 1] - firsts[node], unknowns[starts[node] : starts[node + 1]]
        for turn in range(size):
            c = size - 1 - turn if backward else turn
            column, own = values[offsets[node] + c * len(pattern) :], vectors[pattern[c]]
            if backward:
                for n in range(len(own)):
                    own[n] /= column[c]
                for b in range(c + 1, len(pattern)):
                    _subtract(own, column[b], vectors[pattern[b]])
            else:
                for b in range(c + 1, len(pattern)):
                    _subtract(vectors[pattern[b]], column[b], own)


@kernel(_nrt=False, fastmath={"reassoc"})
def _invert(layout: tuple, values: NDArray, inverse: NDArray, slots: NDArray, work: NDArray) -> None:
    firsts, starts, rows, offsets = layout[:4]
    for node in range(len(firsts) - 2, -1, -1):
        size, pattern = firsts[node + 1] - firsts[node], rows[starts[node] : starts[node + 1]]
        width, panel, out = len(pattern), values[offsets[node] :], inverse[offsets[node] :]
        for a in range(size, width):
            known = work[: width - a]
            _find_slots(layout, pattern[a:], slots)
            for b in range(len(known)):
                known[b] = inverse[slots[b]]
            for at in range(a, size * width, width):
                out[at] -= _dot(known, panel[at:])
                _subtract(out[at + 1 : at + len(known)], panel[at], known[1:])
        for c in range(size - 1, -1, -1):
            column, own = panel[c * width : (c + 1) * width], out[c * width : (c + 1) * width]
            for e in range(c + 1, size):
                later = out[e * width : (e + 1) * width]
                own[e] -= _dot(column[e:], later[e:])
                _subtract(own[e + 1 :], column[e], later[e + 1 :])
            own[c] = 1 / column[c] - _dot(column[c + 1 :], own[c + 1 :])


def _layout(plan: Elimination) -> tuple:
    return plan.firsts, plan.starts, plan.rows, plan.offsets, plan.nodes, plan.tail


def _room(plan: Elimination) -> tuple[NDArray, NDArray]:
    widest = np.diff(plan.starts).max()
    return np.empty(widest, np.uint64), np.empty(widest)


def eliminate(plan: Elimination, values: NDArray) -> bool:
    """Overwrite the head with its factor and the tail with its Schur complement, if pivots are positive."""
    return bool(_eliminate(_layout(plan), values, *_room(plan)))


def substitute(plan: Elimination, values: NDArray, vectors: NDArray, backward: bool) -> None:
    """Multiply `vectors`, a row for each unknown, by the inverse of L or of D L', in place."""
    _substitute(_layout(plan), plan.unknowns, values, vectors, backward)


def invert(plan: Elimination, values: NDArray, inverse: NDArray) -> None:
    """From its tail, fill in the inverse's entries on the factor's pattern (Takahashi's recurrence)."""
    _invert(_layout(plan), values, inverse, *_room(plan))
