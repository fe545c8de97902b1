"""Multiple alignment of the reference families on one core, beside MAFFT and FAMSA (pyfamsa) if installed.

Times are CPU seconds. warploci and FAMSA run in this process, and MAFFT as a program.
"""

import argparse
import importlib.util
import io
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from Bio import SeqIO

import warploci
from search import DATA

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from align.accuracy import sp_and_tc
from align.references import read


def ours(path):
    sequences = read(path)
    return dict(zip(sequences, warploci.align_sequences(sequences.values(), threads=1), strict=True))


def mafft(path):
    text = subprocess.run(["mafft", "--auto", path], check=True, capture_output=True, text=True).stdout
    return {record.id: str(record.seq) for record in SeqIO.parse(io.StringIO(text), "fasta")}


def famsa(path):
    import pyfamsa

    sequences = [pyfamsa.Sequence(name.encode(), letters.encode()) for name, letters in read(path).items()]
    return {row.id.decode(): row.sequence.decode() for row in pyfamsa.Aligner(threads=1).align(sequences)}


def cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10000])
    folder = DATA.parent / "msa"
    programs = [
        ours,
        *[famsa] * bool(importlib.util.find_spec("pyfamsa")),
        *[mafft] * bool(shutil.which("mafft")),
    ]
    ours(folder / "in/PF00037.100.fasta")  # compiles
    for size in parser.parse_args().sizes:
        paths = sorted(folder.glob(f"in/*.{size}.fasta"))
        for program in programs:
            start = cpu_seconds()
            aligned = list(map(program, paths))
            seconds = cpu_seconds() - start
            scores = np.mean(
                list(map(sp_and_tc, aligned, (read(folder / "ref" / path.name) for path in paths))), axis=0
            )
            print(
                f"{size:6} {program.__name__:6} SP {scores[0]:.3f}  TC {scores[1]:.3f} {seconds:7.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
