"""Calling a cohort's variants from Python."""

from collections.abc import Mapping

from warploci.calling.caller import Alignments, Options, call_shard
from warploci.calling.ploidy import Copies
from warploci.calling.summary import warn_of_empty_samples, write_summary
from warploci.device.select import Device
from warploci.formats.checkpoints import checkpoint_beside
from warploci.formats.output import StrPath
from warploci.formats.reference import contig_lengths
from warploci.formats.vcf_files import indexed_vcf


def call_variants(
    reference: StrPath,
    alignments: Alignments,
    vcf: StrPath,
    *,
    ploidy: Copies = Options.ploidy,
    contig_ploidy: Mapping[str, Copies] | None = None,
    targets: StrPath | None = None,
    min_quality: float = Options.min_quality,
    min_mapping_quality: int = Options.min_mapping_quality,
    max_depth: int = Options.max_depth,
    use_duplicates: bool = False,
    filters: Mapping[str, float | None] | None = None,
    seed: int = Options.seed,
    gvcf: bool = False,
    summary: StrPath | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
) -> None:
    """Call a cohort's SNPs and indels jointly, and write `vcf` (.vcf.gz) and its index.

    A call that was stopped goes on from a hidden checkpoint beside `vcf`.

    Parameters
    ----------
    reference
        An indexed FASTA file, such as `copy_reference` writes.
    alignments
        Each sample's sorted BAM or CRAM files: a path with an index beside it, or a (path, index) pair.
        A file of several samples is listed for each of them, under the names in its header.
    ploidy
        Of all samples, or of each by name.
    contig_ploidy
        Exceptions, such as {"chrM": 1, "chrX": {"Tom": 1}, "chrX:10001-2781479": 2}. 0 is no copy.
    targets
        A BED file. Only sites in it are called.
    min_quality
        The least QUAL of a record.
    min_mapping_quality
        Reads below this are not used.
    max_depth, seed
        Deeper data is sampled down to about this.
    use_duplicates
        Use reads that are marked as duplicates too, as for amplicons. Bias filters then default to off.
    filters
        Limits of soft filters, such as {"min_qd": 5, "max_fs": None}.
    gvcf
        Write one sample's gVCF, with blocks between its variants.
    summary
        A folder for a table of the samples, and plots of depth and quality.
    """
    if gvcf and len(alignments) != 1:
        raise ValueError(f"a gVCF holds one sample, not {len(alignments)}")
    if not str(vcf).endswith((".gz", ".bgz")):
        raise ValueError(f"calls are written as compressed VCF, so name them .vcf.gz, not {str(vcf)!r}")
    options = Options(
        ploidy,
        contig_ploidy or {},
        targets,
        min_quality,
        min_mapping_quality,
        max_depth,
        use_duplicates,
        filters or {},
        seed,
        gvcf,
    )
    with checkpoint_beside(vcf) as checkpoint:
        with indexed_vcf(vcf, contig_lengths(reference)) as partial:
            tally = call_shard(
                reference,
                alignments,
                partial,
                checkpoint,
                options,
                is_tallied=summary is not None,
                device=device,
                threads=threads,
            )
        warn_of_empty_samples(list(alignments), tally)
        if summary is not None:
            write_summary(summary, list(alignments), tally)
