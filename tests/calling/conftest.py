from types import SimpleNamespace

import pytest

from warploci.calling.mapping import build_index, map_reads
from warploci.formats.reference import copy_reference
from warploci.simulate.reads import random_genome, write_fasta, write_reads
from warploci.simulate.variants import apply_variants, random_variants


@pytest.fixture(scope="session")
def simulate(tmp_path_factory):
    """simulate(...) gives a mapped cohort, with the variants that were planted in it."""

    def run(samples, ploidy=2, depth=30, spacing=150, seed=1):
        folder = tmp_path_factory.mktemp("cohort")
        genome = random_genome({"one": 9000, "two": 3000}, seed)
        variants = random_variants(genome, samples, ploidy, spacing=spacing, seed=seed)
        write_fasta(folder / "simulated.fa", genome)
        copy_reference(folder / "simulated.fa", folder / "genome.fa")
        build_index(folder / "genome.fa", folder / "index")
        lanes = {f"s{n}": [folder / f"s{n}_{mate}.fastq" for mate in (1, 2)] for n in range(samples)}
        for number, (name, lane) in enumerate(lanes.items()):
            haplotypes = [apply_variants(genome, variants, number, copy) for copy in range(ploidy)]
            write_reads(haplotypes, *lane, depth=depth, seed=number)
            map_reads(folder / "index", [lane], folder / f"{name}.bam", sample=name)
        return SimpleNamespace(
            genome=genome,
            variants=variants,
            reference=folder / "genome.fa",
            index=folder / "index",
            lanes=lanes,
            alignments={name: [folder / f"{name}.bam"] for name in lanes},
        )

    return run


@pytest.fixture(scope="session")
def cohort(simulate):
    return simulate(3)
