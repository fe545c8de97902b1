"""From BAM to VCF on a simulated cohort, beside `bcftools mpileup | bcftools call` if installed.

Each caller is a fresh process, so start-up counts. warploci's kernels are compiled beforehand.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from warploci.calling.mapping import build_index, map_reads
from warploci.formats.reference import copy_reference
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.variants import apply_variants, random_variants

WARPLOCI = """
import sys
from warploci.calling.api import call_variants
device, threads, *bams = sys.argv[1:]
alignments = {bam: [bam] for bam in bams}
call_variants("genome.fa", alignments, "warploci.vcf.gz", device=device, threads=int(threads))
"""
# A pipe for each of the regions in $0, side by side.
BCFTOOLS = """
for region in $0; do
  bcftools mpileup -Ou -a AD,DP -r $region -f genome.fa "$@" | bcftools call -mv -Oz -o $region.vcf.gz &
  jobs+=($!)
done
for job in ${jobs[@]}; do wait $job || exit; done
"""
SNAKEFILE = Path(__file__).resolve().parent.parent / "workflow/Snakefile"


def simulate(folder, options):
    genome = random_genome({"chr1": options.length}, seed=1)
    variants = random_variants(genome, options.samples, 2, spacing=options.spacing, seed=2)
    write_fasta(folder / "simulated.fa", genome)
    copy_reference(folder / "simulated.fa", folder / "genome.fa")
    build_index(folder / "genome.fa", folder / "index")
    lane = [folder / "1.fastq", folder / "2.fastq"]
    for sample in range(options.samples):
        haplotypes = [apply_variants(genome, variants, sample, copy) for copy in (0, 1)]
        write_reads(haplotypes, *lane, depth=options.depth, seed=sample, read_length=150)
        map_reads(
            folder / "index", [lane], folder / f"{sample}.bam", sample=str(sample), threads=options.threads
        )
    return [f"{sample}.bam" for sample in range(options.samples)]


def report(label, command, folder):
    """The better of two runs, so that compiling stays out."""
    runs = []
    for _ in range(2):
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        runs.append(
            (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - start)
        )
    print("{:<10}{:7.2f} CPU seconds{:7.2f} s elapsed".format(label, *min(runs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--length", type=int, default=3_000_000, help="of the genome")
    parser.add_argument("--depth", type=float, default=30)
    parser.add_argument("--spacing", type=int, default=700, help="mean distance between variants")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bams = simulate(Path(folder), options)
        report(
            "warploci", [sys.executable, "-c", WARPLOCI, options.device, str(options.threads), *bams], folder
        )
        Path(folder, "samples.tsv").write_text(
            "sample\talignment\n" + "".join(f"{bam}\t{bam}\n" for bam in bams)
        )
        config = {"device": options.device, "reads": {"reference": "genome.fa", "samples": "samples.tsv"}}
        Path(folder, "config.json").write_text(json.dumps(config))
        workflow = [
            sys.executable,
            "-m",
            "snakemake",
            "--scheduler",
            "greedy",
            "-Fs",
            SNAKEFILE,
            "-c",
            str(options.threads),
            "--configfile",
            "config.json",
        ]
        report("workflow", workflow, folder)
        if shutil.which("bcftools"):
            cuts = [options.length * n // options.threads for n in range(options.threads + 1)]
            regions = " ".join(f"chr1:{start + 1}-{stop}" for start, stop in pairwise(cuts))
            report("bcftools", ["bash", "-o", "pipefail", "-c", BCFTOOLS, regions, *bams], folder)


if __name__ == "__main__":
    main()
