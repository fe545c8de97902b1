"""Timing a command in a fresh process."""

import importlib.util
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

SNAKEFILE = Path(__file__).resolve().parents[1] / "workflow/Snakefile"


def report(label, command, folder):
    """The better of two runs, so that compiling stays out."""
    runs = []
    for _ in range(2):
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        runs.append(
            (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - start)
        )
    print("{:<10}{:7.2f} CPU seconds{:7.2f} s elapsed".format(label, *min(runs)))


def report_workflow(config, cores, folder):
    if importlib.util.find_spec("snakemake"):
        Path(folder, "config.json").write_text(json.dumps(config))
        options = ["--forceall", "--scheduler=greedy", "--configfile=config.json", f"--cores={cores}"]
        report("workflow", [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE, *options], folder)
