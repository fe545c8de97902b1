"""The config is checked before any job starts, and its manual is complete."""

import re
from pathlib import Path

import pytest

from warploci.device.select import find_cards
from warploci.errors import WarplociError
from warploci.formats.config import check_config, load_schema

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "workflow/schemas/config.schema.yaml"
GENOTYPES = {"path": str(ROOT / "resources/true_genotypes.tsv")}
PHENOTYPES = {"path": str(ROOT / "resources/traits.tsv")}


def test_all_problems_are_listed_with_suggestions():
    config = {
        "genotype": {},
        "device": "gppu",
        "scans": {"a": {"traits": ["y"], "covariate": []}, "../b": {"traits": "y"}},
    }
    with pytest.raises(WarplociError) as raised:
        check_config(config, SCHEMA, "my.yaml")
    for part in (
        "my.yaml",
        "Did you mean 'genotypes'",
        "Did you mean 'gpu'",
        "scans.a: unknown key 'covariate'",
        "'../b'",
    ):
        assert part in str(raised.value)


def test_what_yaml_makes_of_reasonable_input_is_accepted():
    scan = {"traits": ["y"], "report_p": "1e-5", "max_rows": "1e6", "tests": "GWAS"}
    checked = check_config({"scans": {2024: scan}, "genotypes": None}, SCHEMA, "")
    assert {key: checked["scans"]["2024"][key] for key in scan} == scan | {
        "report_p": 1e-5,
        "max_rows": 10**6,
        "tests": ["gwas"],
    }
    assert checked["genotypes"]["min_maf"] == 0.01


def keys_of(schema):
    for key, child in schema.get("properties", {}).items():
        yield key
        yield from keys_of(child)
    if isinstance(schema.get("additionalProperties"), dict):
        yield from keys_of(schema["additionalProperties"])


def test_every_key_is_documented():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "config/README.md").read_text()))
    assert set(keys_of(load_schema(SCHEMA))) - documented == set()


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"genotypes": GENOTYPES | {"minmaf": 0}},
            "genotypes: unknown key 'minmaf'. Did you mean 'min_maf'?",
        ),
        ({"genotypes": {"path": "absent.bed"}}, "genotypes.path: there is no file 'absent.bed'"),
        (
            {"genotypes": GENOTYPES, "scans": {"a": {"traits": ["y"]}}},
            "scans.a: this needs a `phenotypes` section",
        ),
        (
            {"genotypes": GENOTYPES, "phenotypes": PHENOTYPES, "scans": {"a": {"traits": ["yeild"]}}},
            "Did you mean 'yield'?",
        ),
        ({"genotypes": GENOTYPES, "device": "gpu"}, "The device is 'gpu', but"),
    ],
)
def test_no_job_starts_on_a_bad_config(snakemake, tmp_path, config, message):
    if "device" in config and find_cards()[0]:
        pytest.skip("there is a GPU")
    printed = snakemake(tmp_path, config, succeeds=False)
    assert message in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "results").exists()


@pytest.mark.workflow
def test_mismatched_ids_stop_a_scan_and_leave_no_table(snakemake, tmp_path):
    (tmp_path / "traits.tsv").write_text(
        (ROOT / "resources/traits.tsv").read_text().replace("\nF", "\nplant")
    )
    config = {
        "genotypes": GENOTYPES | {"components": 0},
        "phenotypes": {"path": "traits.tsv"},
        "scans": {"a": {"traits": ["yield"]}},
    }
    printed = snakemake(tmp_path, config, succeeds=False)
    assert "traits.tsv: only 0 of its sample IDs ('plant01_1'" in printed
    assert "Traceback" not in printed
    assert not [path for path in (tmp_path / "results/scans").rglob("*") if path.is_file()]


@pytest.mark.workflow
def test_the_example_does_not_leak_into_another_config(snakemake, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text((ROOT / "config/config.yaml").read_text())
    planned = snakemake(tmp_path, {"genotypes": GENOTYPES}, "--dry-run")
    assert "genotype_qc" in planned
    assert "map_reads" not in planned
