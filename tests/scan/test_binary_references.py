"""Binary traits on the real mice: against PLINK through the workflow, and calibrated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from warploci.formats.plink import read_plink
from warploci.scan.api import scan_markers
from warploci.simulate.cohort import polygenic_values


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
    np.testing.assert_allclose(np.exp(found["beta"]), plink["OR"], rtol=2e-5)
    np.testing.assert_allclose(found["standard_error"], plink["LOG(OR)_SE"], rtol=2e-4)
    np.testing.assert_allclose(found["neg_log_10_p_value"], -np.log10(plink["P"]), rtol=4e-4, atol=1e-5)
