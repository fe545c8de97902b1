"""Mixed models from file to file, beside lme4 and GEMMA where they are installed.

    python benchmarks/models.py [CASE[:SIZE[:MARKERS]] ...] [--device cpu] [--threads 1]

Each program is a fresh process that reads its input, fits, and writes variances, BLUEs and (but for GEMMA)
BLUPs with their standard errors. Start-up counts. warploci's kernels are compiled beforehand.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from warploci.formats.cohort import save_cohort
from warploci.formats.grm import write_grm
from warploci.formats.plink import read_plink, write_plink
from warploci.formats.results import write_table
from warploci.simulate.cohort import polygenic_values, simulate_unrelated
from warploci.simulate.herds import simulate_herds

WARPLOCI = """
import json, sys
from warploci.jobs import job_log
from warploci.mixed.stage import run_model
model, options = map(json.loads, sys.argv[1:])
with job_log("job.log"):
    run_model(model, {"path": "records.tsv", "missing": ["NA"]}, ".", **options)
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
    labelled.assign(y=y.round(3)).to_csv("records.tsv", sep="\t", index=False)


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
    pd.DataFrame({"id": ids, "y": y}).to_csv("records.tsv", sep="\t", index=False)
    write_grm("cohort", ids, matrix, markers)
    if shutil.which("gemma"):
        np.savetxt("y.txt", y)
        np.savetxt("matrix.txt", matrix, "%.7g", "\t")


def write_genotyped(samples, markers, rng):
    """Unrelated samples in two environments, with a heritability of 0.3."""
    write_plink("cohort.bed", simulate_unrelated(samples, markers))
    save_cohort("cohort.parquet", genotypes := read_plink("cohort.bed"))
    genetic = polygenic_values(
        genotypes.subset(markers=slice(0, None, max(1, markers // 500))).dosages(), 1, rng
    )
    y = 0.3**0.5 * genetic[:, 0] + rng.normal(0, 0.7**0.5, samples)
    write_table("records.tsv", {"id": genotypes.samples, "env": np.arange(samples) % 2, "y": y})


def write_diallel(parents, rng, traits=1000):
    """Parents, and half of their crosses as F1 and F2, in three blocks of two environments."""
    entries = [(n, n, 0) for n in range(parents)]
    entries += [(*pair, each) for pair in list(combinations(range(parents), 2))[::2] for each in (1, 2)]
    plots = pd.DataFrame(
        [(*entry, env, block) for entry in entries for env in range(2) for block in range(3)],
        columns=["female", "male", "generation", "env", "block"],
    )
    values = rng.normal(size=(parents, traits))[plots[["female", "male"]]].sum(axis=1)
    values = pd.DataFrame((values + rng.normal(size=values.shape)).round(3)).add_prefix("y")
    write_table("records.tsv", plots.join(values))
    return list(values)


def measure(name, command, read_variances, threads):
    """Run a command and print its times and variances. Returns the CPU seconds."""
    environment, started = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}, time.perf_counter()
    with Path("log").open("w") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=log, stderr=log).pid, 0)
    if status:
        raise SystemExit(Path("log").read_text())
    wall, seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    if name:
        variances = " ".join(f"{variance:.5g}" for variance in sorted(list(read_variances())[:9]))
        print(f"  {name:9}{seconds:7.2f} s CPU{wall:7.2f} s wall{usage.ru_maxrss / 1e6:6.2f} GB  {variances}")
    return seconds


def our_variances():
    return pd.read_table("components.tsv").variance


def lme4_variances():
    return pd.read_csv("lme4_components.csv").vcov


def gemma_variances():
    return map(float, re.findall(r"## v[ge] estimate.*= (\S+)", Path("output/result.log.txt").read_text()))


def trial(rng, plots=100_000):
    write_trial(plots, rng)
    for formula in TRIAL_FORMULAS:
        yield {"formula": formula}, {}, (["Rscript", "-e", LME4, "records.tsv", formula], lme4_variances)


def genomic(rng, samples=5000):
    write_cohort(samples, rng)
    # A scan of one marker is GEMMA's fastest way to the null model.
    gemma = ["gemma", "-silence", "-g", "one_marker.txt", "-p", "y.txt", "-k", "matrix.txt", "-lmm", "1"]
    yield {"formula": "1 + (1|genomic)"}, {"grm": "cohort"}, (gemma, gemma_variances)


def components(rng, samples=4000, markers=20_000):
    """From the genotypes, so all four matrices are made too."""
    write_genotyped(samples, markers, rng)
    terms = "(1|genomic) + (1|genomic_dominance) + (1|genomic_epistasis) + (1|genomic:env)"
    yield {"formula": f"env + {terms}"}, {"cohort": "cohort.parquet"}, None


def heritability(rng, samples=10_000, markers=20_000):
    write_genotyped(samples, markers, rng)
    yield {"formula": "env + (1|genomic)", "solver": "iterative"}, {"cohort": "cohort.parquet"}, None


def pedigree(rng, animals=1_000_000):
    """Ten generations with few sires, then twenty in which every male may be one."""
    for shape in ({}, {"generations": 20, "sire_share": 0.5}):
        for name, table in zip(
            ("pedigree.tsv", "records.tsv"), simulate_herds(animals, **shape), strict=True
        ):
            write_table(name, table)
        yield {"formula": "C(herd) + sex + (1|pedigree)", "pedigree": "pedigree.tsv"}, {}, None


def jackknife(rng, parents=12):
    """One trait and then 1,000, without each entry in turn."""
    traits = write_diallel(parents, rng)
    design = {"model": "AD", "environment": "env"} | {
        key: key for key in ("female", "male", "generation", "block")
    }
    for some in (traits[:1], traits):
        yield {"traits": some, "design": design, "method": "minque", "jackknife": "entries"}, {}, None


CASES = {case.__name__: case for case in (trial, genomic, components, heritability, pedigree, jackknife)}
WARM_UP_SIZES = {"trial": 10_000, "pedigree": 10_000, "jackknife": 6}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE[:SIZE[:MARKERS]]", help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    def ours(label, model, files):
        given = {"traits": ["y"]} | model, files | {"device": options.device, "threads": options.threads}
        command = [sys.executable, "-c", WARPLOCI, *map(json.dumps, given)]
        return measure(label, command, our_variances, options.threads)

    for name, *sizes in (each.split(":") for each in options.cases or CASES):
        for model, files, _ in CASES[name](np.random.default_rng(0), WARM_UP_SIZES.get(name, 1000)):
            ours("", model, files)
        for model, files, peer in CASES[name](np.random.default_rng(1), *map(int, sizes)):
            print(name, *sizes, model.get("formula", ""), flush=True)
            seconds = ours("warploci", model, files)
            if peer and shutil.which(program := peer[0][0]):
                print(f"  {measure(program, *peer, options.threads) / seconds:.1f}x in CPU time", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
