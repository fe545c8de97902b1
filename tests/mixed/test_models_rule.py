"""The `models` section: what it refuses before any job starts, and what a failed fit leaves."""

import numpy as np
import pandas as pd
import pytest

from warploci import quality_control, variance_components
from warploci.formats.plink import write_plink
from warploci.simulate.cohort import polygenic_values, simulate_families

pytestmark = pytest.mark.workflow


@pytest.fixture
def config(tmp_path):
    rng = np.random.default_rng(1)
    plots = pd.DataFrame({"gen": np.arange(60) % 10, "rep": np.arange(60) // 10})
    plots["grain yield"] = rng.normal(0, 2, 10)[plots.gen] + rng.normal(size=60)
    plots.to_csv(tmp_path / "plots.csv", index=False)
    return lambda **model: {
        "device": "cpu",
        "phenotypes": {"path": "plots.csv"},
        "models": {"trial": {"traits": "grain yield", "formula": "(1|gen)"} | model},
    }


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"formula": "1 + (rep|gen)"}, "models.trial.formula: the term '(rep|gen)'"),
        ({"formula": "(1|genomic)"}, "needs a `genotypes` section"),
        ({"subset": "rep = 1"}, "models.trial.subset: 'rep = 1' cannot be read"),
        ({"method": "ml"}, "'ml' is not a choice"),
        ({"design": {"model": "AD", "female": "gen"}}, "models.trial.design: the AD design lacks 'male'"),
    ],
)
def test_a_bad_model_stops_the_plan(model, message, config, snakemake, tmp_path):
    assert message in snakemake(tmp_path, config(**model), "--dry-run", succeeds=False)


def test_a_changed_model_is_refitted_and_a_failed_one_leaves_no_tables(config, snakemake, tmp_path):
    folder = tmp_path / "results/models/trial"
    snakemake(tmp_path, config())
    headers = {path.stem: path.read_text().partition("\n")[0].split("\t") for path in folder.iterdir()}
    assert headers["components"][:5] == ["trait", "component", "variance", "standard_error", "proportion"]
    assert headers["fixed"][:4] == ["trait", "term", "estimate", "standard_error"]
    assert headers["random"][:5] == ["trait", "component", "level", "estimate", "standard_error"]

    printed = snakemake(tmp_path, config(subset="rep == 1"), succeeds=False)
    assert (
        "plots.csv, trait 'grain yield': these records cannot tell the components 'gen', 'residual'"
        in printed
    )
    assert not list(folder.glob("*.tsv"))


def test_a_genomic_model_follows_the_genotypes(snakemake, tmp_path):
    """The matrix is planned only once quality control is done, and must not be a stale one."""
    genotypes = simulate_families(20, 5, 400).genotypes()
    write_plink(tmp_path / "cohort.bed", genotypes)
    records = pd.DataFrame(
        {
            "id": genotypes.samples,
            "y": polygenic_values(genotypes.dosages(), 1, np.random.default_rng(1))[:, 0],
        }
    )
    records["y"] += np.random.default_rng(2).normal(size=100)
    records.to_csv(tmp_path / "traits.csv", index=False)
    for min_maf, solver in ((0, "iterative"), (0, "auto"), (0.3, "auto")):
        config = {
            "device": "cpu",
            "genotypes": {"path": "cohort.bed", "min_maf": min_maf},
            "phenotypes": {"path": "traits.csv"},
            "models": {"h2": {"traits": "y", "formula": "(1|genomic)", "solver": solver}},
        }
        snakemake(tmp_path, config, "results/models/h2/components.tsv")
        assert (tmp_path / "results/genotypes/grm.grm.bin").exists() == (solver == "auto")
        kept = quality_control(genotypes, min_maf=min_maf).genotypes
        expected = variance_components(
            records, "y", "(1|genomic)", genotypes=kept, solver=solver, device="cpu"
        )
        found = pd.read_table(tmp_path / "results/models/h2/components.tsv")
        np.testing.assert_allclose(found.variance, expected.components.variance, rtol=1e-4)
