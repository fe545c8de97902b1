"""The default tests are calibrated on closely related mice, where a plain regression is far from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from warploci import quality_control, read_genotypes, scan_markers
from warploci.simulate.cohort import polygenic_values, simulate_families


def calibration(p_values):
    """Lambda, and how many times its nominal rate p < 0.001 occurs."""
    p_values = p_values[~np.isnan(p_values)]
    return stats.chi2.isf(np.median(p_values), 1) / stats.chi2.isf(0.5, 1), np.mean(p_values < 1e-3) / 1e-3


@pytest.fixture(scope="module")
def mice(data):
    """Every third mouse, traits from the odd chromosomes, and the markers of two even ones."""
    genotypes = read_genotypes(data / "statgen/mouse_hs1940/mouse_hs1940.bed").subset(
        samples=slice(0, None, 3)
    )
    genotypes, random = quality_control(genotypes, device="cpu").genotypes, np.random.default_rng(1)
    chromosomes, samples = genotypes.markers["chromosome"].astype(int).to_numpy(), genotypes.shape[1]
    causal, wet = genotypes.dosages()[chromosomes % 2 == 1], random.random((samples, 1)) < 0.3
    values = polygenic_values(causal, 50, random) + random.normal(size=(samples, 50)) * (1 + wet)
    values += 0.7 * wet * polygenic_values(causal, 50, random)
    records = pd.DataFrame(values).add_prefix("y").assign(id=genotypes.samples, wet=wet[:, 0].astype(int))
    return genotypes, records, genotypes.markers["marker"][np.isin(chromosomes, (2, 4))].tolist()


@pytest.mark.parametrize("test", ["gwas", "gxe"])
def test_defaults_are_calibrated(mice, test):
    genotypes, records, tested = mice

    def scan(**settings):
        options = {
            "tests": test,
            "covariates": "wet",
            "environment": "wet",
            "markers": tested,
            "device": "cpu",
        }
        return calibration(
            pd.concat(scan_markers(genotypes, records, **options, **settings).tables[test].values())[
                "p_value"
            ].to_numpy()
        )

    inflation, excess = scan()
    assert 0.9 < inflation < 1.1
    assert 0.5 < excess < 2
    assert scan(relatedness="none", gxe_errors="classical")[0] > 1.3


def test_gxe_is_calibrated_when_environments_resemble_each_other():
    random, genotypes = np.random.default_rng(3), simulate_families(150, 1, 4000).genotypes()
    values = random.normal(size=(150, 2)) @ random.normal(size=(2, 12)) + random.normal(size=(150, 12))
    sites = np.tile([f"site{n}" for n in range(12)], 150)
    records = pd.DataFrame({"id": genotypes.samples.repeat(12), "site": sites, "y": values.ravel()})
    found = scan_markers(
        genotypes, records, tests="gxe", environment="site", relatedness="none", device="cpu"
    )
    p_values = found.tables["gxe"]["y"]["p_value"]
    assert 0.5 < (p_values < 0.01).mean() / 0.01 < 1.6
    assert (p_values < 1e-4).sum() <= 2


@pytest.mark.parametrize(("cases", "mixed_model"), [(0, "exact"), (0, "matrix_free"), (0.3, "exact")])
def test_relatives_in_environments_that_resemble_each_other(cases, mixed_model):
    """Three factors, half heritable, with their own loading in each of four environments."""
    families, random = (
        simulate_families(24, 8, 4000, chromosomes=2, morgans=400, seed=3),
        np.random.default_rng(1),
    )
    genotypes, traits = families.genotypes(), 8
    genetic = polygenic_values(families.dosages[:2000], 3 * traits, random).T.reshape(traits, 3, -1).mT
    factors = genetic + random.normal(size=genetic.shape)
    values = factors @ random.normal(size=(traits, 3, 4)) + random.normal(size=(traits, genetic.shape[1], 4))
    values = values.reshape(traits, -1).T
    values = 1 * (values > np.quantile(values, 1 - cases, axis=0)) if cases else values
    records = pd.DataFrame(values).add_prefix("y")
    records = records.assign(id=np.repeat(genotypes.samples, 4), site=list("abcd") * genetic.shape[1])
    settings = {
        "environment": "site",
        "mixed_model": mixed_model,
        "markers": genotypes.markers["marker"][2000:],
    }
    found = scan_markers(genotypes, records, tests="gxe", device="cpu", threads=1, **settings)
    p_values = pd.concat(found.tables["gxe"].values())["p_value"]
    assert 0.45 < p_values.median() < 0.55
    assert 0.5 < (p_values < 0.01).mean() / 0.01 < 1.3
