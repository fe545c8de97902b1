"""Whether a hit lies at its trait's own gene (cis) or elsewhere (trans)."""

import logging

import numpy as np
import pandas as pd

from warploci.errors import InputError, some
from warploci.formats.genotypes import UNPLACED
from warploci.formats.output import StrPath
from warploci.formats.trait_map import read_trait_map

logger = logging.getLogger(__name__)


def _plain(chromosomes: pd.Series) -> pd.Series:
    names = chromosomes.astype("string").str.lower().str.removeprefix("chr").reset_index(drop=True)
    return names.mask(names == UNPLACED)


def label_cis_trans(hits: pd.DataFrame, trait_map: StrPath, cis_distance: float = 1e6) -> pd.Series:
    """For each hit of one marker, "cis" within `cis_distance` of the trait's gene, and else "trans".

    `trait_map` is a table of trait, chromosome and position (or start and end). Unknown places get no label.
    """
    genes = read_trait_map(trait_map)
    unmapped = pd.Index(hits["trait"].unique()).difference(genes.index)
    if len(hits) and len(unmapped) == hits["trait"].nunique():
        raise InputError(
            trait_map, f"names none of the traits with hits ({some(unmapped, 3)})", "Use their column names."
        )
    if len(unmapped):
        logger.warning("%s lacks %s, whose hits get no label", trait_map, some(unmapped))
    own, theirs = _plain(hits["chromosome"]), _plain(genes["chromosome"])
    if own.nunique() > 2 and not own.isin(theirs.dropna()).any():
        problem = f"has none of the markers' chromosomes ({some(own.dropna().unique(), 3)})"
        raise InputError(trait_map, problem, "Name the chromosomes as the genotypes do.")
    genes, position = genes.reindex(hits["trait"]), hits["position"].to_numpy(float)
    same = own == _plain(genes["chromosome"])
    distance = np.maximum(genes["start"].to_numpy() - position, position - genes["end"].to_numpy())
    near, far = (same & (distance <= cis_distance)), (~same | (distance > cis_distance)) & same.notna()
    labels = np.select([each.fillna(False).to_numpy(bool) for each in (near, far)], ["cis", "trans"], "")
    return pd.Series(labels, hits.index, "string").mask((labels == "") | hits["marker2"].notna())
