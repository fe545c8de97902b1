"""Protein search from files to files, beside SWIPE and Opal (pyopal) where they are installed.

The data is the reference set, with the database repeated. Each program is a fresh process. Opal has no
prepared form of the database, and aligns no hits.
"""

import argparse
import gzip
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import warploci
from calling_speed import report

DATA = Path(os.environ.get("WARPLOCI_DATA", Path(__file__).parents[2] / "shared/data")) / "sequences/protein"
WARPLOCI = "import warploci; warploci.search_database('q.fa', '{}', 'hits.tsv', max_hits=20, threads={})"
OPAL = """
import pyopal
def read(path): return ["".join(record.split("\\n")[1:]) for record in open(path).read().split("\\n>")]
database = pyopal.Database(read("db.fa"))
for query in read("q.fa"):
    found = pyopal.align(query, database, "BLOSUM62", gap_open=12, gap_extend=1, algorithm="sw", threads={})
    print(sorted(result.score for result in found)[-20:])
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=3, help="of the database of 9 million residues")
    parser.add_argument("--queries", type=Path, default=DATA / "queries.fasta")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, threads = Path(name), options.threads
        (folder / "db.fa").write_bytes(gzip.decompress((DATA / "db.fasta.gz").read_bytes()) * options.copies)
        shutil.copy(options.queries, folder / "q.fa")
        warploci.prepare_database(folder / "db.fa", folder / "db.arrow")
        for label, database in [("warploci", "db.arrow"), ("from FASTA", "db.fa")]:
            report(label, [sys.executable, "-c", WARPLOCI.format(database, threads)], folder)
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
