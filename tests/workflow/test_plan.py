import gzip
import random
import re

import pytest
import yaml

from warploci.cli import main
from warploci.formats import sizes
from warploci.formats.plink import write_plink
from warploci.simulate.cohort import simulate_unrelated


def test_sizes_are_close_without_reading_all(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "_SAMPLED_BYTES", 20_000)
    rng = random.Random(0)
    records = ["".join(rng.choices("ARNDCQEGHILKMFPSTWYV", k=rng.randrange(50, 500))) for _ in range(3000)]
    (tmp_path / "db.fa.gz").write_bytes(
        gzip.compress("".join(f">s{n}\n{each}\n" for n, each in enumerate(records)).encode())
    )
    assert sizes.sequence_sizes(tmp_path / "db.fa.gz")[:2] == pytest.approx(
        (sum(map(len, records)), 3000), rel=0.1
    )

    write_plink(tmp_path / "cohort.bed", simulate_unrelated(50, 9000))
    assert sizes.genotype_shape(tmp_path / "cohort.bed") == pytest.approx((9000, 50), rel=0.1)
    rows = (
        "\t".join(["1", str(n), *"......", "GT", *rng.choices(["0/0", "0/1"], k=40)]) for n in range(2000)
    )
    (tmp_path / "calls.vcf").write_text("\n".join(["##fileformat=VCFv4.2", "#" + "\t".join("x" * 49), *rows]))
    assert sizes.genotype_shape(tmp_path / "calls.vcf") == pytest.approx((2000, 40), rel=0.1)


def test_the_example_is_planned_before_anything_runs(tmp_path, monkeypatch, capsys):
    main(["init", str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    main(["plan"])
    printed = capsys.readouterr().out
    assert re.search(r"scans: main, epistasis +1 core.* 1 s +\d\.\d GB +start-up", printed)
    assert "Not predicted: models." in printed and not (tmp_path / "results").exists()


@pytest.mark.workflow
def test_only_a_large_job_queues_for_a_gpu(tmp_path, snakemake, monkeypatch):
    (tmp_path / "stand_ins").mkdir()
    (tmp_path / "stand_ins/cupy.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stand_ins"), prepend=":")
    lengths = {"small": 100, "large": 40_000}
    for name, length in lengths.items():
        (tmp_path / f"{name}.fa").write_text(f">a\n{'ACGU' * (length // 4)}\n")

    printed = snakemake(
        tmp_path, {"folds": {name: {"sequences": f"{name}.fa"} for name in lengths}}, "--dry-run"
    )

    small, large = (
        yaml.safe_load(
            "{"
            + re.search(rf"rule fold_{name}:.*?resources: (.*?)\n", printed, re.DOTALL)[1].replace("=", ": ")
            + "}"
        )
        for name in lengths
    )
    assert (small["gpu"], large["gpu"]) == (0, 1)
    assert small["mem_mb"] < 2500 and 4 * 40_000**2 / 1e6 < large["mem_mb"] < 20_000
    (tmp_path / "large.fa").write_text(f">a\n{'ACGU' * 60_000}\n")
    assert "Set `max_span`" in snakemake(
        tmp_path, {"folds": {"f": {"sequences": "large.fa"}}}, "--dry-run", succeeds=False
    )
