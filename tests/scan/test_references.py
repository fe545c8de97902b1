"""Scans through the workflow, against PLINK, GEMMA and R."""

import numpy as np
import pandas as pd
import pytest

from references import assert_printed_digits

pytestmark = pytest.mark.workflow


def mice_config(data, device, genotypes, scans):
    mice = data / "statgen/mouse_hs1940"
    return {
        "device": device,
        "genotypes": {"path": str(mice / "mouse_hs1940.bed"), "components": 0} | genotypes,
        "phenotypes": {"path": [str(mice / "pheno.tsv"), str(mice / "covar.tsv")], "id": "IID"},
        "scans": scans,
    }


@pytest.fixture(scope="module")
def expected(data):
    return lambda name: pd.read_table(data / "statgen/mouse_hs1940/expected" / name, sep=r"\s+")


@pytest.fixture(scope="module")
def linear(data, snakemake, device, tmp_path_factory):
    folder, plain = tmp_path_factory.mktemp("linear"), {"traits": ["CD8"], "relatedness": "none"}
    pairs = plain | {"tests": ["epistasis"], "min_cell_count": 0, "max_pair_r2": 1}
    pairs["markers"] = str(data / "statgen/mouse_hs1940/epistasis_snps.txt")
    single = {
        "tests": ["gwas", "gxe"],
        "covariates": ["female"],
        "environment": "female",
        "gxe_errors": "classical",
    }
    scans = {"single": plain | single, "all": pairs | {"report_p": 1}, "screened": pairs | {"report_p": 1e-3}}
    snakemake(folder, mice_config(data, device, {}, scans))
    return lambda name: pd.read_table(folder / "results/scans" / name)


@pytest.fixture(scope="module")
def mixed(data, snakemake, device, expected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    expected("gemma_CD8.assoc.txt.gz")["rs"].to_csv(folder / "grm.txt", index=False, header=False)
    expected("gemma_CD8_loco17.assoc.txt")["rs"].to_csv(folder / "17.txt", index=False, header=False)
    whole = {"relatedness": "all", "gxe_errors": "classical"}
    scans = {
        "all": whole | {"traits": ["CD8"], "tests": ["gwas", "gxe"], "environment": "female"},
        "covariate": whole | {"traits": ["MCH"], "covariates": ["female"]},
        "loco": {"traits": ["CD8"], "markers": "17.txt"},
    }
    snakemake(folder, mice_config(data, device, {"min_maf": 0, "grm_markers": "grm.txt"}, scans))
    return lambda name: pd.read_table(folder / "results/scans" / name)


@pytest.mark.parametrize(
    ("test", "answer"), [("gwas", "plink2.CD8.glm.linear.gz"), ("gxe", "plink2_gxe.CD8.glm.linear.gz")]
)
def test_linear_equals_plink(linear, expected, test, answer):
    plink = expected(answer)
    found = linear(f"single/{test}/CD8.tsv.gz").set_index("marker").loc[plink["ID"]]
    np.testing.assert_array_equal(found[["effect_allele", "n"]], plink[["A1", "OBS_CT"]])
    found["t"] = found["beta"] / found["standard_error"]
    assert_printed_digits(found[["beta", "standard_error", "t"]], plink[["BETA", "SE", "T_STAT"]])
    # PLINK's own t distribution is off in the seventh digit, which can tip the sixth. Ours is checked
    # elsewhere.
    assert_printed_digits(found["p_value"], plink["P"], own_error=2e-7)


def test_epistasis_equals_plink(linear, expected):
    plink = expected("plink19.epi.qt.gz").set_index(["SNP1", "SNP2"]).dropna()
    found = linear("all/epistasis/CD8.tsv.gz").set_index(["marker1", "marker2"])
    assert len(found) == len(plink)
    assert_printed_digits(found.loc[plink.index, ["beta", "statistic"]], plink[["BETA_INT", "STAT"]])


def test_the_screen_keeps_every_pair(linear):
    every, screened = linear("all/epistasis/CD8.tsv.gz"), linear("screened/epistasis/CD8.tsv.gz")
    assert len(screened) > 1000
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 1e-3], rtol=1e-8)


@pytest.mark.parametrize(
    ("table", "answer"),
    [
        ("all/gwas/CD8.tsv.gz", "gemma_CD8.assoc.txt.gz"),
        ("all/gxe/CD8.tsv.gz", "gemma_CD8_gxe.assoc.txt.gz"),
        ("covariate/gwas/MCH.tsv.gz", "gemma_MCH.assoc.txt.gz"),
        ("loco/gwas/CD8.tsv.gz", "gemma_CD8_loco17.assoc.txt"),
    ],
)
def test_mixed_model_equals_gemma(mixed, expected, table, answer):
    gemma = expected(answer)
    found = mixed(table).set_index("marker").loc[gemma["rs"]]
    np.testing.assert_allclose(found["neg_log_10_p_value"], -np.log10(gemma["p_wald"]), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(found["standard_error"], gemma["se"], rtol=1e-4)


def test_the_top_hit_has_no_position(mixed):
    top = mixed("all/hits.tsv.gz").iloc[0]
    assert (top["marker1"], top["test"], top["significant"]) == ("mCV22965443", "gwas", True)


def test_many_environments_equal_r(data, snakemake, device, tmp_path):
    barley = data / "statgen/barley_gxe"
    scan = {"traits": ["yield"], "tests": ["gxe"], "environment": "env", "relatedness": "none"}
    config = {
        "device": device,
        "genotypes": {"path": str(barley / "genotypes.tsv"), "map": str(barley / "map.tsv"), "components": 0},
        "phenotypes": {"path": str(barley / "traits.tsv"), "id": "gen"},
        "scans": {"main": scan | {"gxe_errors": "classical", "repeats": "independent"}},
    }
    config["genotypes"] |= {"max_variant_missing": 1, "max_sample_missing": 1}
    snakemake(tmp_path, config)
    found = pd.read_table(tmp_path / "results/scans/main/gxe/yield.tsv.gz")
    answer = pd.read_table(barley / "expected/lm_marker_by_env.tsv")
    np.testing.assert_array_equal(found[["marker", "n", "df"]], answer[["marker", "n", "df_gxe"]])
    assert_printed_digits(found[["statistic", "p_value"]], answer[["F_gxe", "p_gxe"]])
