"""Where the genes of expression traits lie."""

import numpy as np
import pandas as pd

from warploci.errors import InputError
from warploci.formats.columns import read_keyed_table
from warploci.formats.output import StrPath

_SPELLINGS = {
    "trait": ("trait", "gene", "geneid", "gene_id", "phenotype_id", "id", "name"),
    "chromosome": ("chromosome", "chr", "chrom"),
    "start": ("start", "position", "pos", "tss", "left", "s1"),
    "end": ("end", "stop", "right", "s2"),
}


def read_trait_map(path: StrPath) -> pd.DataFrame:
    """The columns chromosome, start and end, indexed by trait. A single position is both ends."""
    table, names, (chromosome, start, end) = read_keyed_table(path, _SPELLINGS)
    if chromosome is None or start is None:
        remedy = "Name the columns trait, chromosome and position (or start and end)."
        raise InputError(path, "lacks a chromosome or a position column", remedy, "header")
    ends = np.array([table.numbers(start), table.numbers(end or start)])
    return pd.DataFrame(
        {"chromosome": table.labels(chromosome), "start": np.fmin(*ends), "end": np.fmax(*ends)}, names
    )
