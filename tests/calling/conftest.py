import pytest

from calling.cohorts import records, simulate_cohort, write_bam
from warploci.calling.api import call_variants
from warploci.formats.reference import copy_reference
from warploci.simulate.reads import write_fasta


@pytest.fixture(scope="session")
def simulate(tmp_path_factory):
    """simulate(...) gives a mapped cohort, with the variants that were planted in it."""
    return lambda *arguments, **options: simulate_cohort(
        tmp_path_factory.mktemp("cohort"), *arguments, **options
    )


@pytest.fixture(scope="session")
def cohort(simulate):
    return simulate(3)


@pytest.fixture(scope="session")
def hard_cohort(simulate):
    return simulate(4, depth=25, spacing=100, length=40_000, is_hard=True)


@pytest.fixture
def call_reads(tmp_path):
    """call_reads(contig, {sample: reads}) gives the VCF records of reads as `write_bam` takes them."""

    def run(contig, samples, **options):
        write_fasta(tmp_path / "given.fa", {"c": contig})
        copy_reference(tmp_path / "given.fa", tmp_path / "genome.fa")
        alignments = {sample: [tmp_path / f"{sample}.bam"] for sample in samples}
        for sample, reads in samples.items():
            write_bam(*alignments[sample], "c", len(contig), reads)
        call_variants(tmp_path / "genome.fa", alignments, tmp_path / "calls.vcf.gz", device="cpu", **options)
        return records(tmp_path / "calls.vcf.gz")

    return run
