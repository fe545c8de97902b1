"""Joint variant calling. Each thread streams a piece of the genome through its own windows."""

import logging
import resource
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from warploci.calling.blocks import BANDS
from warploci.calling.costs import PAIR_HMM
from warploci.calling.filters import filter_descriptions, filter_limits
from warploci.calling.genotyping import genotype_table
from warploci.calling.ploidy import Copies, find_ploidies
from warploci.calling.shards import cut_pieces, shard_bounds
from warploci.calling.sites import Genotyper
from warploci.calling.tally import Tally
from warploci.calling.window_calls import Setup, call_window
from warploci.calling.windows import MARGIN, deepest_window, read_windows
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.formats.bam import AlignmentPath, Source, find_sources
from warploci.formats.bed import read_bed
from warploci.formats.checkpoints import Checkpoint, Saved, job_key
from warploci.formats.genome import Genome, Spans, clipped, merged
from warploci.formats.output import StrPath
from warploci.formats.read_stream import STEP, ReadCounts, ReadFilter, ReadStream
from warploci.formats.vcf_calls import vcf_header
from warploci.formats.vcf_files import append_blocks

logger = logging.getLogger(__name__)

Alignments = Mapping[str, Sequence[AlignmentPath]]

# A window holds the bases of 10,000 positions at 30x, within what one thread and all threads may hold.
_WINDOW_BASES_A_SAMPLE, _LEAST_WINDOW_BASES, _MOST_BASES = 300_000, 8_000_000, 120_000_000
# A piece is worth a seek in each file, and small enough that its records may wait in memory.
_PIECE_BYTES, _PIECE_BYTES_A_FILE, _PIECES_A_THREAD = 32 << 20, 4 << 20, 4
_LEAST_PIECE_BYTES_A_FILE = 1 << 18
# Each thread opens every file.
_OPEN_BAM_BYTES, _OPEN_CRAM_BYTES, _HEADER_BYTES_A_CONTIG, _MOST_OPEN_BYTES = (
    200_000,
    10_000_000,
    100,
    2 << 30,
)
_JOINED_GAP = 16 * STEP  # reading on through so much costs less than a seek
_RECORDS = "records.bgz"


@dataclass(frozen=True)
class Options:
    """What decides the records. `call_variants` explains each."""

    ploidy: Copies = 2
    contig_ploidy: Mapping[str, Copies] = field(default_factory=dict)
    targets: StrPath | None = None
    min_quality: float = 20
    min_mapping_quality: int = 20
    max_depth: int = 500
    use_duplicates: bool = False
    filters: Mapping[str, float | None] = field(default_factory=dict)
    seed: int = 1
    gvcf: bool = False

    def read_filter(self) -> ReadFilter:
        unused = pysam.FUNMAP | pysam.FQCFAIL | pysam.FDUP * (not self.use_duplicates)
        return ReadFilter(int(self.min_mapping_quality), int(unused), self.seed % (1 << 22))


def _open_file_limit() -> int:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _workers(sources: Sequence[Source], genome: Genome, threads: int) -> int:
    """As many threads as can have all the files open."""
    crams = sum(source.is_cram for source in sources)
    open_bytes = crams * _OPEN_CRAM_BYTES + len(sources) * (
        _OPEN_BAM_BYTES + _HEADER_BYTES_A_CONTIG * len(genome.names)
    )
    most = max(min(_MOST_OPEN_BYTES // open_bytes, _open_file_limit() // (len(sources) + crams + 16)), 1)
    if most < threads:
        logger.info("Calling on %d threads, as each opens every file. Shards can use more cores", most)
    return min(most, threads)


def _setup(genome: Genome, samples: list[str], options: Options, is_tallied: bool) -> Setup:
    if options.max_depth < 1:
        raise ValueError(f"max_depth must be at least 1, not {options.max_depth}")
    ploidies = find_ploidies(genome, samples, options.ploidy, options.contig_ploidy)
    least = 0.0 if options.gvcf else float(options.min_quality)
    return Setup(
        genome,
        genome.contigs if options.targets is None else read_bed(options.targets, genome),
        ploidies,
        Genotyper(ploidies.copies, genotype_table(ploidies.copies), least, bool(options.gvcf)),
        {} if options.gvcf else filter_limits(options.filters, options.use_duplicates),
        is_tallied,
    )


def _spans_to_read(spans: Spans, start: int, stop: int) -> Spans:
    wide = clipped(spans, start - MARGIN, stop + MARGIN) // STEP * STEP + np.array(
        [-MARGIN, STEP + MARGIN + _JOINED_GAP]
    )
    return clipped(merged(wide) - np.array([0, _JOINED_GAP]), start - MARGIN, stop + MARGIN)


class _Written:
    """The records before the place `done`, and their tally. The last of their text waits for a full block."""

    def __init__(self, checkpoint: Checkpoint, header: str, samples: int) -> None:
        self._checkpoint, self.done, self._text = checkpoint, 0, header.encode()
        self.tally, self._is_finished = Tally.zeros(samples), False
        if saved := checkpoint.load():
            self.done, self._is_finished = saved.about["done"], saved.about["is_finished"]
            self._text, self.tally = saved.arrays.pop("text").tobytes(), Tally(**saved.arrays)
        self._path = checkpoint.growing_file(_RECORDS)

    def saved(self) -> Saved:
        arrays = self.tally._asdict() | {"text": np.frombuffer(self._text, np.uint8)}
        return Saved({"done": self.done, "is_finished": self._is_finished}, arrays)

    def add(self, stop: int, text: str, tally: Tally) -> None:
        with self._checkpoint.step():
            self.done, self._text = stop, append_blocks(self._path, self._text + text.encode())
            self.tally.add(tally)

    def finish(self) -> None:
        if not self._is_finished:
            with self._checkpoint.step():
                self._is_finished, self._text = True, append_blocks(self._path, self._text, is_last=True)


def call_shard(
    reference: StrPath,
    alignments: Alignments,
    part: Path,
    checkpoint: Checkpoint,
    options: Options,
    shard: tuple[int, int] = (0, 1),
    *,
    is_tallied: bool,
    device: str | Device,
    threads: int | None,
) -> Tally:
    """Write the records of one shard of so many to `part`, after the header if it is the first.

    A full tally takes reading everything, also far from the targets.
    """
    if not alignments or any(isinstance(files, str | Path) or not files for files in alignments.values()):
        raise ValueError("alignments must give a list of files for each sample")
    for name in alignments:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise ValueError(f"{name!r} cannot name a sample in a VCF")
    genome, samples = Genome(reference), list(alignments)
    setup, sources = (
        _setup(genome, samples, options, is_tallied),
        find_sources(alignments, reference, genome.lengths),
    )
    start, stop = shard_bounds(sources, genome, shard[1])[shard[0] : shard[0] + 2]
    file_bytes = sum(Path(source.path).stat().st_size for source in sources) // shard[1]
    to_read = genome.contigs if is_tallied else setup.targets
    indexes: dict[int, int] = {}
    own, turn = threading.local(), threading.Lock()
    inputs = [reference, *filter(None, [options.targets]), *(source.path for source in sources)]
    checkpoint.depend_on(job_key(__name__, inputs, alignments, options, shard, is_tallied))
    header = vcf_header(genome.lengths, samples, filter_descriptions(setup.limits), BANDS * options.gvcf)
    written = _Written(checkpoint, header * (shard[0] == 0), len(samples))
    deep_pieces = threading.Semaphore(max(_MOST_BASES // deepest_window(len(samples), options.max_depth), 1))

    def call_piece(piece: tuple[int, int]) -> tuple[int, str, Tally]:
        if not hasattr(own, "stream"):
            with turn:
                own.stream = ReadStream(sources, genome, indexes, held)
        tally = Tally.zeros(len(samples))
        counted = piece if is_tallied else (piece[0], min(piece[1], genome.length - 1))
        own.stream.seek(
            _spans_to_read(to_read, *piece), counted, ReadCounts(*tally[:2]), options.read_filter()
        )
        with ExitStack() as permits:
            outgrow = cache(lambda: permits.enter_context(deep_pieces))
            windows = read_windows(own.stream, *piece, window_bases, options.max_depth, outgrow)
            text = "".join(call_window(window, setup, tally, Device(1, chosen.card)) for window in windows)
        return piece[1], text, tally

    with (
        use(device, threads, cpu_seconds=file_bytes / PAIR_HMM.core) as chosen,
        ExitStack() as held,
        checkpoint.keeping(written.saved),
    ):
        workers = _workers(sources, genome, chosen.threads)
        window_bases = max(
            min(_WINDOW_BASES_A_SAMPLE * len(samples), _MOST_BASES // workers), _LEAST_WINDOW_BASES
        )
        pieces = max(
            file_bytes // max(_PIECE_BYTES, _PIECE_BYTES_A_FILE * len(sources)),
            min(
                _PIECES_A_THREAD * workers * (workers > 1),
                file_bytes // (_LEAST_PIECE_BYTES_A_FILE * len(sources)),
            ),
            (stop - start) >> 24,
        )
        left = [
            (max(first, written.done), end)
            for first, end in cut_pieces(to_read, start, stop, pieces + 1)
            if end > written.done
        ]
        called: Any = map_batches(call_piece, left, chosen, label="Calling variants", workers=workers)
        with closing(called):  # the threads end before their files are closed
            for piece in called:
                written.add(*piece)
        written.finish()
    checkpoint.hand_over(_RECORDS, part)
    return written.tally
