"""The profile on a real Slurm, judged by Slurm's own records."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from warploci.cli import main

pytestmark = pytest.mark.workflow

PRIVATE_SLURM = ["bash", str(Path(__file__).parents[2] / "cluster/private_slurm.sh")]
UNAVAILABLE = 69
# If it finds no job finished, Snakemake sleeps 10 s longer. So each look at the queue waits for the jobs.
PATIENT_SQUEUE = """#!/bin/sh
PATH=${PATH#*:}
while [ -n "$(squeue --noheader)" ]; do sleep 0.3; done
exec squeue "$@"
"""
GPU_RULES = {
    *("call_variants", "genotype_qc", "principal_components", "kinship", "relationship_matrix", "fit_model"),
    *("scan_main_gwas", "scan_main_gxe", "scan_main_epistasis", "findings_main", "infer_tree"),
}
CPU_RULES = {
    *("copy_reference", "build_mapping_index", "map_reads", "convert_genotypes", "choose_tree_markers"),
    *("scan_hits", "plots_main"),
}


@pytest.fixture(scope="module", autouse=True)
def _slurm_starts():
    done = subprocess.run([*PRIVATE_SLURM, "sinfo"], text=True, capture_output=True, timeout=200)
    if done.returncode == UNAVAILABLE:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def project(tmp_path):
    """A new project, with the profile's lines for partitions and for a cluster without accounting."""
    main(["init", str(tmp_path)])
    profile = tmp_path / "cluster/config.yaml"
    profile.write_text(re.sub(r"^# (?=slurm-)", "", profile.read_text(), flags=re.MULTILINE))
    update(profile, {"slurm-init-seconds-before-status-checks": 1})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/squeue").write_text(PATIENT_SQUEUE)
    (tmp_path / "bin/squeue").chmod(0o755)
    return tmp_path


def update(path, changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def submit(project, succeeds=True, seconds=600):
    """What Snakemake printed, and Slurm's jobs in order. At a timeout, the cluster ends with its script."""
    typed = "snakemake --profile cluster; status=$?; scontrol --oneliner show job > jobs.txt; exit $status"
    path = os.pathsep.join([str(project / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    with (project / "printed.txt").open("w") as file:
        done = subprocess.run(
            [*PRIVATE_SLURM, "sh", "-c", typed],
            cwd=project,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            timeout=seconds,
        )
    printed = (project / "printed.txt").read_text()
    assert (done.returncode == 0) == succeeds, printed
    lines = (project / "jobs.txt").read_text().splitlines()
    jobs = pd.DataFrame(dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if line)
    jobs["rule"] = jobs["Comment"].str.replace(r"^rule_|_wildcards_.*", "", regex=True)
    return printed, jobs.sort_values("JobId", key=pd.to_numeric)


@pytest.mark.parametrize("samples", [12, pytest.param(96, marks=pytest.mark.slow)])
def test_the_example_runs_and_only_gpu_rules_ask_for_gpus(project, samples):
    sheet = project / "resources/samples.tsv"
    pd.read_table(sheet).iloc[:: 96 // samples].to_csv(sheet, sep="\t", index=False)
    tree = {"alignment": "genotypes", "generations": 1000}
    update(project / "config/config.yaml", {"device": "gpu", "trees": {"cohort": tree}})
    # The cards are stand-ins, so the jobs that get one work on the CPU. Their requests stay as they are.
    update(
        project / "cluster/config.yaml", {"set-resources": {rule: {"device": "cpu"} for rule in GPU_RULES}}
    )
    _, jobs = submit(project, seconds=600 + 15 * samples)

    assert set(jobs["JobState"]) == {"COMPLETED"}
    asked = jobs["TresPerJob"].notna()
    assert set(jobs["rule"][asked]) == GPU_RULES
    assert set(jobs["rule"][~asked]) == CPU_RULES
    assert jobs["TresPerJob"][asked].str.fullmatch("gres.gpu.1").all()
    assert jobs["Partition"].tolist() == ["gpu" if each else "cpu" for each in asked]
    assert "UNLIMITED" not in set(jobs["TimeLimit"])
    assert "0" not in set(jobs["MinMemoryNode"])

    (record,) = (yaml.safe_load(path.read_text()) for path in project.glob("results/runs/*.json"))
    assert {job["slurm_job"] for job in record["jobs"].values()} == set(jobs["JobId"])
    assert len(pd.read_table(project / "results/genotypes/samples.tsv")) == samples


def folds(project, **sequences):
    for name, text in sequences.items():
        (project / f"{name}.fa").write_text(text)
    config = {"device": "cpu", "folds": {name: {"sequences": f"{name}.fa"} for name in sequences}}
    (project / "config/config.yaml").write_text(yaml.safe_dump(config))


def test_a_job_killed_for_memory_is_retried_with_more_but_bad_input_is_not(project):
    folds(project, good=">a\nGGGGAAAACCCC\n", bad=">a\nGGGG!?AAAACCCC\n")
    short_at_first = {"fold_good": {"mem_mb": "10 if attempt == 1 else 2000"}}
    update(project / "cluster/config.yaml", {"set-resources": short_at_first})
    printed, jobs = submit(project, succeeds=False)

    assert jobs.query("rule == 'fold_bad'")["JobState"].tolist() == ["FAILED"]
    assert "ERROR bad.fa" in printed
    killed, retried = jobs.query("rule == 'fold_good'").itertuples()
    assert "exceeded memory limit" in Path(killed.StdOut).read_text().lower()
    assert retried.JobState == "COMPLETED"
    assert pd.Timedelta(retried.TimeLimit) > pd.Timedelta(killed.TimeLimit)
    assert "((((....))))" in (project / "results/folds/good.tsv").read_text()


@pytest.mark.slow
def test_a_type_of_card_is_asked_for_by_gpu_jobs_alone(project):
    folds(project, large=">a\nGGGGAAAACCCC\n", small=">a\nGGGGAAAACCCC\n")
    site = {
        "default-resources": {"gpu_model": "standin", "gpu": 0},
        "set-resources": {"fold_large": {"gpu": 1}},
    }
    update(project / "cluster/config.yaml", site)
    jobs = submit(project)[1].sort_values("rule")
    assert jobs["TresPerJob"].str.removeprefix("gres").str[1:].tolist() == ["gpu:standin:1", "gpu:standin:0"]
    assert jobs["Partition"].tolist() == ["gpu", "cpu"]


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_is_retried(project):
    """Slurm's least limit is a minute. Only the first attempt dawdles."""
    folds(project, good=">a\nGGGGAAAACCCC\n")
    with (project / "Snakefile").open("a") as snakefile:
        snakefile.write("\nshell('[ x${{SLURM_JOB_ID-}} != x1 ] || sleep 300')\n")
    update(
        project / "cluster/config.yaml", {"set-resources": {"fold_good": {"runtime": "attempt * attempt"}}}
    )
    _, jobs = submit(project)
    assert jobs["JobState"].tolist() == ["TIMEOUT", "COMPLETED"]
