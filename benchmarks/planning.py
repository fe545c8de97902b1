"""The plan's time and memory beside those that the workflow's jobs record, on one core.

The inputs are simulated, at a usual size and at ten times as many calls, letters or bases.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from genotypes_and_scans import COVARIATES, Case, simulate
from timing import SNAKEFILE
from warploci.digest import path_digest
from warploci.formats.config import check_config
from warploci.plan import Plan
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.sequences import evolve, random_tree, write_phylip
from warploci.simulate.variants import apply_variants, random_variants

PLAIN = {"traits": ["y0"], "covariates": COVARIATES, "relatedness": "none", "plots": False}
CONFIG = {
    "device": "cpu",
    "genotypes": {"path": "cohort.bed", "kinship": True, "write_grm": True},
    "phenotypes": {"path": "traits.tsv"},
    "scans": {
        "linear": PLAIN | {"tests": ["gwas", "gxe"], "environment": "c1"},
        "binary": PLAIN | {"traits": ["ill"]},
        "mixed": PLAIN | {"relatedness": "all"},
        "pairs": PLAIN | {"tests": ["epistasis"], "markers": "subset.txt"},
    },
    "searches": {"s": {"queries": "q.fa", "database": "db.fa"}},
    "trees": {"t": {"alignment": "tree.phy", "model": "LG+G4", "generations": 1000}},
    "reads": {"reference": "genome.fa", "samples": "samples.tsv"},
    "folds": {"f": {"sequences": "rna.fa", "drawings": 0}},
}
TARGETS = [f"genotypes/{each}" for each in ("pca.tsv", "kinship.tsv.gz", "grm.grm.bin")]
TARGETS += [*(f"scans/{each}/hits.tsv.gz" for each in CONFIG["scans"]), "searches/s.tsv", "folds/f.tsv"]
TARGETS += ["trees/t/consensus.nex", "variants/cohort.vcf.gz"]
LOGS = {
    "reads: largest mapping": "reads/map/a",
    "reads: calling": "reads/call_variants",
    "genotypes: quality control": "genotypes/qc",
    "genotypes: PCA": "genotypes/pca",
    "genotypes: relationship matrix": "genotypes/grm",
    "searches: s, preparing": f"searches/databases/{path_digest('db.fa')}",
}


def write_inputs(scale):
    side, rng = scale**0.5, random.Random(0)
    simulate(Path(), Case(6 * round(220 * side), round(30_000 * side), "", "", 0.005, related=True))
    markers = [line.split()[1] for line in Path("cohort.bim").read_text().splitlines()]
    Path("subset.txt").write_text("\n".join(markers[::6]))
    for name, letters, count in [
        ("q.fa", "ARNDCQEGHILKMFPSTWYV", 8),
        ("db.fa", "ARNDCQEGHILKMFPSTWYV", 15_000 * scale),
        ("rna.fa", "ACGU", 200 * scale),
    ]:
        records = ("".join(rng.choices(letters, k=int(rng.lognormvariate(5.6, 0.6)))) for _ in range(count))
        Path(name).write_text("".join(f">s{n}\n{text}\n" for n, text in enumerate(records)))
    write_phylip(
        "tree.phy", evolve(random_tree(round(12 * side), seed=1), "LG+G4{0.8}", round(500 * side), seed=1)
    )
    write_fasta("genome.fa", genome := random_genome({"chr1": 200_000 * scale}, seed=1))
    variants = random_variants(genome, 1, 2, spacing=700, seed=2)
    write_reads(
        [apply_variants(genome, variants, 0, copy) for copy in (0, 1)],
        "1.fq.gz",
        "2.fq.gz",
        depth=30,
        seed=0,
        read_length=150,
    )
    Path("samples.tsv").write_text("sample\tfastq1\tfastq2\na\t1.fq.gz\t2.fq.gz\n")


def compare(scale):
    write_inputs(scale)
    plan = Plan(check_config(CONFIG, SNAKEFILE.with_name("schemas") / "config.schema.yaml", "The config"))
    costs = {name: cost() for name, cost, _ in plan.jobs()}
    logs = {name: "logs/" + LOGS.get(name, name.replace(": ", "/").replace(", ", "/")) for name in costs}
    Path("config.json").write_text(json.dumps(CONFIG))
    command = [sys.executable, "-m", "snakemake", *(f"results/{each}" for each in TARGETS), "-s", SNAKEFILE]
    subprocess.run([*command, "--configfile=config.json", "-c1"], check=True, capture_output=True)
    for name, cost in costs.items():
        note = json.loads(Path(f"{logs[name]}.job.json").read_text())
        seconds, megabytes = note["cpu_seconds"], note["peak_mb"]
        print(
            f"{scale:2}x {name:32}{seconds:6.1f} s, predicted {cost.seconds(1, False) / seconds:4.2f}x;"
            f"{megabytes:6} MB, predicted {cost.megabytes(1, False) / megabytes:4.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scales", type=int, nargs="*", default=[1, 1, 10], help="the first run compiles")
    for each in parser.parse_args().scales:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            compare(each)
