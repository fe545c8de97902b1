import pandas as pd
import pytest

from phylo.pedigrees import sibships
from warploci.formats.alignments import read_alignment
from warploci.phylo.outputs import read_posterior
from warploci.simulate.sequences import evolve, random_tree, write_phylip

pytestmark = pytest.mark.workflow


def read_splits(folder):
    return pd.read_table(folder / "splits.tsv", index_col="taxa")["probability"]


def test_ef2_matches_mrbayes(tmp_path, data, device, snakemake):
    alignment = data / "phylo/alignments/ef2_10.nex"
    snakemake(tmp_path, {"device": device, "trees": {"ef2": {"alignment": str(alignment), "model": "LG+G4"}}})

    folder, taxa = tmp_path / "results/trees/ef2", read_alignment(alignment).taxa
    expected = pd.read_table(data / "phylo/posterior/ef2_10.splits.tsv", index_col="split")["p"]
    expected.index = [
        ",".join(n for n, mark in zip(taxa, split, strict=True) if mark == "*") for split in expected.index
    ]
    assert read_splits(folder).sub(expected, fill_value=0).abs().max() < 0.05
    means = pd.read_table(folder / "parameters.tsv", index_col="parameter")["mean"]
    # Four standard errors of MrBayes's own means.
    assert means["TL"] == pytest.approx(3.131, abs=0.025)
    assert means["alpha"] == pytest.approx(0.820, abs=0.012)
    assert pd.read_table(folder / "convergence.tsv")["passed"].all()
    assert list(pd.read_table(folder / "run2.p", skiprows=1)) == ["Gen", "lnLike", "lnPrior", "TL", "alpha"]


def test_a_cohort_gives_a_labelled_similarity_tree(tmp_path, device, snakemake):
    names, dosages = sibships(12, 5, 600, seed=2)
    pd.DataFrame(dosages.T.astype(int), pd.Index(names, name="id")).add_prefix("m").to_csv(
        tmp_path / "calls.csv"
    )
    tree = {"alignment": "genotypes", "generations": 5000, "runs": 3}
    config = {"device": device, "genotypes": {"path": "calls.csv"}, "trees": {"cohort": tree}}
    snakemake(tmp_path, config, "results/trees/cohort/consensus.nex")

    folder = tmp_path / "results/trees/cohort"
    assert "similarity tree" in (folder / "consensus.nex").read_text()
    assert "similarity tree" in read_posterior([folder / "run1.t", folder / "run3.t"]).note
    assert all(read_splits(folder)[",".join(names[start : start + 5])] > 0.5 for start in range(5, 60, 5))


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"model": "JC"}, "either `alignment` or `sequences`"),
        ({"alignment": "config.yaml", "model": "GRT+G4"}, "trees.t: Model 'GRT+G4'"),
        ({"alignment": "config.yaml", "branch_prior": "exponential(-1)"}, "exponential(RATE)"),
        ({"alignment": "genotypes"}, "needs a `genotypes` section"),
    ],
)
def test_bad_settings_stop_the_run_before_any_job(tmp_path, snakemake, tree, message):
    assert message in snakemake(tmp_path, {"trees": {"t": tree}}, succeeds=False)
    assert not (tmp_path / "logs").exists()


def test_rare_markers_count_in_a_similarity_tree(tmp_path, snakemake):
    names, dosages = sibships(12, 5, 300, seed=2)
    table = pd.DataFrame(dosages.T.astype(int), pd.Index(names, name="id")).add_prefix("m")
    table.to_csv(tmp_path / "calls.csv")
    genotypes = {"path": "calls.csv", "min_maf": 0.4, "components": 0}
    snakemake(
        tmp_path, {"genotypes": genotypes, "trees": {"t": {"alignment": "genotypes", "generations": 100}}}
    )
    both = ((table == 0).any() & (table == 2).any()).sum()
    log = (tmp_path / "logs/genotypes/tree_markers.log").read_text()
    assert f"Of 300 markers, {both} show both homozygotes" in log


def test_partitions_an_outgroup_and_a_run_that_is_extended(tmp_path, snakemake):
    write_phylip(tmp_path / "a.phy", evolve(random_tree(7, seed=1), "JC", 90, seed=1))
    (tmp_path / "a.nex").write_text("#nexus\nbegin sets; charset x = 1-30; charset y = 31-.; end;")
    tree = {
        "alignment": "a.phy",
        "partitions": "a.nex",
        "model": {"x": "JC", "y": "K80+I"},
        "outgroup": "taxon3",
    }
    tree |= {"priors": {"pinvar": "uniform(0.5, 0.6)"}}
    assert "has not converged" in snakemake(tmp_path, {"trees": {"t": tree | {"max_generations": 500}}})

    printed = snakemake(tmp_path, {"trees": {"t": tree}})

    assert "Going on from generation 500" in printed and "Converged" in printed
    table = pd.read_table(tmp_path / "results/trees/t/parameters.tsv", index_col="parameter")
    assert list(table.index) == ["TL", "m{1}", "kappa{2}", "pinvar{2}", "m{2}"]
    assert 0.5 < table.loc["pinvar{2}", "mean"] < 0.6
    assert table.loc["m{1}", "mean"] / 3 + 2 * table.loc["m{2}", "mean"] / 3 == pytest.approx(1)
