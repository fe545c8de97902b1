"""IQ-TREE's likelihoods of fixed trees."""

import csv
from pathlib import Path

from warploci.phylo.likelihood import tree_log_likelihood

MATRICES = {
    "lg": "LG",
    "wag": "WAG",
    "jones": "JTT",
    "dayhoff": "Dayhoff",
    "mtREV24": "mtREV",
    "cpREV10": "cpREV",
}


def check_rows(data, device):
    """Assert every row, and return how many there are."""
    folder = Path(data) / "phylo"
    rows = list(csv.DictReader((folder / "likelihood/loglik.tsv").read_text().splitlines(), delimiter="\t"))
    for row in rows:
        matrix, is_protein, rest = row["model"].partition(".dat")
        model = MATRICES[matrix] + rest if is_protein else row["model"]
        alignment, tree = folder / "alignments" / row["alignment"], folder / "likelihood" / row["tree"]
        found, expected = tree_log_likelihood(alignment, tree, model, device=device), float(row["lnL_iqtree"])
        assert abs(found - expected) <= max(0.01, 1e-6 * abs(expected)), (row, found)
    return len(rows)
