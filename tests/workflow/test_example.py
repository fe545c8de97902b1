"""The example, from `warploci init` to its tree, finds what was planted."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from warploci import read_genotypes
from warploci.cli import main

pytestmark = pytest.mark.workflow


def run(project, *arguments):
    command = [sys.executable, "-m", "snakemake", "--cores", "all", "--scheduler", "greedy", *arguments]
    done = subprocess.run(command, cwd=project, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def project(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "my project"
    main(["init", str(folder)])
    run(folder, "--config", f"device={device}")
    return folder


def test_calls_are_the_true_genotypes(project):
    truth, calls = (
        read_genotypes(project / name)
        for name in ("resources/true_genotypes.tsv", "results/variants/cohort.vcf.gz")
    )
    assert calls.markers["marker"].tolist() == truth.markers["marker"].tolist()
    assert calls.samples.tolist() == truth.samples.tolist()
    assert (calls.dosages() == truth.dosages()).mean() > 0.98


def test_the_findings_are_the_planted_effects(project):
    hits, planted = (
        pd.read_table(project / name) for name in ("results/scans/main/hits.tsv.gz", "resources/planted.tsv")
    )
    found = hits[hits["significant"]].merge(planted, how="outer", on=["test", "marker1", "marker2"])
    assert len(found) == 3
    assert (abs(found["beta_x"] - found["beta_y"]) < 2 * found["standard_error"]).all()


def test_the_joint_model_holds_them_and_is_drawn(project):
    effects, planted = (
        pd.read_table(project / name)
        for name in ("results/scans/main/joint_effects.tsv", "resources/planted.tsv")
    )
    kinds = {"gwas": "additive", "gxe": "additive_x_environment", "epistasis": "epistasis"}
    strong = effects[effects["marker1"].notna() & (effects["term_p_value"] < 1e-3)]
    assert set(zip(strong["kind"], strong["marker1"], strict=True)) == set(
        zip(planted["test"].map(kinds), planted["marker1"], strict=True)
    )
    assert len(list((project / "results/scans/main/plots").glob("*.png"))) == 7


def test_the_residual_variance_is_near_the_truth(project):
    components = pd.read_table(project / "results/models/heritability/components.tsv", index_col="component")
    assert components.loc["genomic", "proportion"] > 0.2
    # 0.49 of noise, and what the interaction with the environment adds.
    assert 0.45 < components.loc["residual", "variance"] < 1.1


def test_relatives_are_found(project):
    pairs = pd.read_table(project / "results/genotypes/kinship.tsv.gz").query("kinship > 0.177")
    assert np.mean(pairs["sample1"].str[:3] == pairs["sample2"].str[:3]) > 0.9
    splits = pd.read_table(project / "results/trees/cohort/splits.tsv").query("probability > 0.5")
    clades = [taxa.split(",") for taxa in splits["taxa"]]
    assert sum(len(taxa) == 8 and len({name[:3] for name in taxa}) == 1 for taxa in clades) >= 10


AFTER_QC = {"principal_components", "kinship", "choose_tree_markers", "infer_tree"}
FINDINGS = {"findings_main", "plots_main"}
AFTER_SCANS = {"scan_hits"} | FINDINGS
SCANS = {"scan_main_gwas", "scan_main_gxe", "scan_main_epistasis"}


@pytest.mark.parametrize(
    ("keys", "value", "rules"),
    [
        (["device"], "auto", set()),
        (["genotypes", "components"], 3, {"principal_components"}),
        (["scans", "main", "max_pair_r2"], 0.2, {"scan_main_epistasis"} | AFTER_SCANS),
        (["scans", "main", "gxe_errors"], "classical", {"scan_main_gxe"} | AFTER_SCANS),
        (["scans", "main", "clump_r2"], 0.2, FINDINGS),
        (
            ["scans", "main", "permutations"],
            99,
            {rule.replace("scan", "permute") for rule in SCANS} | FINDINGS,
        ),
        (["trees", "cohort", "generations"], 900, {"infer_tree"}),
        (["genotypes", "min_maf"], 0.1, {"genotype_qc", "fit_model"} | AFTER_QC | SCANS | AFTER_SCANS),
    ],
)
def test_a_changed_setting_reruns_just_what_it_affects(project, keys, value, rules):
    config = section = yaml.safe_load((project / "config/config.yaml").read_text())
    for key in keys[:-1]:
        section = section[key]
    section[keys[-1]] = value
    (project / "changed.yaml").write_text(yaml.safe_dump(config))
    planned = run(project, "--dry-run", "--configfile", "changed.yaml")
    assert (
        set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", planned, re.MULTILINE)) - {"project", "all"}
        == rules
    )


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="already holds"):
        main(["init", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_doctor(device, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["doctor"])
    assert re.search(rf"^{device.upper()} .*: kernels work", capsys.readouterr().out, re.MULTILINE)
