"""Against the golden runs and the summaries of MrBayes."""

import dendropy
import numpy as np
import pandas as pd
import pytest

import warploci


def marks(members, taxa):
    return "".join("*" if number in members else "." for number in range(taxa))


@pytest.mark.parametrize(
    ("file", "column"),
    [("DS1.fasta", "p_exp"), ("DS2.fasta", "p_10runs"), ("DS3.fasta", "p_exp"), ("avian12.nex", "p")],
)
@pytest.mark.slow
def test_default_stopping_gives_the_golden_splits(data, file, column):
    model, prior = ("JC", "exponential(10)") if file[:2] == "DS" else ("LG+G4", "gamma_dirichlet(1, 0.1)")
    posterior = warploci.infer_tree(data / "phylo/alignments" / file, model, branch_prior=prior, device="cpu")
    golden = pd.read_table(data / f"phylo/posterior/{file.split('.')[0]}.splits.tsv", index_col="split")
    ours = pd.Series(
        {marks(each.members, len(posterior.taxa)): each.probability for each in posterior.branches}
    )
    # MrBayes's four runs on avian12 were short, so three of their standard errors are allowed for too.
    allowed = np.hypot(0.03, 3 * golden["sd_4runs"].max() / 2 if "sd_4runs" in golden else 0)
    assert posterior.converged
    assert ours.sub(golden[column], fill_value=0).abs().max() < allowed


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
