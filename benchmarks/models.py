"""Variance components from file to file, beside lme4 and GEMMA where they are installed.

    python benchmarks/models.py [--plots 100000] [--samples 5000] [--device cpu] [--threads 1]

Each program is a fresh process that reads its input, fits, and writes variances, BLUEs and (but for GEMMA)
BLUPs with their standard errors. Start-up counts. warploci's kernels are compiled beforehand.
"""

import argparse
import contextlib
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from warploci.formats.grm import write_grm

WARPLOCI = """
import sys
from warploci.mixed.stage import run_model
table, formula, grm, device, threads = sys.argv[1:]
outputs = {name: f"{name}.tsv" for name in ("components", "fixed", "random")}
model = {"traits": ["y"], "formula": formula}
phenotypes = {"path": table, "missing": ["NA"]}
run_model(model, phenotypes, outputs, grm=grm or None, device=device, threads=int(threads))
"""
# Without lme4's check of the derivatives, which is its fastest setting.
LME4 = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
fit <- lmer(paste("y ~", given[2]), read.delim(given[1]), control = lmerControl(calc.derivs = FALSE))
write.csv(as.data.frame(VarCorr(fit)), "lme4_components.csv")
write.csv(coef(summary(fit)), "lme4_fixed.csv")
write.csv(as.data.frame(ranef(fit)), "lme4_random.csv")
"""
TRIAL_FORMULAS = [
    "1 + (1|gen) + (1|env)",
    "0 + env + (1|gen) + (1|gen:loc)",
    "1 + (1|gen) + (1|year) + (1|loc) + (1|env) + (1|gen:year) + (1|gen:loc) + (1|gen:env)",
]


def write_trial(plots, rng):
    """Lines at 10 locations in 5 years, with two plots in each on average."""
    sizes = {"gen": max(plots // 100, 2), "year": 5, "loc": 10}
    trial = pd.DataFrame({name: rng.integers(0, size, plots) for name, size in sizes.items()})
    trial["env"], y = trial["year"] * 10 + trial["loc"], rng.normal(50, 2, plots)
    for term in ("gen", "year", "loc", "env", "gen:year", "gen:loc", "gen:env"):
        levels = trial.groupby(term.split(":")).ngroup()
        y += rng.standard_normal(levels.max() + 1)[levels]
    labelled = trial.apply(lambda column: column.name + column.astype(str))
    labelled.assign(y=y.round(3)).to_csv("trial.tsv", sep="\t", index=False)


def write_cohort(samples, rng, markers=10_000):
    """Families of ten sibs, with a heritability of 0.3, in warploci's and GEMMA's formats."""
    frequencies = rng.uniform(0.05, 0.5, markers)
    parents = rng.random((4, samples // 10 + 1, markers)) < frequencies
    calls = np.zeros((samples, markers), np.float32)
    for first, second in (parents[:2], parents[2:]):
        family = np.arange(samples) // 10
        calls += np.where(rng.integers(0, 2, calls.shape, bool), first[family], second[family])
    Path("one_marker.txt").write_text(",".join(["m1", "A", "T", *map(str, calls[:, 0])]) + "\n")
    calls -= calls.mean(axis=0)
    matrix, genetic = calls @ calls.T / markers, calls @ rng.standard_normal(markers, np.float32)
    y = (0.3**0.5 * genetic / genetic.std() + rng.normal(0, 0.7**0.5, samples)).round(4)
    ids = [f"s{n}" for n in range(samples)]
    pd.DataFrame({"id": ids, "y": y}).to_csv("cohort.tsv", sep="\t", index=False)
    write_grm("cohort", ids, matrix, markers)
    if shutil.which("gemma"):
        np.savetxt("y.txt", y)
        np.savetxt("matrix.txt", matrix, "%.7g", "\t")


def measure(name, command, read_variances, threads):
    """Run a command and print its times and variances. Returns the CPU seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    variances = " ".join(f"{variance:.5g}" for variance in sorted(read_variances()))
    print(f"  {name:9}{seconds:8.2f} s CPU{wall:8.2f} s wall   variances {variances}", flush=True)
    return seconds


def compare(title, ours, peer, command, read_variances, threads):
    print(title, flush=True)
    seconds = measure("warploci", ours, lambda: pd.read_csv("components.tsv", sep="\t").variance, threads)
    if shutil.which(command[0]):
        print(f"  {measure(peer, command, read_variances, threads) / seconds:.1f}x {peer}, in CPU time")


def lme4_variances():
    return pd.read_csv("lme4_components.csv").vcov


def gemma_variances():
    return map(float, re.findall(r"## v[ge] estimate.*= (\S+)", Path("output/result.log.txt").read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--plots", type=int, default=100_000, help="of the trial; 0 skips it")
    parser.add_argument("--samples", type=int, default=5000, help="of the cohort; 0 skips it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options, rng = parser.parse_args(), np.random.default_rng(1)

    def warploci(table, formula, grm=""):
        return [sys.executable, "-c", WARPLOCI, table, formula, grm, options.device, str(options.threads)]

    if options.plots:
        write_trial(options.plots, rng)
        subprocess.run(warploci("trial.tsv", TRIAL_FORMULAS[-1]), check=True)
        for formula in TRIAL_FORMULAS:
            title, lme4 = f"{options.plots} plots, {formula}", ["Rscript", "-e", LME4, "trial.tsv", formula]
            compare(title, warploci("trial.tsv", formula), "lme4", lme4, lme4_variances, options.threads)
    if options.samples:
        write_cohort(options.samples, rng)
        # A scan of one marker is GEMMA's fastest way to the null model.
        gemma = ["gemma", "-silence", "-g", "one_marker.txt", "-p", "y.txt", "-k", "matrix.txt", "-lmm", "1"]
        ours = warploci("cohort.tsv", "1 + (1|genomic)", "cohort")
        compare(f"{options.samples} samples, genomic", ours, "GEMMA", gemma, gemma_variances, options.threads)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
