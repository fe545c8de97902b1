"""Against the golden runs and the summaries of MrBayes."""

import dendropy
import numpy as np
import pandas as pd
import pytest

import warploci
from warploci.formats.alignments import read_alignment


def marks(members, taxa):
    return "".join("*" if number in members else "." for number in range(taxa))


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("file", "column"),
    [
        pytest.param("DS1.fasta", "p_exp", marks=pytest.mark.slow),
        ("DS2.fasta", "p_10runs"),
        ("DS3.fasta", "p_exp"),
        ("avian12.nex", "p"),
    ],
)
def test_default_stopping_gives_the_golden_splits(data, snakemake, tmp_path, file, column):
    path = data / "phylo/alignments" / file
    tree = {"model": "JC", "branch_prior": "exponential(10)"} if file[:2] == "DS" else {"model": "LG+G4"}
    snakemake(tmp_path, {"device": "cpu", "trees": {"t": {"alignment": str(path), **tree}}})

    golden = pd.read_table(data / f"phylo/posterior/{path.stem}.splits.tsv", index_col="split")
    ours, taxa = pd.read_table(tmp_path / "results/trees/t/splits.tsv"), read_alignment(path).taxa
    ours.index = [marks(list(map(taxa.index, side.split(","))), len(taxa)) for side in ours["taxa"]]
    # MrBayes's four runs on avian12 were short, so three of their standard errors are allowed for too.
    allowed = np.hypot(0.03, 3 * golden["sd_4runs"].max() / 2 if "sd_4runs" in golden else 0)
    assert pd.read_table(tmp_path / "results/trees/t/convergence.tsv")["passed"].all()
    assert ours["probability"].sub(golden[column], fill_value=0).abs().max() < allowed


@pytest.mark.workflow
def test_real_partitions_match_mrbayes(data, snakemake, tmp_path):
    """Its means and standard errors are from two runs of 400,000 generations, with `ratepr=variable`."""
    expected = {
        "TL": (3.7139, 0.0098), "kappa{1}": (2.9381, 0.0050), "pi(G){1}": (0.1473, 0.0003),
        "alpha{2}": (0.5488, 0.0014), "alpha{3}": (0.4648, 0.0011), "r(C<->T){2}": (0.4912, 0.0036),
        "r(A<->C){3}": (0.1162, 0.0007), "m{1}": (0.7589, 0.0021), "m{3}": (1.1793, 0.0023),
    }  # fmt: skip
    stem = data / "phylo/alignments/vertebrate_mt"
    tree = {"alignment": f"{stem}.phy", "partitions": f"{stem}.partitions.nex"}
    snakemake(tmp_path, {"device": "cpu", "trees": {"t": tree}})

    table = pd.read_table(tmp_path / "results/trees/t/parameters.tsv", index_col="parameter").loc[
        list(expected)
    ]
    means, errors = np.transpose(list(expected.values()))
    own_errors = table["standard_deviation"] / np.sqrt(table["ess"])
    assert (abs(table["mean"] - means) < 4 * np.hypot(errors, own_errors)).all()


def test_the_summaries_of_mrbayes_follow_from_its_samples(data):
    def table(suffix):
        return pd.read_table(
            data / f"phylo/mrbayes_output/avian12.{suffix}", skiprows=1, sep=r"\s+", index_col=0
        )

    folder = data / "phylo/mrbayes_output"
    posterior = warploci.read_posterior([folder / f"avian12.run{run}.t" for run in (1, 2)])

    ours, theirs = pd.DataFrame(posterior.parameters).set_index("parameter"), table("pstat")
    ours["variance"] = ours["standard_deviation"] ** 2
    np.testing.assert_allclose(
        ours[["mean", "variance", "lower_95", "upper_95"]], theirs.iloc[:, :4], rtol=1e-5
    )
    np.testing.assert_allclose(ours["median"], theirs["Median"], rtol=1e-5)
    every = posterior.all_splits.branches(range(len(posterior.all_splits.probabilities)))
    branches, splits, lengths = (
        {marks(each.members, 12): each for each in every},
        table("tstat"),
        table("vstat"),
    )
    for number, split in table("parts")["Partition"].items():
        branch, length = branches[split], lengths.loc[f"length[{number}]"]
        assert branch.length_mean == pytest.approx(length["Mean"], rel=1e-5)
        assert branch[-2:] == pytest.approx(length[["CredInt_Lower", "CredInt_Upper"]].tolist(), rel=1e-5)
        if number in splits.index:
            assert branch[1:3] == pytest.approx(splits.loc[number].iloc[1:3].tolist(), abs=1e-6)

    options = {"schema": "nexus", "preserve_underscores": True, "store_tree_weights": True}
    weighted = dendropy.TreeList.get(path=folder / "avian12.trprobs", **options)
    assert [p for p, _ in posterior.topologies()] == pytest.approx(
        [tree.weight for tree in weighted], abs=1e-6
    )
    consensus = dendropy.Tree.get(path=folder / "avian12.con.tre", **options)
    assert sorted(each.length_median for each in posterior.majority) == pytest.approx(
        sorted(edge.length for edge in consensus.edges() if edge.length), rel=1e-5
    )
