"""Expression as traits and as predictors, and dominance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from references import assert_printed_digits
from warploci.scan import api
from warploci.scan.api import scan_markers
from warploci.simulate.cohort import polygenic_values, simulate_families


@pytest.mark.workflow
def test_eqtl_equal_matrix_eqtl(data, snakemake, device, tmp_path):
    yeast = data / "statgen/yeast_eqtl"
    answer, places = pd.read_table(yeast / "expected/matrixeqtl.tsv.gz"), pd.read_table(yeast / "map.tsv")
    # The data has no gene positions, so each transcript is put at its best marker.
    best = (
        answer.loc[answer.groupby(answer.columns[1])[answer.columns[4]].idxmin()]
        .iloc[:, :2]
        .set_axis(["marker", "trait"], axis=1)
    )
    best.merge(places).drop(columns="marker").to_csv(tmp_path / "genes.csv", index=False)
    scan = {
        "traits": "all",
        "relatedness": "none",
        "missing_calls": "mean",
        "missing_traits": "mean",
        "report_p": 1e-3,
    }
    genotypes = {"path": str(yeast / "genotypes.tsv"), "map": str(yeast / "map.tsv"), "components": 0}
    config = {
        "device": device,
        "genotypes": genotypes | {"max_variant_missing": 1, "max_sample_missing": 1},
        "phenotypes": {"path": str(yeast / "expression.tsv"), "id": "id"},
        "scans": {"eqtl": scan | {"trait_map": "genes.csv", "cis_distance": 0}},
    }
    snakemake(tmp_path, config, "results/scans/eqtl/hits.tsv.gz")
    hits = pd.read_table(tmp_path / "results/scans/eqtl/hits.tsv.gz").set_index(["marker1", "trait"])
    assert len(hits) == len(answer) == 1972
    found = hits.loc[pd.MultiIndex.from_frame(answer.iloc[:, :2])]
    assert_printed_digits(found[["beta", "p_value", "fdr"]], answer[["beta", "pvalue", "FDR"]])
    assert set(hits.index[hits["cis_trans"] == "cis"]) >= set(map(tuple, best.to_numpy()))
    assert (hits["cis_trans"] == "trans").sum() > 1500


@pytest.mark.parametrize("relatedness", ["none", "loco"])
def test_hits_are_the_same_without_tables(device, relatedness, monkeypatch):
    random, genotypes = np.random.default_rng(0), simulate_families(30, 5, 300).genotypes(0.01)
    values = polygenic_values(genotypes.dosages()[::40], 12, random) + random.normal(size=(150, 12))
    records = pd.DataFrame(values).add_prefix("gene").assign(id=genotypes.samples)
    options = {"relatedness": relatedness, "report_p": 1e-2, "device": device}
    with_tables = scan_markers(genotypes, records, **options)
    monkeypatch.setattr(api, "MOST_TRAIT_TABLES", 11)
    without = scan_markers(genotypes, records, **options)
    assert (len(with_tables.tables["gwas"]), len(without.tables["gwas"])) == (12, 0)
    assert len(without.hits) > 40
    pd.testing.assert_frame_equal(without.hits, with_tables.hits, rtol=1e-7)


@pytest.mark.workflow
def test_predictors_in_any_units_need_no_genotypes(snakemake, device, tmp_path):
    random, ids = np.random.default_rng(4), [f"s{n}" for n in range(80)]
    levels = pd.DataFrame(
        random.normal([1e7, -9, 0], [1, 3, 1e-6], (80, 3)), columns=["big", "negative", "tiny"]
    )
    levels.loc[3, "big"] = np.nan
    records = pd.DataFrame(
        {"id": ids, "wet": np.arange(80) % 2, "y": random.normal(size=80) + levels["tiny"] * 1e6}
    )
    levels.set_axis(ids).iloc[::-1].to_csv(tmp_path / "levels.csv")
    records.to_csv(tmp_path / "traits.csv", index=False)
    scan = {"traits": ["y"], "predictors": "levels.csv", "relatedness": "none", "tests": ["gwas", "gxe"]}
    config = {
        "device": device,
        "phenotypes": {"path": "traits.csv"},
        "scans": {"a": scan | {"environment": "wet", "gxe_errors": "classical"}},
    }
    snakemake(tmp_path, config)
    single, gxe = (
        pd.read_table(tmp_path / f"results/scans/a/{test}/y.tsv.gz", index_col="marker")
        for test in scan["tests"]
    )
    assert single["effect_allele_frequency"].isna().all()
    for name, x in (levels - levels.mean()).items():
        for table, columns in ((single, [x]), (gxe, [records["wet"], x, x * records["wet"]])):
            fit = sm.OLS(
                records["y"].to_numpy(), np.column_stack([np.ones(80), *columns]), missing="drop"
            ).fit()
            # Predictors are held in float32.
            np.testing.assert_allclose(
                table.loc[name, ["beta", "standard_error"]].astype(float),
                [fit.params[-1], fit.bse[-1]],
                rtol=1e-5,
            )


def test_dominance(device):
    genotypes = simulate_families(120, 1, 30, min_frequency=0.03).genotypes(0.05)
    y = np.random.default_rng(0).normal(size=120) + (genotypes.dosages()[0] == 1)
    records = pd.DataFrame({"id": genotypes.samples, "y": y})
    found = scan_markers(genotypes, records, tests="dominance", relatedness="none", device=device).tables[
        "dominance"
    ]["y"]
    assert 0 < found["beta"].isna().sum() < 10
    for g, row in zip(genotypes.dosages(), found.itertuples(), strict=True):
        if len(set(g[~np.isnan(g)])) < 3:
            assert np.isnan(row.p_value)
        else:
            fit = sm.OLS(y, np.column_stack([np.ones(120), g, g == 1]), missing="drop").fit()
            np.testing.assert_allclose(
                [row.beta, row.p_value, row.n], [fit.params[-1], fit.pvalues[-1], fit.nobs], rtol=1e-7
            )


def test_all_traits_leaves_out_what_cannot_be_scanned(caplog):
    genotypes = simulate_families(40, 1, 5).genotypes()
    records = pd.DataFrame({"id": genotypes.samples, "y": np.sin(np.arange(40)), "silent": 0.0, "note": "a"})
    assert list(scan_markers(genotypes, records, relatedness="none", device="cpu").tables["gwas"]) == ["y"]
    assert "constant or all but empty: 'silent'" in caplog.text
