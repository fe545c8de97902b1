"""Finding columns for the residues that fit none of the seeds'."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import UNPLACED
from warploci.device.jit import kernel


@kernel(_nrt=False)
def _list_runs(columns: Any, starts: Any, width: int, runs: Any) -> int:
    """Each run of unplaced residues: its first, its size, and the columns before and after it."""
    count = 0
    for number in range(len(starts) - 1):
        before, first = -1, starts[number]
        for residue in range(starts[number], starts[number + 1] + 1):
            after = columns[residue] if residue < starts[number + 1] else width
            if after != UNPLACED:
                if residue > first:
                    runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = (
                        first,
                        residue - first,
                        before,
                        after,
                    )
                    count += 1
                before, first = after, residue + 1
    return count


@kernel(_nrt=False)
def _make_room(runs: Any, places: Any, columns: Any) -> None:
    """`runs` are in order of the column after them. Column c moves to places[c + 1]."""
    places[0], number = -1, 0
    for column in range(len(places) - 1):
        places[column + 1] = places[column] + 1
        while number < len(runs) and runs[number, 3] == column:
            places[column + 1] = max(places[column + 1], places[runs[number, 2] + 1] + runs[number, 1] + 1)
            number += 1
    for residue in range(len(columns)):
        columns[residue] = places[columns[residue] + 1]
    for run in runs:
        start = places[run[2] + 1] + 1 if run[2] >= 0 else places[run[3] + 1] - run[1]
        for step in range(run[1]):
            columns[run[0] + step] = start + step


def place_insertions(columns: NDArray[np.int32], starts: NDArray[np.int64]) -> None:
    """Put the unplaced residues next to their neighbours, with as few new columns as will hold them."""
    width, runs = int(columns.max()) + 1, np.empty((np.count_nonzero(columns == UNPLACED), 4), np.int64)
    runs = runs[: _list_runs(columns, starts, width, runs)]
    _make_room(runs[runs[:, 3].argsort()], np.empty(width + 2, np.int64), columns)
