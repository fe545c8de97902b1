"""Scans of pairs as jobs: against BOOST, in shards, and killed and resumed."""

import logging
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from warploci.formats.cohort import save_cohort
from warploci.formats.plink import read_plink, write_plink
from warploci.scan.stage import run_scan
from warploci.simulate.cohort import simulate_unrelated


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


SETTINGS = {"traits": ["y"], "relatedness": "none", "report_p": 1e-3}
JOB = f"""
import os, sys
from warploci.scan import stage
from warploci.scan.pairs import store
add, store.SAVE_SECONDS = store.Progress.add, float(sys.argv[2])
def add_until_killed(self, patch):
    add(self, patch)
    if self.done == 2:
        os.kill(os.getpid(), int(sys.argv[1]))
store.Progress.add = add_until_killed
files = {{"cohort": "cohort.parquet"}}, {{"path": "traits.tsv"}}
stage.run_scan("epistasis", *files, {SETTINGS}, "out/parts/hits", device="cpu", threads=1)
"""


@pytest.mark.parametrize(
    ("kill", "save_seconds", "change"),
    [(signal.SIGTERM, 1e9, {}), (signal.SIGKILL, 0, {}), (signal.SIGTERM, 1e9, {"max_pair_r2": 1e-3})],
)
def test_a_killed_job_resumes_unless_something_changed(
    tmp_path, monkeypatch, caplog, kill, save_seconds, change
):
    monkeypatch.chdir(tmp_path)
    genotypes = simulate_unrelated(200, 3200)
    write_plink(tmp_path / "cohort.bed", genotypes)
    save_cohort(tmp_path / "cohort.parquet", read_plink(tmp_path / "cohort.bed"))
    traits = pd.DataFrame({"IID": genotypes.samples, "y": np.random.default_rng(0).normal(size=200)})
    traits.to_csv("traits.tsv", sep="\t", index=False)
    assert subprocess.run([sys.executable, "-c", JOB, str(int(kill)), str(save_seconds)]).returncode == -kill
    tables = []
    for _ in range(2):
        with caplog.at_level(logging.INFO, "warploci"):
            files = {"cohort": "cohort.parquet"}, {"path": "traits.tsv"}
            run_scan("epistasis", *files, SETTINGS | change, "out/parts/hits", device="cpu", threads=2)
        tables.append(pd.read_table("out/epistasis/y.tsv.gz"))
    assert caplog.text.count("resuming after 2 patches") == (not change)
    assert len(tables[0]) > 500
    pd.testing.assert_frame_equal(*tables, rtol=1e-8)
