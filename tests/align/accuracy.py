"""How much of a reference alignment another one reproduces."""

import numpy as np


def sp_and_tc(rows, reference):
    """The shares of pairs and of whole columns, over the upper-case columns of two or more residues."""
    table = np.full((len(reference), len(next(iter(reference.values())))), -1)
    for line, (name, row) in zip(table, reference.items(), strict=True):
        is_residue = np.array([letter.isalpha() for letter in row])
        line[is_residue] = [n for n, letter in enumerate(rows[name]) if letter != "-"]
        line[[not letter.isupper() for letter in row]] = -1
    counts = [
        np.unique(column[column >= 0], return_counts=True)[1] for column in table.T if (column >= 0).sum() > 1
    ]
    pairs = sum(each @ (each - 1) for each in counts) / sum(each.sum() * (each.sum() - 1) for each in counts)
    return pairs, np.mean([len(each) == 1 for each in counts])
