"""Joint variant calling, one window of the genome at a time."""

import logging
import resource
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci.calling.events import N, Observed, observe
from warploci.calling.evidence import Scores, read_weights
from warploci.calling.haplotypes import build_haplotypes, find_members
from warploci.calling.likelihoods import packed_read_likelihoods
from warploci.calling.packed import PackedGroups, starts_of
from warploci.calling.preparation import prepare_reads
from warploci.calling.regions import Regions, find_regions
from warploci.calling.sites import call_sites
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.errors import some
from warploci.formats.aligned_reads import AlignedReads, read_window
from warploci.formats.bam import IndexedAlignment, open_alignment
from warploci.formats.output import StrPath
from warploci.formats.reference import contig_lengths
from warploci.formats.vcf_calls import format_call, write_vcf

logger = logging.getLogger(__name__)

MOST_PLOIDY = 12
# A window holds about 60,000 reads of a 30x cohort, however many samples there are, until it is this short.
_WINDOW_SAMPLE_BASES, _SHORTEST_WINDOW = 300_000, 4_000
_MARGIN = 500  # read on each side of a window, so that a region across its edge is whole
_WORKING_BYTES_A_BASE = 10
_PAIR_HMM_SECONDS_A_FILE_BYTE = 2e-9
_CLEAN_BASES = np.full(256, N, np.uint8)
_CLEAN_BASES[list(b"ACGTacgt")] = list(b"ACGTACGT")


class _Window(NamedTuple):
    """Positions count from `offset` on the contig. The window reports the sites in `owned`."""

    contig: str
    offset: int
    owned: range
    reference: NDArray[np.uint8]
    reads: AlignedReads


def _score(window: _Window, observed: Observed, regions: Regions, device: Device) -> Scores:
    """Run every region's reads against its haplotypes."""
    reads, members = window.reads, find_members(observed, regions)
    haplotypes = build_haplotypes(reads, observed, regions, members, window.reference)
    homes, spans = (
        np.repeat(np.arange(len(regions.cores)), np.diff(members.starts)),
        observed.unclipped[members.reads],
    )
    packed = PackedGroups(
        *prepare_reads(reads, members.reads, spans[:, 0].copy(), regions.scored[homes]),
        haplotypes.letters,
        haplotypes.letter_starts,
        members.starts,
        haplotypes.region_starts,
    )
    likelihoods = packed_read_likelihoods(packed, device=device)
    counts = np.diff(haplotypes.region_starts)[homes]
    starts = starts_of(counts)
    columns = np.arange(starts[-1]) + np.repeat(haplotypes.region_starts[homes] - starts[:-1], counts)
    weights, explained = read_weights(
        likelihoods,
        starts,
        np.diff(haplotypes.letter_starts)[columns],
        np.diff(reads.base_starts)[members.reads],
    )
    return Scores(
        weights,
        starts[:-1][explained],
        reads.samples[members.reads[explained]],
        spans[explained],
        starts_of(explained)[members.starts],
        haplotypes.masks,
        haplotypes.region_starts,
    )


def _call_window(window: _Window, samples: int, ploidy: int, min_quality: float, device: Device) -> list[str]:
    contig, offset, owned, reference, reads = window
    observed = observe(reads, reference)
    regions = find_regions(reads, observed, reference, offset, ploidy)
    if regions is None:
        return []
    scores = _score(window, observed, regions, device)
    calls = call_sites(
        scores,
        regions,
        reads.bases,
        reference,
        owned,
        samples=samples,
        ploidy=ploidy,
        min_quality=min_quality,
    )
    return [format_call(contig, call._replace(position=offset + call.position)) for call in calls]


def _allow_many_open_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def call_variants(
    reference: StrPath,
    alignments: Mapping[str, Sequence[StrPath | tuple[StrPath, StrPath]]],
    vcf: StrPath,
    *,
    ploidy: int = 2,
    min_quality: float = 20,
    min_mapping_quality: int = 20,
    device: str | Device = "auto",
    threads: int | None = None,
) -> None:
    """Call a cohort's SNPs and indels jointly, and write `vcf` (.vcf.gz) and `vcf`.tbi.

    Parameters
    ----------
    reference
        An indexed FASTA file, such as `copy_reference` writes.
    alignments
        Each sample's sorted BAM or CRAM files: a path with an index beside it, or a (path, index) pair.
    min_quality
        The least QUAL of a record.
    min_mapping_quality
        Reads below this are not used.
    """
    if not 1 <= ploidy <= MOST_PLOIDY:
        raise ValueError(f"ploidy must be from 1 to {MOST_PLOIDY}, not {ploidy}")
    if not alignments or any(isinstance(files, str | Path) or not files for files in alignments.values()):
        raise ValueError("alignments must give a list of files for each sample")
    sources = [
        (number, IndexedAlignment(*file) if isinstance(file, tuple) else IndexedAlignment(file))
        for number, files in enumerate(alignments.values())
        for file in files
    ]
    contigs, samples = contig_lengths(reference), list(alignments)
    size = max(_WINDOW_SAMPLE_BASES // len(samples), _SHORTEST_WINDOW)
    has_reads = np.zeros(len(samples), bool)

    def windows() -> Iterator[_Window]:
        for contig, length in contigs.items():
            for start in range(0, length, size):
                offset, stop = max(start - _MARGIN, 0), min(start + size + _MARGIN, length)
                reads = read_window(files, contig, offset, stop, min_mapping_quality)
                has_reads[reads.samples] = True
                letters = _CLEAN_BASES.take(
                    np.frombuffer(fasta.fetch(contig, offset, stop).encode(), np.uint8)
                )
                yield _Window(contig, offset, range(start - offset, start + size - offset), letters, reads)

    _allow_many_open_files()
    with ExitStack() as held:
        fasta = held.enter_context(pysam.FastaFile(str(reference)))
        files = [
            (number, held.enter_context(open_alignment(file, reference, contigs))) for number, file in sources
        ]
        file_bytes = sum(Path(file.path).stat().st_size for _, file in sources)
        chosen = held.enter_context(
            use(device, threads, cpu_seconds=file_bytes * _PAIR_HMM_SECONDS_A_FILE_BYTE)
        )
        batches = map_batches(
            lambda window: _call_window(window, len(samples), ploidy, min_quality, Device(1, chosen.card)),
            windows(),
            chosen,
            label="Calling variants",
            batch_bytes=lambda window: _WORKING_BYTES_A_BASE * len(window.reads.bases),
            total=sum(len(range(0, length, size)) for length in contigs.values()),
        )
        records = write_vcf(vcf, contigs, samples, batches)
    logger.info("Called %d sites in %d samples", records, len(samples))
    if not has_reads.all():
        empty = some(np.array(samples)[~has_reads])
        logger.warning(
            "No well-mapped reads, so no genotypes, for %s. Is the reference the right one?", empty
        )
