"""Aligning an assembled contig to the reference, with affine gaps (Gotoh 1982)."""

from typing import Any

from warploci.device.jit import subroutine
from warploci.formats.aligned_reads import UNALIGNED

# Costs, as Phred x 4. An inserted base could be any of four, while a deleted one needs no explaining.
_MISMATCH, _GAP_OPEN, _INSERTED_BASE, _DELETED_BASE = 96, 160, 16, 1
_MATCH, _INSERTION, _DELETION = range(3)
_LONGER_INSERTION, _LONGER_DELETION = 4, 8
_NEVER = 1 << 28


@subroutine
def align_contig(
    contig: Any, reference: Any, free_start: bool, free_end: bool, rows: Any, trace: Any, places: Any
) -> None:
    """Fill `places` for all the contig's bases. A free side may lie anywhere on `reference`.

    `rows` is scratch space of shape (3, len(reference) + 1), and `trace` for a byte a cell.
    """
    columns = len(reference) + 1
    best, matched, inserted = rows[0], rows[1], rows[2]
    for column in range(columns):
        best[column] = matched[column] = 0 if free_start or column == 0 else _NEVER
        inserted[column] = _NEVER
    for row in range(len(contig)):
        diagonal, best[0], matched[0], deleted = best[0], _NEVER, _NEVER, _NEVER
        for column in range(1, columns):
            # A gap opens only after a match, so that no insertion lies beside a deletion.
            is_longer_insertion = inserted[column] < matched[column] + _GAP_OPEN
            inserted[column] = min(inserted[column], matched[column] + _GAP_OPEN) + _INSERTED_BASE
            is_longer_deletion = deleted < matched[column - 1] + _GAP_OPEN
            deleted = min(deleted, matched[column - 1] + _GAP_OPEN) + _DELETED_BASE
            matched[column] = diagonal + _MISMATCH * (contig[row] != reference[column - 1])
            diagonal, best[column] = best[column], min(matched[column], inserted[column], deleted)
            state = (
                _MATCH
                if best[column] == matched[column]
                else _DELETION
                if best[column] == deleted
                else _INSERTION
            )
            trace[row * columns + column] = (
                state + _LONGER_INSERTION * is_longer_insertion + _LONGER_DELETION * is_longer_deletion
            )
    row, column = len(contig) - 1, columns - 1
    for other in range(1, columns if free_end else 0):
        column = other if best[other] < best[column] else column
    state = trace[row * columns + column] & 3
    while row >= 0:
        step = trace[row * columns + column]
        if state == _DELETION:
            column, state = column - 1, _DELETION if step & _LONGER_DELETION else _MATCH
        elif state == _INSERTION or column == 0:
            places[row], row, state = UNALIGNED, row - 1, _INSERTION if step & _LONGER_INSERTION else _MATCH
        else:
            places[row], row, column = column - 1, row - 1, column - 1
            state = trace[max(row, 0) * columns + column] & 3
