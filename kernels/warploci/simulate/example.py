"""The example cohort: families in two environments, from their reads to their traits.

`python -m warploci.simulate.example resources` writes it again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.simulate.cohort import Families, polygenic_values, simulate_families
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.variants import Variant, apply_variants

FAMILIES, CHILDREN = 12, 8
CHROMOSOMES, LENGTH, MARKERS_A_CHROMOSOME = 8, 1500, 20
DEPTH = 12
EFFECTS = {"additive": 1.2, "gxe": 1.2, "epistatic": 1.8}


def _snps(genome: dict[str, str], families: Families, random: np.random.Generator) -> list[Variant]:
    positions = np.linspace(220, LENGTH - 220, MARKERS_A_CHROMOSOME).astype(int).tolist()
    places = [(contig, position) for contig in genome for position in positions]
    snps = []
    for (contig, position), carriers in zip(places, families.haplotypes.transpose(1, 2, 0), strict=True):
        base = genome[contig][position]
        snps.append(
            Variant(contig, position, base, random.choice(list("ACGT".replace(base, ""))), carriers == 1)
        )
    return snps


def _loci(families: Families) -> list[int]:
    """On each of the first four chromosomes, the marker whose homozygotes are best balanced."""
    fewer = np.minimum(*((families.dosages == copies).sum(axis=1) for copies in (0, 2)))
    return [int(np.argmax(fewer * (families.chromosome == chromosome))) for chromosome in range(4)]


def _records(
    families: Families, samples: list[str], loci: list[int], random: np.random.Generator
) -> pd.DataFrame:
    additive, responsive, first, second = families.dosages[loci] - 1.0
    steady = 20 + EFFECTS["additive"] * additive + EFFECTS["epistatic"] * first * second
    steady += 0.5 * polygenic_values(families.dosages.astype(float), 1, random)[:, 0]
    tables = []
    for environment, sign in (("dry", -1), ("wet", 1)):
        values: NDArray = (
            steady + sign * (1.5 + EFFECTS["gxe"] / 2 * responsive) + random.normal(0, 0.7, len(samples))
        )
        columns = {"sample": samples, "family": [name[:3] for name in samples], "environment": environment}
        tables.append(pd.DataFrame(columns | {"yield": values.round(2)}))
    return pd.concat(tables)


def write_example(folder: StrPath, seed: int = 1) -> None:
    """Write genome.fa, samples.tsv, reads/, traits.tsv, and the truth: planted.tsv and true_genotypes.tsv."""
    folder, random = Path(folder), np.random.default_rng(seed)
    genome = random_genome({f"chr{n + 1}": LENGTH for n in range(CHROMOSOMES)}, seed)
    markers = CHROMOSOMES * MARKERS_A_CHROMOSOME
    families = simulate_families(
        FAMILIES, CHILDREN, markers, chromosomes=CHROMOSOMES, min_frequency=0.2, seed=seed
    )
    samples = [f"F{family + 1:02}_{n % CHILDREN + 1}" for n, family in enumerate(families.family)]
    snps, loci = _snps(genome, families, random), _loci(families)
    names = [f"{snp.contig}:{snp.position + 1}:{snp.ref}:{snp.alt}" for snp in snps]

    write_fasta(folder / "genome.fa", genome)
    sheet = {"sample": samples} | {
        f"fastq{n}": [f"reads/{name}_R{n}.fastq.gz" for name in samples] for n in (1, 2)
    }
    for n, (first, second) in enumerate(zip(sheet["fastq1"], sheet["fastq2"], strict=True)):
        haplotypes = [apply_variants(genome, snps, n, copy) for copy in (0, 1)]
        write_reads(
            haplotypes, folder / first, folder / second, depth=DEPTH, seed=int(random.integers(2**32))
        )
    write_table(folder / "samples.tsv", sheet)
    write_table(folder / "traits.tsv", _records(families, samples, loci, random))
    write_table(
        folder / "true_genotypes.tsv", {"sample": samples} | dict(zip(names, families.dosages, strict=True))
    )
    planted = {"test": ["gwas", "gxe", "epistasis"], "marker1": [names[n] for n in loci[:3]]}
    write_table(
        folder / "planted.tsv",
        planted | {"marker2": [None, None, names[loci[3]]], "beta": list(EFFECTS.values())},
    )


if __name__ == "__main__":
    write_example(sys.argv[1])
