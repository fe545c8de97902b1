"""The workflow against lme4 and GEMMA, on real data."""

import re

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.workflow

REGIONAL = "0 + gen + (1|year) + (1|loc) + (1|year:loc) + (1|gen:year) + (1|gen:loc) + (1|gen:year:loc)"
# The table, its trait, the trait's units in the reference, and the models under their references' names.
TRIALS = {
    "lamb": ("weight.tsv", "weight", 1, {"sire": {"formula": "0+factor(line) + factor(damage) + (1|sire)"}}),
    "soy_trial": (
        "yield.tsv",
        "yield",
        1,
        {"regional": {"formula": REGIONAL}, "ge": {"formula": "1 + (1|gen) + (1|env) + (1|gen:env)"}},
    ),
    "barley_gxe": (
        "traits.tsv",
        "yield",
        1,
        {"yield": {"formula": "0+env + (1|gen)", "subset": "gen not in ['SM8', 'Steptoe', 'Morex']"}},
    ),
    "holstein": (
        "milk.tsv",
        "milk",
        1000,
        {"repeat": {"formula": "lact + log(dim) + (1|id) + (1|sire) + (1|herd)"}},
    ),
}


def read(path, *index):
    return pd.read_csv(path, sep="\t", dtype={"level": str}).set_index(list(index))


@pytest.mark.parametrize("name", TRIALS)
def test_trials_match_lme4(name, data, device, snakemake, tmp_path):
    table, trait, unit, models = TRIALS[name]
    folder = data / "statgen" / name
    config = {
        "device": device,
        "phenotypes": {"path": str(folder / table)},
        "models": {key: {"traits": [trait], **model} for key, model in models.items()},
    }
    snakemake(tmp_path, config)

    for model in models:
        ours, theirs = tmp_path / "results/models" / model, f"{folder}/expected/lme4_{model}"
        expected = read(f"{theirs}.varcomp.tsv", "component").estimate.rename({"Residual": "residual"})
        criterion = expected.pop("REML_criterion")
        variances = read(ours / "components.tsv", "component").variance / unit**2
        assert set(variances.index) == set(expected.index)
        allowed = np.maximum(1e-3 * expected, 1e-6 * expected.sum())
        assert ((variances[expected.index] - expected).abs() <= allowed).all()

        fixed, blues = read(ours / "fixed.tsv", "term"), read(f"{theirs}.blue.tsv", "term")
        as_in_r = [
            re.sub(r"\[(T\.)?|\]", "", term).replace("Intercept", "(Intercept)") for term in fixed.index
        ]
        assert as_in_r == list(blues.index)
        np.testing.assert_allclose(fixed.estimate / unit, blues.estimate, atol=1e-3 * blues.se.min(), rtol=0)
        np.testing.assert_allclose(fixed.standard_error / unit, blues.se, rtol=1e-3)

        random = read(ours / "random.tsv", "component", "level").estimate / unit
        blups = read(f"{theirs}.blup.tsv", "component", "level").blup
        assert sorted(random.index) == sorted(blups.index)
        deviations = np.sqrt(np.maximum(expected, 1e-6 * expected.sum()))
        assert (random - blups).abs().div(deviations, level="component").max() < 1e-3

        fit = read(ours / "fit.tsv", "trait").loc[trait]
        change_of_units = 2 * (fit.records - len(fixed)) * np.log(unit)
        assert fit.reml_criterion - change_of_units == pytest.approx(criterion, abs=1e-3)


def test_mouse_heritability_matches_gemma(data, device, snakemake, tmp_path):
    folder = data / "statgen/mouse_hs1940"
    markers = read(folder / "expected/gemma_CD8.assoc.txt.gz", "rs").index
    (tmp_path / "markers.txt").write_text("\n".join(markers) + "\n")
    config = {
        "device": device,
        "genotypes": {
            "path": str(folder / "mouse_hs1940.bed"),
            "min_maf": 0,
            "grm": "centered",
            "grm_markers": "markers.txt",
        },
        "phenotypes": {"path": str(folder / "pheno.tsv"), "id": "IID"},
        "models": {"h2": {"traits": ["CD8"], "formula": "1 + (1|genomic)"}},
    }
    snakemake(tmp_path, config, "results/models/h2/components.tsv")

    gemma = read(folder / "expected/gemma_null_models.tsv", "run").loc["CD8"]
    ours = read(tmp_path / "results/models/h2/components.tsv", "component")
    # GEMMA prints six digits.
    np.testing.assert_allclose(ours.variance, [gemma.vg, gemma.ve], rtol=2e-5)
    assert ours.proportion["genomic"] == pytest.approx(gemma.pve, rel=2e-5)
    assert ours.proportion_standard_error["genomic"] == pytest.approx(gemma.se_pve, rel=2e-5)
    random = read(tmp_path / "results/models/h2/random.tsv", "level")
    assert len(random) == 1940  # 530 of the mice have no record
    assert (random.standard_error > 0).all()
