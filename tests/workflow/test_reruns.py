"""What a change recomputes, what a run records, and the workflow as a module."""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy
import pandas as pd
import pysam
import pytest
import yaml

from warploci.errors import DeviceError, InputError
from warploci.formats.checksums import note_checksum, noted_checksum
from warploci.formats.column_stamps import column_stamp
from warploci.jobs import job_log, met_bad_input

ROOT = Path(__file__).parents[2]
RESOURCES = ROOT / "resources"
SCAN = {"traits": ["yield"], "tests": ["gwas"], "relatedness": "none", "plots": False, "joint_model": False}
CONFIG = {
    "seed": 7,
    "device": "cpu",
    "genotypes": {"path": str(RESOURCES / "true_genotypes.tsv"), "components": 0},
    "phenotypes": {"path": "traits.tsv"},
    "models": {"trial": {"traits": ["yield"], "formula": "environment + (1|sample)"}},
    "scans": {"main": SCAN},
}
OF_THE_SCAN = ["scan_main_gwas", "scan_hits", "findings_main"]


def planned(printed):
    found = re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", printed, re.MULTILINE)
    return sorted(rule for rule in found if rule != "all")


@pytest.fixture(scope="module")
def finished(snakemake, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    shutil.copy(RESOURCES / "traits.tsv", folder)
    snakemake(folder, CONFIG)
    return folder


@pytest.fixture
def cohort(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def edit_traits(folder, edit):
    traits = pd.read_table(folder / "traits.tsv", dtype=str, keep_default_na=False)
    edit(traits).to_csv(folder / "traits.tsv", sep="\t", index=False)


@pytest.mark.workflow
def test_a_new_trait_runs_only_its_own_jobs(snakemake, cohort):
    edit_traits(cohort, lambda traits: traits.assign(height=traits.index))
    config = CONFIG | {"scans": {"main": SCAN, "new": SCAN | {"traits": ["height"]}}}
    assert planned(snakemake(cohort, config, "--dry-run")) == ["findings_new", "scan_hits", "scan_new_gwas"]


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("column", "rules", "arguments"),
    [
        ("environment", ["fit_model"], []),
        ("yield", ["fit_model", *OF_THE_SCAN], ["--rerun-triggers", "mtime"]),
    ],
)
def test_an_edited_column_reruns_the_jobs_that_use_it(snakemake, cohort, column, rules, arguments):
    edit_traits(cohort, lambda traits: traits.assign(**{column: traits[column].to_numpy()[::-1]}))
    assert planned(snakemake(cohort, CONFIG, "--dry-run", *arguments)) == sorted(rules)


@pytest.mark.workflow
def test_an_edit_is_seen_without_snakemakes_notes(snakemake, cohort):
    shutil.rmtree(cohort / ".snakemake")
    assert planned(snakemake(cohort, CONFIG, "--dry-run")) == []
    shutil.rmtree(cohort / ".snakemake")
    edit_traits(cohort, lambda traits: traits[1:])
    assert planned(snakemake(cohort, CONFIG, "--dry-run")) == sorted(["fit_model", *OF_THE_SCAN])


@pytest.mark.parametrize(
    ("edited", "every", "changes"),
    [
        ("IID\tx\tdry weight\tz\na\t1\t2\t9\nb\t4\t5\t6\n", False, False),
        ("IID\tx\tdry weight\tz\na\t1\t2\t9\nb\t4\t5\t6\n", True, True),
        ("IID\tz\tdry weight\tx\na\t3\t2\t1\nb\t6\t5\t4\n", False, False),
        ("IID\tz\tdry weight\tx\na\t3\t2\t1\nb\t6\t5\t4\n", True, True),
        ("IID\tx\tdry weight\tz\na\t1\t2\t3\nb\t4\t9\t6\n", False, True),
        ("IID\tx\tdry weight\tz\na\t9\t2\t3\nb\t4\t5\t6\n", False, True),
        ("IID\tx\tdry weight\tz\nb\t1\t2\t3\na\t4\t5\t6\n", False, True),
        ("IID\tx\tweight\tz\na\t1\t2\t3\nb\t4\t5\t6\n", False, True),
    ],
)
def test_a_stamp_follows_the_columns_that_are_mentioned(tmp_path, monkeypatch, edited, every, changes):
    monkeypatch.chdir(tmp_path)
    stamps = []
    for text in ("IID\tx\tdry weight\tz\na\t1\t2\t3\nb\t4\t5\t6\n", edited):
        Path("t.tsv").write_text(text)
        os.utime("t.tsv", (len(stamps), len(stamps)))
        stamp = column_stamp(["t.tsv"], None, {"formula": "C(X):`dry weight` + size"}, every)
        stamps.append((stamp, Path(stamp).read_text()))
    assert (stamps[0] != stamps[1]) == changes


@pytest.mark.workflow
def test_the_record_of_a_run_covers_the_results_that_it_kept(snakemake, cohort):
    (first,) = (json.loads(path.read_text()) for path in cohort.glob("results/runs/*"))
    snakemake(cohort, CONFIG | {"scans": {"main": SCAN | {"clump_r2": 0.3}}})
    record = json.loads(max(cohort.glob("results/runs/*")).read_text())

    assert (record["succeeded"], record["seed"]) == (True, 7)
    assert record["config"]["scans"]["main"]["clump_r2"] == 0.3
    assert record["config"]["genotypes"]["min_maf"] == 0.01
    assert record["versions"]["numpy"] == [numpy.__version__]
    assert {path: each["sha256"] for path, each in record["inputs"].items()} == {
        path: hashlib.sha256((cohort / path).read_bytes()).hexdigest()
        for path in ("traits.tsv", CONFIG["genotypes"]["path"])
    }
    assert [job["devices"] for job in record["jobs"].values()] == [["CPU"]] * 6
    assert [job["rule"] for log, job in record["jobs"].items() if job != first["jobs"][log]] == [
        "findings_main"
    ]


def test_a_file_is_read_for_its_checksum_once_for_each_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = Path("large.bed")
    for text, modified, summed in ((b"one", 1, b"one"), (b"two", 1, b"one"), (b"two", 2, b"two")):
        file.write_bytes(text)
        os.utime(file, (modified, modified))
        note_checksum(file)
        assert noted_checksum(file) == hashlib.sha256(summed).hexdigest()


def test_every_script_leaves_a_record():
    assert [path for path in ROOT.glob("scripts/*.py") if "with workflow_job(" not in path.read_text()] == []


@pytest.mark.parametrize(
    ("error", "is_final"),
    [
        (InputError("a.fa", "is empty", "Fill it."), True),
        (InputError("a.bed", "needs 9 GB", "Run on a machine with more memory."), False),
        (DeviceError("CUDA sees no card."), False),
        (OSError("No space left on device"), False),
    ],
)
def test_only_bad_input_rules_out_another_attempt(tmp_path, error, is_final):
    logger = logging.getLogger("warploci")
    with patch.multiple(logger, handlers=[], propagate=True, level=0), patch("gc.freeze"):
        with pytest.raises(SystemExit), job_log(str(tmp_path / "log")):
            raise error
        logger.handlers[0].close()
    assert met_bad_input([tmp_path / "log"]) == is_final


IMPORTER = """
import warploci

module north:
    snakefile: warploci.snakefile()
    config: config["north"]
    replace_prefix: {"results/": "results/north/", "logs/": "logs/north/"}

module south:
    snakefile: warploci.snakefile()
    config: config["south"]
    replace_prefix: {"results/": "south/results/", "logs/": "south/logs/"}

use rule * from north as north_*
use rule * from south as south_*

rule mine:
    default_target: True
    input: rules.north_all.input, rules.south_all.input
    output: touch("done")

onsuccess:
    north.onsuccess()
    south.onsuccess()
"""


def run_importer(folder, configs, *arguments):
    (folder / "Snakefile").write_text(IMPORTER)
    (folder / "both.yaml").write_text(yaml.safe_dump(configs))
    command = [sys.executable, "-m", "snakemake", "--configfile", "both.yaml", "--cores", "2", *arguments]
    done = subprocess.run(command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def reads_of(folder, name, rows):
    sheet = pd.read_table(RESOURCES / "samples.tsv").iloc[rows]
    sheet[["fastq1", "fastq2"]] = "resources/" + sheet[["fastq1", "fastq2"]]
    sheet.to_csv(folder / name, sep="\t", index=False)
    return {"device": "cpu", "reads": {"reference": "resources/genome.fa", "samples": name}}


@pytest.mark.workflow
def test_two_cohorts_run_apart_as_modules_and_a_new_sample_is_mapped_alone(tmp_path):
    (tmp_path / "resources").symlink_to(RESOURCES)
    (tmp_path / "rna.fa").write_text(">a\nGGGGAAAACCCC\n")
    configs = {"north": reads_of(tmp_path, "north.tsv", [0]), "south": reads_of(tmp_path, "south.tsv", [9])}
    configs["south"] |= {"seed": 2, "folds": {"rna": {"sequences": "rna.fa"}}}
    run_importer(tmp_path, configs, "--scheduler", "greedy")

    for results, sample, seed in (("results/north", "F01_1", 1), ("south/results", "F02_2", 2)):
        assert list(pysam.VariantFile(tmp_path / results / "variants/cohort.vcf.gz").header.samples) == [
            sample
        ]
        assert [path.stem for path in tmp_path.glob(f"{results}/reads/*.bam")] == [sample]
        (record,) = (json.loads(path.read_text()) for path in tmp_path.glob(f"{results}/runs/*"))
        assert record["seed"] == seed
        assert (
            ("rna.fa" in record["inputs"]) == (tmp_path / results / "folds/rna.tsv").exists() == (seed == 2)
        )
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["north"]

    reads_of(tmp_path, "north.tsv", [0, 1])
    again = run_importer(tmp_path, configs, "--dry-run")
    assert planned(again) == ["mine", "north_call_variants", "north_map_reads"]


@pytest.mark.workflow
def test_every_stage_can_be_imported(tmp_path):
    (tmp_path / "resources").symlink_to(RESOURCES)
    (tmp_path / "some.fa").write_text(">a\nGGGGAAAACCCC\n")
    example = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    sequences = {
        "searches": {"a": {"queries": "some.fa", "database": "some.fa"}},
        "alignments": {"a": {"search": "a"}},
        "folds": {"a": {"sequences": "some.fa"}},
        "trees": {"a": {"sequences": "some.fa"}},
    }
    printed = run_importer(tmp_path, {"north": example, "south": sequences}, "--dry-run")
    assert {
        *("north_call_variants", "north_fit_model", "north_plots_main", "north_infer_tree"),
        *("south_search_a", "south_align_a", "south_fold_a", "south_infer_tree"),
    } <= set(planned(printed))
