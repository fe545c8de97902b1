"""The genotype stage on the mice, against PLINK 2 and GEMMA."""

import numpy as np
import pandas as pd
import pytest

from references import assert_printed_digits, positioned_mice
from warploci.device.select import Device
from warploci.formats.grm import read_grm

pytestmark = pytest.mark.workflow


@pytest.fixture(scope="module")
def results(data, snakemake, device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mice")
    genotypes = {"path": positioned_mice(data, folder), "grm": "scaled", "write_grm": True, "kinship": True}
    snakemake(folder, {"device": device, "genotypes": genotypes | {"min_kinship": 0.3}})
    return folder / "results/genotypes"


@pytest.fixture(scope="module")
def plink(data):
    return lambda name, **options: pd.read_table(data / "statgen/mouse_hs1940/expected" / name, **options)


def test_variants(results, plink):
    found, hardy = pd.read_table(results / "variants.tsv.gz"), plink("plink2.hardy.gz")
    assert found["marker"].tolist() == hardy["ID"].tolist()
    assert found["kept"].sum() == 9113
    counts = plink("plink2.gcount.gz")[["HOM_REF_CT", "HET_REF_ALT_CTS", "TWO_ALT_GENO_CTS"]]
    np.testing.assert_array_equal(found[["homozygous_other", "heterozygous", "homozygous_effect"]], counts)
    assert_printed_digits(found["effect_allele_frequency"], plink("plink2.afreq.gz")["ALT_FREQS"])
    assert_printed_digits(found["missing_rate"], plink("plink2.vmiss.gz")["F_MISS"])
    assert_printed_digits(found["hwe_p"], hardy["P"])


def test_samples(results, plink):
    found, het = pd.read_table(results / "samples.tsv"), plink("plink2.het")
    assert_printed_digits(found["missing_rate"], plink("plink2.smiss")["F_MISS"])
    assert_printed_digits(found["inbreeding"], het["F"])
    np.testing.assert_allclose(found["heterozygosity"], 1 - het["O(HOM)"] / het["OBS_CT"], rtol=1e-8)


def test_kinship(results, plink):
    found, king = pd.read_table(results / "kinship.tsv.gz"), plink("plink2_king.kin0")
    np.testing.assert_array_equal(found[["sample1", "sample2", "markers"]], king[["IID1", "IID2", "NSNP"]])
    assert_printed_digits(found.iloc[:, 3:], king[["HETHET", "IBS0", "KINSHIP"]])


def test_relationship_matrix(results, plink):
    matrix = read_grm(results / "grm", 1940, Device())
    assert_printed_digits(matrix[:100, :100], plink("plink2_rel_100x100.tsv.gz", header=None))


def test_principal_components(results, plink):
    found, vectors = (
        pd.read_table(results / "pca.tsv").iloc[:, 1:],
        plink("plink2_pca.eigenvec.gz").iloc[:, 2:],
    )
    assert_printed_digits(found * np.sign((found * vectors).sum()), vectors)
    values = pd.read_table(results / "pca_eigenvalues.tsv")["eigenvalue"]
    assert_printed_digits(values, plink("plink2_pca.eigenval", header=None)[0])
