"""Genotype statistics and scans from files to files, beside PLINK and GEMMA if installed.

Each of ours is a fresh process that does what the workflow's job does, so start-up counts; compiling does
not.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from warploci.formats.cohort import save_cohort
from warploci.formats.plink import read_plink, write_plink
from warploci.simulate.cohort import polygenic_values, simulate_families, simulate_unrelated

COVARIATES = [f"c{n}" for n in range(10)]
PREAMBLE = """from warploci.jobs import job_log
options = {}
with job_log('job.log'):
    exec(__import__('sys').argv[1])"""
GENOTYPE_JOB = "from warploci.genotypes.stage import *; {}, **options)"
SCAN_JOB = """from warploci.scan.stage import run_scan
run_scan({!r}, {{'cohort': 'cohort.parquet'}}, {{'path': 'traits.tsv'}}, {!r}, 'out/parts/hits', **options)"""
PLINK2 = "plink2 --bfile cohort --threads {threads} --out peer "
CHECKS = "--missing --freq --hardy --het"
GLM = PLINK2 + "--pheno traits.tsv --covar traits.tsv --covar-name c0-c9 "
PLINK1 = "plink1.9 --bfile cohort --threads {threads} --out peer --allow-no-sex --pheno traits.tsv "
GEMMA = (
    "gemma -bfile cohort -p y.txt -gk 1 -o k && gemma -bfile cohort -p y.txt -k output/k.cXX.txt "
    "-lmm 1 -o peer "
)


def scan(test, **settings):
    return SCAN_JOB.format(test, {"traits": ["y0"], "relatedness": "none"} | settings)


class Case(NamedTuple):
    samples: int
    markers: int
    ours: str
    peer: str
    missing_rate: float = 0.0
    traits: int = 1
    related: bool = False
    dosages: str = ""  # the suffix of a file of imputed dosages, in place of the .bed


QC = GENOTYPE_JOB.format("run_quality_control('cohort.bed', 'o.parquet', 'v.tsv.gz', 's.tsv'")
GRM = GENOTYPE_JOB.format("run_relationship('cohort.parquet', None, 'grm', kind='{}'")
LINEAR, LINEAR_PEER = scan("gwas", covariates=COVARIATES), GLM + "--pheno-name y0 --glm hide-covar"
CONVERT = """from warploci.formats.genotype_files import convert_genotypes
convert_genotypes('imputed.{}', 'converted.parquet', 'converted.bin')
"""
EXPORTS = {
    "bgen": "bgen-1.2 bits=8 ref-first id-paste=iid",
    "vcf.gz": "vcf bgz vcf-dosage=DS-force id-paste=iid",
}
IMPORTS = {
    "bgen": "--bgen imputed.bgen ref-first --sample imputed.sample",
    "vcf.gz": "--vcf imputed.vcf.gz dosage=DS",
}


def imputed(samples, markers, suffix):
    """Conversion, quality control and a linear scan. PLINK does all three in one run, so it converts once."""
    source = "converted.parquet" if suffix in IMPORTS else "imputed.pgen"
    ours = CONVERT.format(suffix) * (suffix in IMPORTS)
    ours += QC.replace("cohort.bed", source).replace("o.parquet", "cohort.parquet") + "\n" + LINEAR
    peer = LINEAR_PEER.replace("--bfile cohort", IMPORTS.get(suffix, "--pfile imputed")) + " " + CHECKS
    return Case(
        samples, markers, ours, peer + " --maf 0.01" + " --double-id" * (suffix == "vcf.gz"), dosages=suffix
    )


CASES = {
    "qc": Case(50_000, 400_000, QC, PLINK2 + CHECKS, 0.01),
    "qc_wide": Case(400_000, 100_000, QC, PLINK2 + CHECKS, 0.01),
    "qc_long": Case(2000, 8_000_000, QC, PLINK2 + CHECKS, 0.01),
    "bgen": imputed(20_000, 100_000, "bgen"),
    "pgen": imputed(20_000, 200_000, "pgen"),
    "vcf": imputed(20_000, 40_000, "vcf.gz"),
    "grm": Case(6000, 40_000, GRM.format("centered"), PLINK2 + "--make-rel cov bin4", 0.005),
    "grm_scaled": Case(6000, 40_000, GRM.format("scaled"), PLINK2 + "--make-grm-bin", 0.005),
    "kinship": Case(
        6000,
        100_000,
        GENOTYPE_JOB.format("run_kinship('cohort.parquet', 'k.tsv.gz'"),
        PLINK2 + "--make-king-table --king-table-filter 0.0442",
    ),
    "pca": Case(
        12_000,
        20_000,
        GENOTYPE_JOB.format("run_pca('cohort.parquet', 'p.tsv', 'e.tsv'"),
        PLINK2 + "--pca approx",
        related=True,
    ),
    "gwas": Case(50_000, 300_000, LINEAR, LINEAR_PEER),
    "gwas_missing": Case(20_000, 60_000, LINEAR, LINEAR_PEER, 0.02),
    "gxe": Case(
        20_000,
        50_000,
        scan("gxe", covariates=COVARIATES, environment="c0"),
        GLM + "--pheno-name y0 --glm interaction --parameters 1-12",
    ),
    "traits": Case(
        5000,
        10_000,
        scan("gwas", covariates=COVARIATES, traits=[f"y{n}" for n in range(2048)]),
        GLM + "--pheno-name y0-y2047 --glm hide-covar --pfilter 1e-5",
        traits=2048,
    ),
    "mixed": Case(1410, 100_000, scan("gwas", relatedness="all"), GEMMA, related=True),
    "mixed_gxe": Case(
        1410,
        20_000,
        scan("gxe", relatedness="all", environment="c0", gxe_errors="classical"),
        GEMMA + "-gxe e.txt",
        related=True,
    ),
    "mixed_large": Case(20_000, 20_000, scan("gwas", covariates=COVARIATES, relatedness="loco"), ""),
    "epistasis": Case(4096, 10_000, scan("epistasis"), PLINK1 + "--pheno-name y0 --epistasis --epi1 1e-5"),
    "boost": Case(
        4096,
        16_000,
        scan("epistasis", traits=["ill"], pair_test="genotypic"),
        PLINK1 + "--pheno-name ill --fast-epistasis boost --epi1 1e-5",
    ),
    "epistasis_binary": Case(4096, 6000, scan("epistasis", traits=["ill"]), ""),
    "epistasis_genotypic": Case(4096, 2000, scan("epistasis", pair_test="genotypic"), ""),
    "epistasis_gxe": Case(4096, 2000, scan("epistasis_gxe", environment="c0"), ""),
    "epistasis_missing": Case(4096, 6000, scan("epistasis", covariates=COVARIATES), "", 0.01),
    "epistasis_mixed": Case(1410, 10_000, scan("epistasis", relatedness="all"), "", related=True),
}


def write_imputed(folder, genotypes, suffix):
    """Dosages to three places, as imputation gives them: from 2% to all of a marker's are fractions."""
    import pgenlib

    (markers, samples), random = genotypes.shape, np.random.default_rng(2)
    doubt, turn = random.random(1 << 22, np.float32), random.integers(0, (1 << 22) - samples, (markers, 2))
    error = (0.001 + doubt**8).clip(0, 1).round(3)
    with pgenlib.PgenWriter(
        bytes(folder / "imputed.pgen"), samples, markers, False, dosage_present=True
    ) as writer:
        for start in range(0, markers, 64):
            for row, (a, b) in zip(genotypes.dosages(start, start + 64), turn[start:], strict=False):
                shift = error[a : a + samples] * (doubt[b : b + samples] < 50 ** -random.random())
                writer.append_dosages(np.abs(row - shift))
    make = "plink2 --pgen imputed.pgen --bim cohort.bim --fam cohort.fam --out imputed"
    make += " --make-just-pvar --make-just-psam"
    run((f"{make} --export {EXPORTS[suffix]}" if suffix in EXPORTS else make).split(), folder, 1)


def simulate(folder, case):
    if case.related:
        genotypes = simulate_families(case.samples // 6, 6, case.markers, chromosomes=20).genotypes(
            case.missing_rate
        )
    else:
        genotypes = simulate_unrelated(case.samples, case.markers, missing_rate=case.missing_rate)
    write_plink(folder / "cohort.bed", genotypes)
    save_cohort(folder / "cohort.parquet", read_plink(folder / "cohort.bed"))
    if case.dosages:
        write_imputed(folder, read_plink(folder / "cohort.bed"), case.dosages)
    names = [*COVARIATES, *(f"y{n}" for n in range(case.traits))]
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(genotypes.shape[1], len(names))), columns=names
    )
    if case.related or "loco" in case.ours:
        causal = genotypes.subset(markers=slice(0, None, case.markers // 400)).dosages()
        table["y0"] += polygenic_values(causal, 1, np.random.default_rng(1))[:, 0]
    table["c0"] = (table["c0"] > 0).astype(int)
    table["ill"] = 1 + (table["y0"] > 0)
    table.insert(0, "FID", genotypes.samples)
    table.insert(1, "IID", genotypes.samples)
    table.round(4).to_csv(folder / "traits.tsv", sep="\t", index=False)
    for name, column in (("y.txt", "y0"), ("e.txt", "c0")):
        table[column].to_csv(folder / name, index=False, header=False)


def run(command, folder, threads):
    """Elapsed and CPU seconds."""
    environment, start = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}, time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit((folder / "log").read_text())
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE[:SAMPLES:MARKERS]", help=", ".join(CASES))
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    preamble = PREAMBLE.format(json.dumps({"device": options.device, "threads": options.threads}))
    for name, *sizes in (each.split(":") for each in options.cases or CASES):
        case = CASES[name]._replace(**dict(zip(("samples", "markers"), map(int, sizes), strict=False)))
        with tempfile.TemporaryDirectory() as temporary:
            folder, command = Path(temporary), [sys.executable, "-c", preamble, case.ours]
            simulate(folder, case._replace(samples=300, markers=600))
            run(command, folder, options.threads)
            simulate(folder, case)
            ours = run(command, folder, options.threads)
            line = f"{name:16}{case.samples:>8} x {case.markers:<8}" + "{:7.2f} s ({:.2f} CPU)".format(*ours)
            if case.peer and not options.no_peers and shutil.which(program := case.peer.split()[0]):
                peer = run(["sh", "-c", case.peer.format(threads=options.threads)], folder, options.threads)
                line += f"; {program} {peer[0]:.2f} s ({peer[1]:.2f} CPU): {peer[1] / ours[1]:.1f}x in CPU"
        print(line, flush=True)


if __name__ == "__main__":
    main()
