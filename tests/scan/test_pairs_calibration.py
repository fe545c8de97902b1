"""Default scans of pairs on the real mice: calibrated, and screened without loss."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from warploci.formats.plink import read_plink
from warploci.scan.api import scan_markers
from warploci.simulate.cohort import polygenic_values


def mice_with_traits(data, mice, traits, heritability=0.5):
    """Polygenic traits with no effect on the first eight chromosomes; and those chromosomes' markers."""
    random = np.random.default_rng(1)
    genotypes = read_plink(data / "statgen/mouse_hs1940/mouse_hs1940.bed").subset(samples=slice(mice))
    genotypes = genotypes.subset(
        markers=np.flatnonzero(abs(genotypes.dosages().mean(axis=1) - 1) < 0.98)[::2]
    )
    tested = genotypes.markers["chromosome"].astype(int).to_numpy() <= 8
    values = np.sqrt(heritability) * polygenic_values(genotypes.dosages()[~tested], traits, random)
    values += np.sqrt(1 - heritability) * random.normal(size=values.shape)
    records = pd.DataFrame(values).add_prefix("t").assign(id=genotypes.samples)
    return genotypes, records, genotypes.markers["marker"][tested].to_numpy()


def pooled(genotypes, records, markers, count, tests="epistasis", **settings):
    chosen = markers[np.linspace(0, len(markers) - 1, count).astype(int)]
    found = scan_markers(genotypes, records, tests=tests, markers=list(chosen), device="cpu", **settings)
    return pd.concat(found.tables[tests].values())


def inflation(p_values):
    return stats.chi2.isf(np.median(p_values), 1) / stats.chi2.isf(0.5, 1)


@pytest.fixture(scope="module")
def mice(data):
    return mice_with_traits(data, 600, 50)


def test_the_median_is_calibrated(mice):
    assert 0.9 < inflation(pooled(*mice, 40, report_p=1)["p_value"]) < 1.1
    assert inflation(pooled(*mice, 40, report_p=1, relatedness="none")["p_value"]) > 1.3


def test_the_tail_is_calibrated_and_screened_without_loss(mice):
    genotypes, records, markers = mice
    every = pooled(genotypes, records[["id", "t0"]], markers, 200, report_p=1)
    assert 0.5 < len(pooled(*mice, 200, report_p=1e-4)) / (1e-4 * 50 * len(every)) < 2
    screened = pooled(genotypes, records[["id", "t0"]], markers, 200, report_p=0.01)
    assert len(screened) > 50
    pd.testing.assert_frame_equal(screened, every[every["p_value"] <= 0.01], rtol=1e-7)
