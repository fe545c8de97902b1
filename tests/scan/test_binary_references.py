"""Binary traits against PLINK through the workflow, and calibrated under known nulls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from warploci.formats.genotypes import Genotypes
from warploci.formats.plink import read_plink
from warploci.scan.api import scan_markers
from warploci.simulate.cohort import polygenic_values, simulate_families


@pytest.mark.workflow
def test_logistic_equals_plink(data, snakemake, device, tmp_path):
    mice = data / "statgen/mouse_hs1940"
    config = {
        "device": device,
        "genotypes": {"path": str(mice / "mouse_hs1940.bed"), "components": 0},
        "phenotypes": {"path": [str(mice / "pheno.tsv"), str(mice / "covar.tsv")], "id": "IID"},
        "scans": {"main": {"traits": ["CD8_high"], "covariates": ["female"], "relatedness": "none"}},
    }
    table = "results/scans/main/gwas/CD8_high.tsv.gz"
    snakemake(tmp_path, config, table)
    plink = pd.read_table(mice / "expected/plink2.CD8_high.glm.logistic.hybrid.gz")
    found = pd.read_table(tmp_path / table).set_index("marker").loc[plink["ID"]]
    np.testing.assert_array_equal(found[["effect_allele", "n"]], plink[["A1", "OBS_CT"]])
    assert set(found["method"]) == {"wald"}
    # PLINK works in float32, and takes its standard errors from the step before the last.
    np.testing.assert_allclose(np.exp(found["beta"]), plink["OR"], rtol=1e-4)
    np.testing.assert_allclose(found["standard_error"], plink["LOG(OR)_SE"], rtol=2e-4)
    np.testing.assert_allclose(found["neg_log_10_p_value"], -np.log10(plink["P"]), rtol=4e-4, atol=1e-5)


def null_rows(genotypes, genetic, prevalence, test="gwas", **settings):
    """Pooled over liability-threshold traits, which also depend on the environment."""
    random = np.random.default_rng(11)
    exposure, site = random.normal(size=len(genetic)), random.choice(list("abcde"), len(genetic))
    liability = genetic + random.normal(size=genetic.shape) + 0.3 * exposure[:, None]
    records = pd.DataFrame(1 * (liability > np.quantile(liability, 1 - prevalence, axis=0))).add_prefix("y")
    settings |= {"traits": list(records), "covariates": "exposure", "device": "cpu", "threads": 1}
    records = records.assign(id=genotypes.samples, exposure=exposure, site=site)
    return pd.concat(scan_markers(genotypes, records, tests=test, **settings).tables[test].values())


def assert_rates(p_values, levels):
    for level in levels:
        assert 0.5 < (p_values.dropna() < level).mean() / level < 2, level


def inflation(p_values):
    return stats.chi2.isf(p_values.median(), 1) / stats.chi2.median(1)


def unrelated(samples, markers, rarest, commonest):
    random = np.random.default_rng(12)
    frequencies = np.geomspace(rarest, commonest, markers)[:, None]
    return Genotypes.from_array(random.binomial(2, frequencies, (markers, samples)).astype(np.float32))


@pytest.mark.parametrize(("rarest", "commonest"), [(0.002, 0.05), (0.05, 0.5)])
def test_one_case_in_a_hundred(rarest, commonest):
    rows = null_rows(unrelated(3000, 4000, rarest, commonest), np.zeros((3000, 36)), 0.01, relatedness="none")
    assert_rates(rows["p_value"], (1e-2, 1e-3, 1e-4))
    assert 0.9 < inflation(rows["p_value"]) < 1.1 or commonest < 0.1  # rare alleles have few p-values


@pytest.mark.parametrize(("test", "environment"), [("gxe", "exposure"), ("gxe", "site"), ("dominance", None)])
def test_other_tests_with_few_cases_and_carriers(test, environment):
    genotypes = unrelated(2000, 3000, 0.02, 0.4)
    rows = null_rows(genotypes, np.zeros((2000, 12)), 0.04, test, environment=environment, relatedness="none")
    for column in ("p_value", "p_joint")[: 1 + (test == "gxe")]:
        assert_rates(rows[column], (1e-2, 1e-3))


@pytest.mark.parametrize("prevalence", [0.5, 0.03])
def test_the_mice_are_calibrated(data, prevalence):
    """Chromosomes 12 to 19 have no effects, and are left out as one. Too few are independent for 1e-4."""
    mice = read_plink(data / "statgen/mouse_hs1940/mouse_hs1940.bed").subset(samples=slice(0, None, 2))
    mice = mice.subset(markers=abs(mice.dosages().mean(axis=1) - 1) < 0.98)
    chromosome = mice.markers["chromosome"].astype(int).to_numpy()
    mice = replace(mice, markers=mice.markers.assign(chromosome=np.minimum(chromosome, 12).astype(str)))
    genetic = polygenic_values(
        mice.dosages()[(chromosome > 0) & (chromosome < 12)], 30, np.random.default_rng(13)
    )
    p_values = null_rows(mice, genetic, prevalence, markers=mice.markers["marker"][chromosome >= 12])[
        "p_value"
    ]
    assert 0.9 < inflation(p_values) < 1.1
    assert_rates(p_values, (1e-2, 1e-3))


def test_large_families_are_calibrated_far_out():
    families = simulate_families(50, 12, 12_000, chromosomes=2, morgans=1500, seed=14)
    genotypes, genetic = (
        families.genotypes(),
        polygenic_values(families.dosages[:6000], 36, np.random.default_rng(15)),
    )
    p_values = null_rows(genotypes, genetic, 0.05, markers=genotypes.markers["marker"][6000:])["p_value"]
    assert 0.9 < inflation(p_values) < 1.1
    assert_rates(p_values, (1e-2, 1e-3, 1e-4))
