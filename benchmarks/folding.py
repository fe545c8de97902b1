"""Seconds a sequence for `fold_rna`, traceback included, beside ViennaRNA on one core in the same process.

The sequences are random. With the reference data, its 330 real RNAs are folded too, also from files to files
in a fresh process.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import repeat

import RNA

from timing import report, report_workflow
from warploci import fold_rna
from warploci.formats.rna_records import read_rna

REAL = (
    Path(os.environ.get("WARPLOCI_DATA", Path(__file__).parents[2] / "shared/data"))
    / "sequences/rna/rna.fasta"
)
# The length, how many we fold, and how many of them ViennaRNA does.
CASES = {
    "cpu": [(30, 5000, 2000), (100, 2000, 200), (500, 1, 1), (1000, 1, 1), (3000, 1, 1)],
    "gpu": [(100, 200_000, 100), (300, 30_000, 10), (1000, 3000, 2), (3000, 1, 1), (30_000, 1, 0)],
}
FOLD_FILES = "import warploci; warploci.fold_files('in.fa', ['out.tsv', 'out.fold'], device='{}', threads={})"


def compare(label, sequences, checked, options):
    clock = time.process_time if (options.device, options.threads) == ("cpu", 1) else time.perf_counter
    fold = partial(fold_rna, sequences, device=options.device, threads=options.threads)
    folds, ours = (
        fold(),
        min(repeat(fold, timer=clock, number=1, repeat=1 + 2 * bool(checked))) / len(sequences),
    )
    print(f"{label:<16}{ours:10.3g} s", end="" if checked else "\n", flush=True)
    if checked:
        start = clock()
        energies = [round(RNA.fold(sequence)[1], 2) for sequence in sequences[:checked]]
        theirs = (clock() - start) / checked
        assert energies == [each.energy for each in folds[:checked]]
        print(f"  ViennaRNA {theirs:8.3g} s{theirs / ours:8.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(CASES), default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--copies", type=int, default=1, help="of the real RNAs; 0 for none")
    options, rng = parser.parse_args(), random.Random(0)
    for length, count, checked in CASES[options.device]:
        sequences = ["".join(rng.choices("ACGU", k=length)) for _ in range(count)]
        compare(f"{count:,} x {length:,}", sequences, checked, options)
    if not (REAL.exists() and options.copies):
        return
    real = [record.bases for record in read_rna(REAL)]
    compare(f"{options.copies} x real", real * options.copies, len(real), options)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.fa").write_bytes(REAL.read_bytes() * options.copies)
        report("files", [sys.executable, "-c", FOLD_FILES.format(options.device, options.threads)], folder)
        report_workflow(
            {"device": options.device, "folds": {"real": {"sequences": "in.fa"}}}, options.threads, folder
        )


if __name__ == "__main__":
    main()
