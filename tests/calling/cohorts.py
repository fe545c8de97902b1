"""Mapped cohorts with known variants."""

import gzip
from types import SimpleNamespace

import pysam

from calling.textbook import normalized
from warploci.calling.mapping import build_index, map_reads
from warploci.formats.reference import copy_reference
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.repeats import hard_variants, repetitive_genome
from warploci.simulate.variants import apply_variants, random_variants

HARD_LIBRARY = {"read_length": 150, "fragment_length": 330, "slippage": 0.002}


def map_cohort(folder, genome, haplotypes, depth, **library):
    """`haplotypes` has each sample's chromosome sets."""
    write_fasta(folder / "simulated.fa", genome)
    copy_reference(folder / "simulated.fa", folder / "genome.fa")
    build_index(folder / "genome.fa", folder / "index")
    lanes = {f"s{n}": [folder / f"s{n}_{mate}.fastq" for mate in (1, 2)] for n in range(len(haplotypes))}
    for number, (name, lane) in enumerate(lanes.items()):
        write_reads(haplotypes[number], *lane, depth=depth, seed=number, **library)
        map_reads(folder / "index", [lane], folder / f"{name}.bam", sample=name)
    return SimpleNamespace(
        genome=genome,
        reference=folder / "genome.fa",
        index=folder / "index",
        lanes=lanes,
        alignments={name: [folder / f"{name}.bam"] for name in lanes},
    )


def simulate_cohort(folder, samples, ploidy=2, depth=30, spacing=150, seed=1, length=12_000, is_hard=False):
    """A hard one has repeats, long indels, PCR slippage, overlapping mates and adapters."""
    genome = (repetitive_genome if is_hard else random_genome)(
        {"one": 3 * length // 4, "two": length // 4}, seed
    )
    variants = (hard_variants if is_hard else random_variants)(
        genome, samples, ploidy, spacing=spacing, seed=seed
    )
    haplotypes = [
        [apply_variants(genome, variants, n, copy) for copy in range(ploidy)] for n in range(samples)
    ]
    cohort = map_cohort(folder, genome, haplotypes, depth, **(HARD_LIBRARY if is_hard else {}))
    cohort.variants, cohort.ploidy = variants, ploidy
    return cohort


def planted(cohort, sample):
    """{(contig, position, ref, alt): copies}"""
    carried = (variant for variant in cohort.variants if variant.carriers[sample].any())
    return {
        normalized(cohort.genome, *variant[:4]): int(variant.carriers[sample].sum()) for variant in carried
    }


def records(path):
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    return [line.split("\t") for line in lines if line[0] != "#"]


def _sam_lines(name, contig, reads):
    if not isinstance(reads, list):
        position, cigar, bases, flag, quality = (*reads, *(0, 60)[len(reads) - 3 :])
        return [(position, f"{name}\t{flag}\t{contig}\t{position + 1}\t{quality}\t{cigar}\t*\t0\t0\t{bases}")]
    span = reads[1][0] + len(reads[1][2]) - reads[0][0]
    return [
        (at, f"{name}\t{flag}\t{contig}\t{at + 1}\t60\t{cigar}\t=\t{mate[0] + 1}\t{size}\t{bases}")
        for (at, cigar, bases), mate, flag, size in zip(
            reads, reads[::-1], (99, 147), (span, -span), strict=True
        )
    ]


def write_bam(path, contig, length, reads):
    """A read is (position, CIGAR, bases) and maybe flag and MAPQ. A list is a forward read and its mate."""
    lines = [line for number, read in enumerate(reads) for line in _sam_lines(f"r{number}", contig, read)]
    with pysam.AlignmentFile(str(path), "wb", reference_names=[contig], reference_lengths=[length]) as bam:
        for _, line in sorted(lines, key=lambda each: each[0]):
            qualities = "I" * len(line.split()[-1])
            bam.write(pysam.AlignedSegment.fromstring(f"{line}\t{qualities}", bam.header))
    pysam.index("-c", str(path))
