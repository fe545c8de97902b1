"""The loci of a scan: clumps of its significant hits, each named by the strongest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from warploci.formats.genotypes import Genotypes
from warploci.scan.findings.clumping import Clumper
from warploci.scan.hits import SIGNIFICANCE, TAIL, probabilities

ENDS = ["index1", "index2"]
# The lead's markers as indexes, and the -log10 p that it must keep in the joint model.
WORKING_COLUMNS = [*ENDS, "entry"]


def judged_hits(parts: Sequence[pa.Table], thresholds: pd.DataFrame | None = None) -> pd.DataFrame:
    """The hits of all tests, strongest first, with whether each is `significant` and `passes_permutations`.

    A single marker's `index2` repeats its `index1`.
    """
    hits = pa.concat_tables(parts).to_pandas()
    hits["index2"] = hits["index2"].fillna(hits["index1"]).astype(np.intp)
    hits["entry"] = np.log10(hits["tests"] * float(len(parts)) / SIGNIFICANCE)
    hits["significant"] = hits[TAIL] >= hits["entry"]
    if thresholds is not None:
        hits = hits.drop(columns="entry").merge(
            thresholds[["trait", "test", TAIL]].rename(columns={TAIL: "entry"}), how="left"
        )
        hits["passes_permutations"] = hits[TAIL] > hits["entry"]
    return hits.sort_values(TAIL, ascending=False, kind="stable", ignore_index=True)


def find_loci(hits: pd.DataFrame, genotypes: Genotypes, clumper: Clumper) -> pd.DataFrame:
    """Clump the `judged_hits` that pass either threshold, within each trait and test."""
    verdicts = [name for name in ("significant", "passes_permutations") if name in hits]
    hits = hits[hits[verdicts].any(axis=1)].reset_index(drop=True)
    ends, leads = hits[ENDS].to_numpy(np.intp), np.arange(len(hits))
    for rows in hits.groupby(["trait", "test"]).indices.values():
        if len(rows) > 1:
            leads[rows] = rows[clumper.leads(ends[rows])]
    own, locus, counts = np.unique(leads, return_inverse=True, return_counts=True)
    loci = hits.loc[own, ["trait", "test", "marker1", "marker2", "beta", "standard_error"]]
    loci["p_value"], loci[TAIL] = probabilities(hits[TAIL].to_numpy()[own]), hits[TAIL]
    loci[verdicts], loci["hits"] = hits[verdicts], counts
    for name, column in _places(genotypes.markers, ends, leads, locus).items():
        loci[name] = column[own]
    loci[WORKING_COLUMNS] = hits[WORKING_COLUMNS]
    return loci.sort_values("trait", kind="stable", ignore_index=True)


def _places(markers: pd.DataFrame, ends: np.ndarray, leads: np.ndarray, locus: np.ndarray) -> dict:
    """For each hit and end, its chromosome and position, and the stretch that its clump covers there."""
    used = markers.iloc[ends.ravel()]
    chromosomes = used["chromosome"].to_numpy(object, copy=True).reshape(-1, 2)
    positions = used["position"].to_numpy(float, copy=True).reshape(-1, 2)
    turned = (chromosomes != chromosomes[leads]).sum(axis=1) > (
        chromosomes[:, ::-1] != chromosomes[leads]
    ).sum(axis=1)
    chromosomes[turned], positions[turned] = chromosomes[turned, ::-1], positions[turned, ::-1]
    columns: dict = {}
    for end, absent in enumerate([np.zeros(len(ends), bool), ends[:, 0] == ends[:, 1]]):
        beside = (chromosomes[:, end] == chromosomes[leads, end]) & ~absent
        members = pd.Series(np.where(beside, positions[:, end], np.nan)).groupby(locus)
        columns |= {
            f"chromosome{end + 1}": pd.array(np.where(absent, None, chromosomes[:, end]), "string"),
            f"position{end + 1}": np.where(absent, np.nan, positions[:, end]),
            f"start{end + 1}": members.transform("min").to_numpy(),
            f"end{end + 1}": members.transform("max").to_numpy(),
        }
    return columns
