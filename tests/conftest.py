import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from warploci.device.select import find_cards

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_cards()[0]:
        pytest.skip("no GPU")
    if item.get_closest_marker("slow") and not os.environ.get("WARPLOCI_SLOW_TESTS"):
        pytest.skip("slow: set WARPLOCI_SLOW_TESTS=1")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets with the answers of established programs."""
    folder = Path(os.environ.get("WARPLOCI_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip("no reference data: set WARPLOCI_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def snakemake():
    """snakemake(folder, config, *arguments) runs the workflow and returns what it printed."""

    def run(folder, config, *arguments, succeeds=True):
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        command = [
            sys.executable,
            "-m",
            "snakemake",
            *arguments,
            "--snakefile",
            ROOT / "workflow" / "Snakefile",
        ]
        command += ["--cores", "2", "--scheduler", "greedy", "--configfile", "config.yaml"]
        done = subprocess.run(
            command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    return run


@pytest.fixture(scope="session")
def with_simd():
    """with_simd(name, code) runs Python on one instruction set and returns what it printed."""

    def run(name, code):
        environment = os.environ | {"WARPLOCI_SIMD": name}
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, text=True, capture_output=True, cwd=ROOT / "tests"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
