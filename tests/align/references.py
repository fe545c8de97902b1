"""The scores of Opal and parasail."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from Bio import SeqIO

import warploci


def read(path):
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        return {record.id: str(record.seq) for record in SeqIO.parse(file, "fasta")}


def check_scores(data, device="cpu"):
    """Assert every score, and return the highest."""
    folder = Path(data) / "sequences/protein"
    queries, targets, long = (read(folder / name) for name in ("queries.fasta", "db.fasta.gz", "long.fasta"))
    expected = pd.read_table(folder / "all_scores.tsv.gz")[list(queries)].to_numpy().T
    np.testing.assert_array_equal(
        warploci.local_scores(queries.values(), targets.values(), device=device, threads=2), expected
    )
    scores = pd.DataFrame(
        warploci.local_scores(long.values(), long.values(), device=device, threads=2), list(long), list(long)
    )
    for row in pd.read_table(folder / "long_scores.tsv").itertuples():
        assert scores.loc[row.query, row.target] == row.score
    return scores.max(axis=None)
