"""CPU seconds until DS1's splits stay within 0.03 of the golden ones, beside MrBayes if `mb` is on PATH.

Both programs run 2 x 4 chains on one core, at their defaults but for JC and exponential branches, and leave
out the first quarter. Compiling does not count. A run that ends outside the bound counts as endless.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import warploci
from trees import DATA, run_mrbayes
from warploci.phylo.state import Trees

BOUND, POINTS = 0.03, 100


def settled_share(posterior, golden):
    """The share of the run after which the splits stay within the bound."""
    for point in range(POINTS, 0, -1):
        count = len(posterior.generations) * point // POINTS
        trees = Trees(*(array[:, :count] for array in posterior.samples))
        so_far = replace(posterior, generations=posterior.generations[:count], samples=trees)
        found = {tuple(branch.members): branch.probability for branch in so_far.branches}
        if max(abs(found.get(split, 0) - golden.get(split, 0)) for split in found | golden) > BOUND:
            return (point + 1) / POINTS if point < POINTS else np.inf
    return 1 / POINTS


def ours(seed, generations):
    start = time.process_time()
    options = {"generations": generations, "seed": seed, "device": "cpu", "threads": 1}
    posterior = warploci.infer_tree(DATA / "DS1.fasta", "JC", branch_prior="exponential(10)", **options)
    return posterior, time.process_time() - start


def mrbayes(seed, generations):
    commands = f"prset brlenspr=unconstrained:exp(10) statefreqpr=fixed(equal); mcmc ngen={generations};"
    with tempfile.TemporaryDirectory() as folder:
        seconds = run_mrbayes(DATA / "DS1.fasta", "dna", commands, Path(folder), seed)
        return warploci.read_posterior(sorted(Path(folder).glob("*.t"))), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--generations", type=int, default=600_000)
    parser.add_argument("--mrbayes-generations", type=int, default=1_500_000)
    options = parser.parse_args()
    table = pd.read_table(DATA.parent / "posterior/DS1.splits.tsv")
    sides = (tuple(n for n, mark in enumerate(split) if mark == "*") for split in table["split"])
    golden = dict(zip(sides, table["p_exp"].fillna(0), strict=True))
    ours(1, 2000)
    programs = [
        (ours, options.generations),
        (mrbayes, options.mrbayes_generations * bool(shutil.which("mb"))),
    ]
    for program, generations in (each for each in programs if each[1]):
        times = []
        for seed in range(1, options.seeds + 1):
            posterior, seconds = program(seed, generations)
            times.append(seconds * settled_share(posterior, golden))
            print(f"{program.__name__:8} seed {seed}: {times[-1]:6.1f} s of {seconds:.0f}", flush=True)
        print(f"{program.__name__:8} median {statistics.median(times):6.1f} s")


if __name__ == "__main__":
    main()
