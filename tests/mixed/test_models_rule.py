"""The `models` section: what it refuses before any job starts, and what a failed fit leaves."""

import numpy as np
import pandas as pd
import pytest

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
