"""Small jobs of each stage that checkpoints. Each reads from the folder `data` and writes under `out`."""

import numpy as np
import pandas as pd

from calling.cohorts import simulate_cohort
from warploci.align import scores
from warploci.align import stage as searching
from warploci.calling import caller, shards
from warploci.calling import stage as calling
from warploci.formats import fasta
from warploci.formats.cohort import save_cohort
from warploci.formats.plink import read_plink, write_plink
from warploci.phylo import sampler
from warploci.phylo.analysis import infer_tree
from warploci.scan import stage as scanning
from warploci.scan.findings import permutations
from warploci.scan.findings.stage import run_permutations
from warploci.simulate.cohort import polygenic_values, simulate_families, simulate_unrelated
from warploci.simulate.reads import write_fasta
from warploci.simulate.sequences import evolve, random_tree, write_phylip

SMALL_PIECES = [
    (caller, "_PIECE_BYTES", 40_000),
    (caller, "_PIECE_BYTES_A_FILE", 1),
    (shards, "_SHORTEST_PIECE", 1),
    (fasta, "BATCH_LETTERS", 3000),
    (scores, "BATCH_LETTERS", 3000),
    (scores, "_ROWS_A_JOB", 100),
    (permutations, "_VALUES_AT_ONCE", 1500),
    (sampler, "_SECONDS_AT_ONCE", 0.001),
]


def write_data(data):
    random, families = np.random.default_rng(0), simulate_families(30, 4, 25_500, chromosomes=3)
    for name, genotypes in {
        "related": families.genotypes(0.01),
        "few": simulate_unrelated(120, 3200),
    }.items():
        write_plink(data / f"{name}.bed", genotypes)
        save_cohort(data / f"{name}.parquet", read_plink(data / f"{name}.bed"))
        y, z, w = (polygenic_values(families.dosages, 3, random) + random.normal(size=(120, 3))).T
        traits = {"IID": genotypes.samples, "y": y, "z": z, "case": (w > 0) * 1, "e": np.arange(120) % 2}
        pd.DataFrame(traits).to_csv(data / f"{name}.tsv", sep="\t", index=False)
    (data / "markers.txt").write_text("\n".join(genotypes.markers["marker"][:40]))
    simulate_cohort(data, 2, depth=15, spacing=25, length=24_000)
    proteins = random.choice(list("ACDEFGHIKLMNPQRSTVWY"), (203, 100))
    proteins[3:, 20:40] = proteins[np.arange(200) % 3, 20:40]
    for name, rows in {"queries": proteins[:3], "database": proteins[3:]}.items():
        write_fasta(data / f"{name}.fa", {f"p{n}": "".join(row) for n, row in enumerate(rows)})
    write_phylip(data / "tree.phy", evolve(random_tree(8, seed=1), "JC", 100, seed=1))


def _files(data, cohort):
    return {"cohort": data / f"{cohort}.parquet"}, {"path": str(data / f"{cohort}.tsv")}


def _scan(test, cohort, **settings):
    def run(data, out, threads=1, shards=0, **changes):
        given = test, *_files(data, cohort), {"report_p": 1e-2, "max_rows": 300} | settings | changes
        parts = [out.parent / f"{out.name}.{n}" for n in range(shards)]
        for n, part in enumerate(parts):
            scanning.run_shard(*given, part, n, shards, device="cpu", threads=threads)
        scanning.run_scan(*given, out / "parts/hits.arrow", device="cpu", threads=threads, shards=parts)

    return run


def _permute(test, cohort, markers=None, **settings):
    def run(data, out):
        files, phenotypes = _files(data, cohort)
        params = {"test": test, "phenotypes": phenotypes, "settings": settings, "permutations": 19}
        files["markers"] = markers and data / markers
        run_permutations(files, params, out / "thresholds.arrow", device="cpu", threads=1)

    return run


def _call(data, out, threads=1, shards=0, **options):
    given = data / "genome.fa", {name: [data / f"{name}.bam"] for name in ("s0", "s1")}, options
    parts = [[out.parent / f"{out.name}.{n}.{kind}" for kind in ("bgz", "npz")] for n in range(shards)]
    for n, files in enumerate(parts):
        calling.run_shard(*given, (n, shards), *files, device="cpu", threads=threads)
    calling.run_calling(*given, out / "calls.vcf.gz", parts, device="cpu", threads=threads)


def _search(data, out, threads=1, shards=0, **options):
    given = data / "queries.fa", data / "database.fa", {"max_hits": 30} | options
    parts = [out.parent / f"{out.name}.{n}.npz" for n in range(shards)]
    for n, part in enumerate(parts):
        searching.run_shard(*given, (n, shards), part, threads, "cpu")
    searching.run_search(*given, parts, out / "hits.tsv", out / "hits.fa", threads=threads, device="cpu")


def _tree(data, out):
    saved = out.parent / f"{out.name}.npz"
    posterior = infer_tree(
        data / "tree.phy", "JC", generations=2000, checkpoint=saved, device="cpu", threads=1
    )
    out.mkdir(exist_ok=True)
    (out / "lengths").write_bytes(posterior.traces["TL"].tobytes())


JOBS = {
    "gwas": _scan("gwas", "related", traits=["y", "z", "case"]),
    "gxe": _scan("gxe", "related", traits=["y", "case"], environment="e", relatedness="none"),
    "matrix_free": _scan("gwas", "few", traits=["y"], mixed_model="matrix_free"),
    "pairs": _scan("epistasis", "few", traits=["y", "z"], relatedness="none", report_p=1e-4),
    "permutations": _permute("gwas", "related", traits=["y"]),
    "pair_permutations": _permute("epistasis", "few", "markers.txt", traits=["y"], relatedness="none"),
    "calling": _call,
    "search": _search,
    "tree": _tree,
}
