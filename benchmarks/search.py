"""Protein search from files to files, beside SWIPE, pyopal and CUDASW++ 4 (`align`) where installed.

The data is the reference set, with the database repeated. Each program is a fresh process. Opal has no
prepared form of the database, and neither it nor CUDASW++ aligns the hits. On a GPU, the rates with the
database on the card are measured too.
"""

import argparse
import gzip
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from timeit import repeat

import numpy as np

import warploci
from timing import report, report_workflow
from warploci.align.scores import Subjects
from warploci.align.scoring import load_scoring
from warploci.device.select import use
from warploci.formats.fasta import read_records

DATA = Path(os.environ.get("WARPLOCI_DATA", Path(__file__).parents[2] / "shared/data")) / "sequences/protein"
WARPLOCI = """
import warploci
warploci.search_database('q.fa', '{}', 'hits.tsv', max_hits=20, device='{}', threads={})
"""
OPAL = """
import pyopal
def read(path): return ["".join(record.split("\\n")[1:]) for record in open(path).read().split("\\n>")]
database = pyopal.Database(read("db.fa"))
for query in read("q.fa"):
    found = pyopal.align(query, database, "BLOSUM62", gap_open=12, gap_extend=1, algorithm="sw", threads={})
    print(sorted(result.score for result in found)[-20:])
"""


CUDASW = ["align", "--db", "sw", "--top", "20", "--gop", "-12", "--gex", "-1"]


def score_calls(subjects, calls):
    for queries in calls:
        subjects.all_scores(queries)


def rates_on_the_card(folder):
    """TCUPS from queries to scores on the host: for each query alone, for one of 144, and for all at once."""
    scoring = load_scoring("BLOSUM62")
    texts, subjects = (
        [text.encode() for _, text in read_records(folder / name)] for name in ("q.fa", "db.fa")
    )
    short = max(texts, key=len)[:144]
    (folder / "short.fa").write_bytes((b">short\n" + short + b"\n") * 20)
    subjects = Subjects(scoring.encode(b"".join(subjects)), np.cumsum([0, *map(len, subjects)]), scoring)
    with use("gpu") as device:
        for label, calls in [
            ("one by one", [[text] for text in texts]),
            ("144 residues", [[short]] * 20),
            ("together", [texts]),
        ]:
            coded = [[scoring.encode(text) for text in call] for call in calls]
            seconds = min(repeat(partial(score_calls, subjects.on(device), coded), number=1, repeat=3))
            cells = sum(len(text) for call in calls for text in call) * len(subjects.codes)
            print(f"warploci, {label}: {cells / seconds / 1e12:.2f} TCUPS")
    for queries, extra in product(("q.fa", "short.fa"), ([], ["--dpx"])) if shutil.which("align") else ():
        command = [*CUDASW, "--query", queries, "--uploadFull", "--verbose", *extra]
        printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
        print("CUDASW++", queries, *extra, re.search("Total time.*", printed)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=3, help="of the database of 9 million residues")
    parser.add_argument("--queries", type=Path, default=DATA / "queries.fasta")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, threads = Path(name), options.threads
        (folder / "db.fa").write_bytes(gzip.decompress((DATA / "db.fasta.gz").read_bytes()) * options.copies)
        shutil.copy(options.queries, folder / "q.fa")
        warploci.prepare_database(folder / "db.fa", folder / "db.arrow")
        for label, database in [("warploci", "db.arrow"), ("from FASTA", "db.fa")]:
            report(label, [sys.executable, "-c", WARPLOCI.format(database, options.device, threads)], folder)
        search = {"queries": "q.fa", "database": "db.arrow", "max_hits": 20}
        report_workflow({"device": options.device, "searches": {"test": search}}, threads, folder)
        if options.device == "gpu":
            if shutil.which("makedb"):
                subprocess.run(["makedb", "db.fa", "sw"], cwd=folder, check=True, capture_output=True)
                report("CUDASW++", [*CUDASW, "--query", "q.fa", "--dpx"], folder)
            rates_on_the_card(folder)
            return
        if shutil.which("swipe") and shutil.which("makeblastdb"):
            prepare = ["makeblastdb", "-in", "db.fa", "-dbtype", "prot", "-blastdb_version", "4"]
            subprocess.run(prepare, cwd=folder, check=True, capture_output=True)
            report(
                "SWIPE", ["swipe", "-d", "db.fa", "-i", "q.fa", "-m8", "-v20", "-b20", f"-a{threads}"], folder
            )
        if importlib.util.find_spec("pyopal"):
            report("Opal", [sys.executable, "-c", OPAL.format(threads)], folder)


if __name__ == "__main__":
    main()
