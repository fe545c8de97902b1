import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import warploci
from warploci.device import simd

_SCREEN = """
import pandas as pd, numpy as np
from warploci import scan_markers, quality_control
from warploci.simulate.cohort import simulate_families
checked = quality_control(simulate_families(30, 10, 150).genotypes(0.02), device="cpu")
records = pd.DataFrame({"id": checked.genotypes.samples, "y": np.random.default_rng(0).normal(size=300)})
options = {"tests": ["gwas", "epistasis"], "relatedness": "none", "report_p": 0.01, "device": "cpu"}
hits = scan_markers(checked.genotypes, records, **options).hits
print(checked.samples.round(9).to_csv(), hits.round(7).to_csv())
"""


@pytest.mark.parametrize("name", simd.supported())
def test_lanes_agree_with_numpy(with_simd, name):
    code = "import lane_checks; lane_checks.check(); from warploci.device.simd import BITS; print(BITS)"
    assert int(with_simd(name, code)) == simd.REGISTER_BITS[name]


def test_scans_agree_on_every_instruction_set(with_simd):
    outputs = {with_simd(name, _SCREEN) for name in simd.supported()}
    assert len(outputs) == 1
    assert outputs.pop().count("epistasis") > 20


def test_an_unknown_instruction_set_is_refused(with_simd):
    with pytest.raises(AssertionError, match="WARPLOCI_SIMD is 'mmx'"):
        with_simd("mmx", "import warploci.device.simd")


def test_the_cache_is_outside_the_install_and_notices_edits(tmp_path):
    package = shutil.copytree(
        Path(warploci.__file__).parent,
        tmp_path / "warploci",
        ignore=shutil.ignore_patterns("__pycache__", "_bundle"),
    )
    (package / "user.py").write_text(
        "from warploci.device.jit import kernel\nfrom warploci.used import VALUE\n@kernel\ndef "
        "get():\n    return VALUE\n"
    )
    environment = os.environ | {"WARPLOCI_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def value_and_cache_hits(value):
        (package / "used.py").write_text(f"VALUE = {value}\n")
        code = "from warploci.user import get; print(get(), len(get.stats.cache_hits))"
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
        ).split()

    assert [value_and_cache_hits(value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert not list(package.rglob("__pycache__"))
