"""Where the genes of expression traits lie."""

import numpy as np
import pandas as pd

from warploci.errors import InputError
from warploci.formats.columns import read_table
from warploci.formats.output import StrPath

_SPELLINGS = {
    "trait": ("trait", "gene", "geneid", "gene_id", "phenotype_id", "id", "name"),
    "chromosome": ("chromosome", "chr", "chrom"),
    "start": ("start", "position", "pos", "tss", "left", "s1"),
    "end": ("end", "stop", "right", "s2"),
}


def read_trait_map(path: StrPath) -> pd.DataFrame:
    """The columns chromosome, start and end, indexed by trait. A single position is both ends."""
    table = read_table(path, [name for spellings in _SPELLINGS.values() for name in spellings], missing=())
    found = (table.header.find(*spellings) for spellings in _SPELLINGS.values())
    trait, chromosome, start, end = (None if n is None else table.header.names[n] for n in found)
    if chromosome is None or start is None:
        remedy = "Name the columns trait, chromosome and position (or start and end)."
        raise InputError(path, "lacks a chromosome or a position column", remedy, "header")
    trait = trait or table.header.names[0]
    names = pd.Index(table.text(trait))
    if names.has_duplicates:
        raise table.error(
            int(names.duplicated().argmax()), trait, "the trait is there twice", "Keep one row."
        )
    ends = np.array([table.numbers(start), table.numbers(end or start)])
    return pd.DataFrame(
        {"chromosome": table.labels(chromosome), "start": np.fmin(*ends), "end": np.fmax(*ends)}, names
    )
