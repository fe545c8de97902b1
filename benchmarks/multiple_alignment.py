"""Multiple alignment beside MAFFT and FAMSA (pyfamsa), where they are installed.

Prints mean SP and TC, then total CPU and wall seconds. warploci and FAMSA run in this process, and MAFFT as a
program. The families are the reference data's, those of a checkout of balifam, or simulated.
"""

import argparse
import importlib.util
import io
import resource
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from Bio import SeqIO

import warploci
from search import DATA
from warploci.simulate.families import simulate_family

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from align.accuracy import simulated_sp_and_tc, sp_and_tc
from align.references import read

# Sequences, their length, changes a site from the ancestor, and whether they are DNA
SIMULATED = [(50, 1500, 0.2, True), (50, 1500, 0.6, True), (1000, 1500, 0.3, True), (30, 16500, 0.2, True),
             (30, 30000, 0.01, True), (5, 30000, 0.5, False), (2000, 300, 1.0, False)]  # fmt: skip


def ours(sequences, options):
    return warploci.align_sequences(sequences, threads=options.threads, device=options.device)


def mafft(sequences, options):
    text = "".join(f">{number}\n{letters}\n" for number, letters in enumerate(sequences))
    command = ["mafft", "--auto", "--thread", str(options.threads * (options.threads > 1)), "-"]
    done = subprocess.run(command, input=text, check=True, capture_output=True, text=True)
    return [str(record.seq) for record in SeqIO.parse(io.StringIO(done.stdout), "fasta")]


def famsa(sequences, options):
    import pyfamsa

    given = [pyfamsa.Sequence(b"%d" % number, letters.encode()) for number, letters in enumerate(sequences)]
    rows = {
        int(row.id): row.sequence.decode() for row in pyfamsa.Aligner(threads=options.threads).align(given)
    }
    return [rows[number] for number in range(len(given))]


def real_family(path):
    sequences, reference = read(path), read(path.parent.parent / "ref" / path.name)
    return list(sequences.values()), lambda rows: sp_and_tc(
        dict(zip(sequences, rows, strict=True)), reference
    )


def family_sets(options):
    """Each with a name, and whether it is DNA. A family is its sequences and a function that scores rows."""
    if options.simulated:
        for shape in SIMULATED:
            members = simulate_family(*shape, seed=7)
            yield (
                shape,
                shape[-1],
                [([each.letters for each in members], partial(simulated_sp_and_tc, members=members))],
            )
        return
    known = {path.name.split(".")[0] for path in DATA.parent.glob("msa/in/*")}
    for size in options.sizes:
        paths = sorted(DATA.parent.glob(f"msa/in/*.{size}.fasta"))
        if options.balifam:
            paths = [
                path for path in sorted(options.balifam.glob(f"balifam{size}/in/*")) if path.stem not in known
            ]
        yield f"{len(paths)} of {size}", False, list(map(real_family, paths))


def clocks():
    return np.array(
        [time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.time()]
    )


def main():
    peers = {"famsa": importlib.util.find_spec("pyfamsa"), "mafft": shutil.which("mafft")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10000])
    parser.add_argument("--balifam", type=Path, help="take the families that the reference data lacks")
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument(
        "--peers", nargs="*", choices=list(peers), default=[name for name in peers if peers[name]]
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for shape in (300, 50), (3, 6000):  # compiles
        ours([each.letters for each in simulate_family(*shape, 0.5, seed=1)], options)
    for name, is_dna, families in family_sets(options):
        for program in [
            ours,
            *(globals()[peer] for peer in options.peers if not (is_dna and peer == "famsa")),
        ]:
            seconds, scores = np.zeros(2), []
            for sequences, score in families:
                start, rows = clocks(), program(sequences, options)
                seconds += clocks() - start
                scores.append(score(rows))
            sp, tc = np.mean(scores, axis=0)
            print(
                f"{name}: {program.__name__:6} {sp:.3f} {tc:.3f} {seconds[0]:8.2f} {seconds[1]:8.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
