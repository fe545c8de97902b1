"""Kills jobs of each long stage at seeded random moments, and compares what they end with to unbroken runs.

A job is killed again and again, by SIGKILL or SIGTERM, and then left to finish.
"""

import argparse
import contextlib
import hashlib
import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from warploci.align.stage import run_search
from warploci.calling.mapping import build_index, map_reads
from warploci.calling.stage import run_calling
from warploci.formats import checkpoints
from warploci.formats.cohort import save_cohort
from warploci.formats.plink import read_plink, write_plink
from warploci.formats.reference import copy_reference
from warploci.phylo.stage import run_tree
from warploci.scan.findings.stage import run_permutations
from warploci.scan.stage import run_scan
from warploci.simulate.cohort import simulate_unrelated
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.sequences import evolve, random_tree, write_phylip
from warploci.simulate.variants import apply_variants, random_variants

HOW = {"device": "cpu", "threads": 1}
logging.disable()


def scan(test, samples, markers, permutations=0, **settings):
    def prepare(size):
        genotypes = simulate_unrelated(samples, int(markers * size ** (0.5 if test == "epistasis" else 1)))
        write_plink("cohort.bed", genotypes)
        save_cohort("cohort.parquet", read_plink("cohort.bed"))
        y, z, case, e = np.random.default_rng(0).normal(size=(4, samples))
        traits = {"IID": genotypes.samples, "y": y, "z": z, "case": (case > 1) * 1, "e": (e > 0) * 1}
        pd.DataFrame(traits).to_csv("traits.tsv", sep="\t", index=False)

    def run(_):
        files, phenotypes = {"cohort": "cohort.parquet"}, {"path": "traits.tsv"}
        params = {"test": test, "phenotypes": phenotypes, "settings": settings, "permutations": permutations}
        if permutations:
            run_permutations(files, params, "out/thresholds.arrow", **HOW)
        else:
            run_scan(test, files, phenotypes, settings, "out/parts/hits.arrow", **HOW)

    return prepare, run


def prepare_reads(size):
    genome = random_genome({name: int(400_000 * size) for name in ("one", "two")}, 1)
    write_fasta("given.fa", genome)
    copy_reference("given.fa", "genome.fa")
    build_index("genome.fa", "index")
    variants = random_variants(genome, 3, 2, spacing=60, seed=1)
    for n in range(3):
        haplotypes = [apply_variants(genome, variants, n, copy) for copy in range(2)]
        write_reads(haplotypes, "1.fastq", "2.fastq", depth=20, seed=n)
        map_reads("index", [["1.fastq", "2.fastq"]], f"s{n}.bam", sample=f"s{n}")


def call(_):
    alignments = {f"s{n}": [f"s{n}.bam"] for n in range(3)}
    run_calling("genome.fa", alignments, {}, "out/calls.vcf.gz", [], **HOW | {"threads": 2})


def prepare_proteins(size):
    letters = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
    rows = letters[np.random.default_rng(0).integers(20, size=(int(60_000 * size), 300), dtype=np.uint8)]
    rows[::7, 100:130] = rows[np.arange(0, len(rows), 7) % 150, 100:130]
    for name, chosen in {"queries": rows[:150], "database": rows}.items():
        write_fasta(f"{name}.fa", {f"p{n}": row.tobytes().decode() for n, row in enumerate(chosen)})


def search(_):
    run_search("queries.fa", "database.fa", {"max_hits": 20}, [], "out/hits.tsv", "out/hits.fa", **HOW)


def prepare_alignment(_):
    write_phylip("tree.phy", evolve(random_tree(30, seed=1), "JC", 1000, seed=1))


def sample_trees(size):
    tree = {"alignment": "tree.phy", "model": "GTR+G4", "generations": int(20_000 * size), "outgroup": []}
    run_tree("tree.phy", tree, "out", seed=1, memory_gb=8, **HOW)


STAGES = {
    "calling": (prepare_reads, call),
    "gwas": scan("gwas", 1000, 200_000, traits=["y", "z", "case"], report_p=1e-3),
    "gxe": scan(
        "gxe", 4000, 300_000, traits=["y", "case"], environment="e", relatedness="none", report_p=1e-3
    ),
    "pairs": scan("epistasis", 2000, 20_000, traits=["y", "z"], relatedness="none"),
    "permutations": scan("gwas", 1000, 100_000, 1000, traits=["y"]),
    "search": (prepare_proteins, search),
    "tree": (prepare_alignment, sample_trees),
}


def job(stage, size, save_seconds, saved_at):
    """Notes its CPU seconds whenever a checkpoint is safe, as a kill loses what came since."""
    save = checkpoints.Checkpoint.save

    def noted_save(checkpoint):
        save(checkpoint)
        saved_at.value = time.process_time()

    checkpoints.SAVE_SECONDS, checkpoints.Checkpoint.save = save_seconds, noted_save
    STAGES[stage][1](size)


def attempt(stage, options, kill=None, after=None):
    """Whether it finished, its CPU seconds, and those of them that no checkpoint holds."""
    context = multiprocessing.get_context("spawn")
    saved_at = context.RawValue("d")
    process = context.Process(target=job, args=(stage, options.size, options.save_seconds, saved_at))
    before = sum(os.times()[2:4])
    process.start()
    watched = psutil.Process(process.pid)
    # By CPU seconds, so that the moments do not move with the machine's load.
    while kill and watched.status() != psutil.STATUS_ZOMBIE and sum(watched.cpu_times()[:2]) < after:
        time.sleep(0.01)
    if kill:
        os.kill(process.pid, kill)
    process.join()
    if process.exitcode not in (0, kill and -kill):
        raise SystemExit(f"{stage} ended with status {process.exitcode}")
    seconds = sum(os.times()[2:4]) - before
    return process.exitcode == 0, seconds, seconds - saved_at.value


def take_results():
    """Hidden files count too. A tree's checkpoint stays, but holds the time of writing."""
    files = (path for path in Path("out").rglob("*") if path.is_file() and path.name != "checkpoint.npz")
    found = {path: hashlib.sha256(path.read_bytes()).digest() for path in files}
    shutil.rmtree("out")
    return found


@contextlib.contextmanager
def prepared(stage, size):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        STAGES[stage][0](size)
        yield


def check(stage, kills, options):
    """Returns whether all ended alike."""
    random = np.random.default_rng([options.seed, list(STAGES).index(stage)])
    whole = attempt(stage, options)[1]
    expected, lost, extra, is_same = take_results(), [], [], True
    while len(lost) < kills:
        spent, is_finished, earlier = 0, False, len(lost)
        while not is_finished:
            kill = random.choice([signal.SIGKILL, signal.SIGTERM]) if len(lost) < kills else None
            is_finished, seconds, unsaved = attempt(stage, options, kill, random.uniform(0, 0.6 * whole))
            spent, lost = spent + seconds, lost + [unsaved] * (not is_finished)
        is_same &= take_results() == expected
        extra += [(spent - whole) / max(len(lost) - earlier, 1)] * (len(lost) - earlier)
    print(
        f"{stage:<14}{whole:9.1f}{kills:7}{max(lost):14.1f}{np.mean(extra):15.1f}{is_same!s:>7}", flush=True
    )
    return is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(STAGES), help=f"any of {', '.join(STAGES)}")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=float, default=1, help="of the jobs, as a factor")
    parser.add_argument("--save-seconds", type=float, default=checkpoints.SAVE_SECONDS)
    options = parser.parse_args()
    print("CPU seconds    unbroken  kills  most unsaved  extra, a kill   same")
    outcomes = []
    for stage, kills in zip(
        options.stages, np.array_split(range(options.kills), len(options.stages)), strict=True
    ):
        with prepared(stage, 0.05):  # so that compiling stays out
            STAGES[stage][1](0.05)
        with prepared(stage, options.size):
            outcomes.append(check(stage, len(kills), options))
    raise SystemExit(not all(outcomes))


if __name__ == "__main__":
    main()
