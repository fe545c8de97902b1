"""How much of a reference alignment another one reproduces."""

import numpy as np


def _columns(row):
    return np.flatnonzero(np.frombuffer(row.encode(), np.uint8) != ord("-"))


def _shares(true, found):
    """Of the pairs, and of the whole columns of two or more, given each residue's true and found column."""
    sizes = np.bincount(true)
    parts, counts = np.unique(true.astype(np.int64) << 32 | found, return_counts=True)
    is_whole = np.bincount(parts >> 32)[sizes > 1] == 1
    return counts @ (counts - 1) / (sizes @ (sizes - 1)), is_whole.mean()


def sp_and_tc(rows, reference):
    """Over the upper-case columns of a reference, which has some of the rows. Both are by name."""
    true, found = [], []
    for name, row in reference.items():
        places = _columns(row.replace(".", "-"))
        is_sure = np.array([row[place].isupper() for place in places])
        true.append(places[is_sure])
        found.append(_columns(rows[name])[is_sure])
    return _shares(np.concatenate(true), np.concatenate(found))


def simulated_sp_and_tc(rows, members):
    return _shares(
        np.concatenate([each.origins for each in members]), np.concatenate(list(map(_columns, rows)))
    )
