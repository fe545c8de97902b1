"""From BAM to VCF on simulated or real reads, beside `bcftools mpileup | bcftools call` if installed.

Each caller is a fresh process, so start-up counts. warploci's kernels are compiled beforehand.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import pysam

from timing import SNAKEFILE, report
from warploci.calling.mapping import build_index, map_reads
from warploci.formats.reference import contig_lengths, copy_reference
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
  bcftools mpileup -Ou -a AD,DP -r $region -f genome.fa "$@" | bcftools call -mv -Oz -o ${#jobs[@]}.vcf.gz &
  jobs+=($!)
done
for job in ${jobs[@]}; do wait $job || exit; done
"""
NA12878 = Path(os.environ.get("WARPLOCI_DATA", "../shared/data"), "reads/na12878")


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


def tile_real_reads(folder, copies):
    """NA12878's 100 kb at 52x, once on each of so many contigs."""
    with pysam.AlignmentFile(str(NA12878 / "NA12878.bam")) as source:
        reads, groups = [read for read in source if read.is_mapped], source.header["RG"]
        with pysam.FastaFile(str(NA12878 / "ref.fa")) as reference:
            bases = reference.fetch(source.references[0], 0, reads[-1].reference_start + 1000)
    names = [f"copy{number}" for number in range(copies)]
    write_fasta(folder / "tiled.fa", dict.fromkeys(names, bases))
    copy_reference(folder / "tiled.fa", folder / "genome.fa")
    header = {"SQ": [{"SN": name, "LN": len(bases)} for name in names], "RG": groups}
    with pysam.AlignmentFile(str(folder / "0.bam"), "wb", header=header) as bam:
        for number, read in product(range(copies), reads):
            copy = pysam.AlignedSegment.from_dict(read.to_dict() | {"ref_name": names[number]}, bam.header)
            bam.write(copy)
    pysam.index(str(folder / "0.bam"))
    return ["0.bam"]


def shares(lengths, count):
    """So many lists of regions, each with an equal part of every contig."""
    return [
        ",".join(
            f"{name}:{size * n // count + 1}-{size * (n + 1) // count}" for name, size in lengths.items()
        )
        for n in range(count)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--length", type=int, default=3_000_000, help="of the genome")
    parser.add_argument("--depth", type=float, default=30)
    parser.add_argument("--spacing", type=int, default=700, help="mean distance between variants")
    parser.add_argument("--real", type=int, metavar="COPIES", help="of NA12878's reads, and no simulation")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bams = (
            tile_real_reads(Path(folder), options.real) if options.real else simulate(Path(folder), options)
        )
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
            regions = " ".join(shares(contig_lengths(Path(folder, "genome.fa")), options.threads))
            report("bcftools", ["bash", "-o", "pipefail", "-c", BCFTOOLS, regions, *bams], folder)


if __name__ == "__main__":
    main()
