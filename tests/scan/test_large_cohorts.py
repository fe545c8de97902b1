"""The mixed model that forms no matrix, against the exact one."""

import numpy as np
import pandas as pd
import pytest

from warploci.device.select import download, use
from warploci.genotypes.relationship import relationship_matrix
from warploci.genotypes.streamed import StreamedRelationship
from warploci.scan import relatedness
from warploci.scan.api import scan_markers
from warploci.simulate.cohort import polygenic_values, simulate_families


@pytest.fixture(scope="module")
def study():
    random = np.random.default_rng(2)
    genotypes = simulate_families(250, 3, 1500, chromosomes=10).genotypes(0.01)
    genetic, site = polygenic_values(genotypes.dosages(), 2, random), random.random(750) < 0.3
    y = genetic[:, 0] + site * genetic[:, 1] + random.normal(size=750) * (1 + site)
    return genotypes, pd.DataFrame(
        {"id": genotypes.samples, "y": y, "site": site.astype(float), "age": random.normal(size=750)}
    )


def test_streamed_products_equal_the_matrix(study, device):
    genotypes, vectors = study[0], np.random.default_rng(0).normal(size=(750, 2))
    first = np.arange(1500) < 400
    with use(device) as chosen:
        found = StreamedRelationship(genotypes, True, chosen).times(
            chosen.upload(vectors), first.astype(int), np.array([1, 5])
        )
    for n, part in enumerate((genotypes.subset(markers=~first), genotypes)):
        expected = relationship_matrix(part, "scaled", device="cpu") @ vectors[:, n] * part.shape[0]
        np.testing.assert_allclose(
            download(found)[:, n], expected, atol=1e-6 * abs(expected).max()
        )  # 24 bits


@pytest.mark.parametrize("test", ["gwas", "dominance", "gxe"])
@pytest.mark.parametrize("repeated", [False, True])
def test_matrix_free_is_close_to_exact(study, device, test, repeated):
    genotypes, records = study
    if repeated:
        again = records[::2].assign(y=records["y"] + np.random.default_rng(1).normal(size=750))
        records = pd.concat([records, again])
    options = {
        "tests": test,
        "traits": "y",
        "covariates": ["age", "site"],
        "environment": "site",
        "device": device,
    }
    exact, free = (
        scan_markers(genotypes, records, mixed_model=kind, **options).tables[test]["y"]
        for kind in ("exact", "matrix_free")
    )
    z, other = (np.nan_to_num(table["beta"] / table["standard_error"]) for table in (exact, free))
    # Each marker's variance is taken from a constant share, which among 750 relatives is off by several
    # percent.
    assert np.corrcoef(z, other)[0, 1] > 0.99
    assert np.mean(other**2) / np.mean(z**2) == pytest.approx(1, abs=0.06)


def test_the_size_decides(study, monkeypatch, caplog):
    monkeypatch.setattr(relatedness, "MOST_EXACT_SAMPLES", 749)
    caplog.set_level("INFO", "warploci")
    scan_markers(*study, traits="y", markers=["marker1"], device="cpu")
    assert "forms no matrix" in caplog.text
