"""Scans of pairs as jobs: against BOOST, and in shards."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def scans(data, snakemake, device, tmp_path_factory):
    folder, mice = tmp_path_factory.mktemp("pairs"), data / "statgen/mouse_hs1940"
    plain = {"tests": ["epistasis"], "relatedness": "none", "markers": str(mice / "epistasis_snps.txt")}
    boost = plain | {"traits": ["CD8_high"], "pair_test": "genotypic", "min_cell_count": 0, "max_pair_r2": 1}
    both = plain | {"traits": ["CD8", "CD8_high"], "report_p": 1e-3, "max_rows": 700}
    config = {
        "device": device,
        "genotypes": {"path": str(mice / "mouse_hs1940.bed"), "components": 0},
        "phenotypes": {"path": str(mice / "pheno.tsv"), "id": "IID"},
        "scans": {
            "all": boost | {"report_p": 1},
            "screened": boost,
            "whole": both,
            "shared": both | {"shards": 3},
        },
    }
    snakemake(folder, config, *(f"results/scans/{name}/hits.tsv.gz" for name in config["scans"]))
    return folder / "results/scans"


@pytest.mark.workflow
def test_case_control_equals_boost(scans, data):
    plink = pd.read_table(data / "statgen/mouse_hs1940/expected/plink19_boost.epi.cc.gz", sep=r"\s+")
    every, screened = (
        pd.read_table(scans / name / "epistasis/CD8_high.tsv.gz") for name in ("all", "screened")
    )
    found = every.set_index(["marker1", "marker2"]).loc[zip(plink["SNP1"], plink["SNP2"], strict=True)]
    assert len(every) == len(plink)
    np.testing.assert_array_equal(found["df"], plink["DF"])
    # PLINK prints six digits, and stops its proportional fitting a little early.
    np.testing.assert_allclose(found["statistic"], plink["STAT"], rtol=5e-6, atol=5e-5)
    assert len(screened) > 100
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 1e-5], rtol=1e-8)


@pytest.mark.workflow
@pytest.mark.parametrize("table", ["hits.tsv.gz", "epistasis/CD8.tsv.gz", "epistasis/CD8_high.tsv.gz"])
def test_shards_change_nothing(scans, table):
    whole, shared = (pd.read_table(scans / name / table) for name in ("whole", "shared"))
    assert len(whole) == 700
    pd.testing.assert_frame_equal(shared, whole, rtol=1e-8)
    assert not list(scans.glob("*/parts/.*"))
