"""From FASTQ to a sorted, duplicate-marked and indexed BAM file, with minibwa.

A cohort runs one such job a sample, so this module keeps clear of NumPy and Numba and starts quickly.
"""

import logging
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

import minibwa
from isal import igzip

from warploci.formats.fastq import Reads, read_fastq
from warploci.formats.output import StrPath, scratch_path
from warploci.formats.reference import needs_csi
from warploci.formats.sam import finish_bam, pair_lines, sam_header, single_lines

logger = logging.getLogger(__name__)

_PAIRS_TO_MEASURE, _FEWEST_MEASURED, _LONGEST_INSERT = 2000, 20, 10_000
_indexes: dict[str, minibwa.Index] = {}  # forked workers share what their parent loaded


class _InsertSizes(NamedTuple):
    mean: int
    deviation: int
    least: int
    most: int


class _Batch(NamedTuple):
    prefix: str
    read_group: str
    mates: list[Reads]
    insert_sizes: _InsertSizes | None


def _check_room(path: Path) -> None:
    """minibwa ignores failed writes, and loads an index that is cut short. Such a file cannot grow."""
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(1 << 16))
    os.truncate(path, size)


def build_index(reference: StrPath, prefix: StrPath, threads: int = 1) -> None:
    """Write minibwa's index of a FASTA file to `prefix`.mbw and `prefix`.l2b."""
    with scratch_path(prefix) as scratch:
        scratch.mkdir()
        minibwa.Index.build(reference, scratch / "index", threads=threads)
        for suffix in (".mbw", ".l2b"):
            _check_room(scratch / f"index{suffix}")
        for suffix in (".mbw", ".l2b"):
            (scratch / f"index{suffix}").replace(f"{prefix}{suffix}")


def _map_singly(index: minibwa.Index, names: list[str], bases: list[str]) -> list[list[minibwa.Hit]]:
    # minibwa refuses the empty reads that trimmers leave. An N maps nowhere either.
    return minibwa.map_many(index, minibwa.Opts(), names, [read or "N" for read in bases])


def _measure_inserts(index: minibwa.Index, mates: list[Reads]) -> _InsertSizes | None:
    """From the pairs that face each other, with BWA's bounds. None leaves minibwa's defaults."""
    hits = (
        _map_singly(index, reads.names[:_PAIRS_TO_MEASURE], reads.bases[:_PAIRS_TO_MEASURE])
        for reads in mates
    )
    sizes = []
    for first, second in zip(*hits, strict=True):
        if len(first) == len(second) == 1 and first[0].contig == second[0].contig:
            forward, reverse = (second[0], first[0]) if first[0].reverse else (first[0], second[0])
            if (
                forward.reverse != reverse.reverse
                and 0 < reverse.ref_end - forward.ref_start < _LONGEST_INSERT
            ):
                sizes.append(reverse.ref_end - forward.ref_start)
    if len(sizes) < _FEWEST_MEASURED:
        return None
    sizes.sort()
    lower, median, upper = (sizes[len(sizes) * quarter // 4] for quarter in (1, 2, 3))
    spread = max(upper - lower, 10)
    return _InsertSizes(median, math.ceil(spread / 1.349), max(1, lower - 3 * spread), upper + 3 * spread)


def _map_batch(batch: _Batch) -> bytes:
    """The batch's SAM lines as one gzip member."""
    index, first, second = _indexes[batch.prefix], batch.mates[0], batch.mates[-1]
    lines = []
    if len(batch.mates) == 1:
        for read in zip(*first, _map_singly(index, first.names, first.bases), strict=True):
            lines += single_lines(*read, batch.read_group)
    else:
        options = minibwa.Opts()
        if batch.insert_sizes:
            options.set_pe_insert_size(*batch.insert_sizes)
        for name, bases1, qualities1, _, bases2, qualities2 in zip(*first, *second, strict=True):
            hits = minibwa.map_pair(index, options, name, bases1 or "N", name, bases2 or "N")
            lines += pair_lines(name, (bases1, bases2), (qualities1, qualities2), hits, batch.read_group)
    return igzip.compress("".join(lines).encode(), 1)


def _batches(index: str, lanes: dict[str, Sequence[StrPath]]) -> Iterator[_Batch]:
    for read_group, paths in lanes.items():
        insert_sizes, reads = None, 0
        for mates in read_fastq(paths):
            if not reads and len(mates) == 2:
                insert_sizes = _measure_inserts(_indexes[index], mates)
            reads += len(mates) * len(mates[0].names)
            yield _Batch(index, read_group, mates, insert_sizes)
        logger.debug("%s: %d reads; insert sizes: %s", paths[0], reads, insert_sizes)


def _map_in_processes(batches: Iterable[_Batch], processes: int) -> Iterator[bytes]:
    """In order, with few batches under way. Threads would queue for the interpreter to write SAM."""
    from multiprocessing import get_context

    with futures.ProcessPoolExecutor(processes, get_context("fork")) as pool:
        under_way: deque[futures.Future[bytes]] = deque()
        for batch in batches:
            under_way.append(pool.submit(_map_batch, batch))
            if len(under_way) > 2 * processes:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)


def map_reads(
    index: StrPath,
    lanes: Sequence[Sequence[StrPath]],
    bam: StrPath,
    *,
    sample: str,
    mark_duplicates: bool = True,
    threads: int = 1,
) -> None:
    """Map one sample, and write `bam` and its index: .bai, or .csi where a contig is too long for that.

    Parameters
    ----------
    index
        The prefix given to `build_index`.
    lanes
        For each lane its FASTQ file, or the two of a paired run. Each lane becomes a read group.
    """
    if not lanes or any(isinstance(lane, str | Path) or len(lane) not in (1, 2) for lane in lanes):
        raise ValueError("lanes must be lists of one or two files, such as [[fastq1, fastq2]]")
    index = str(index)
    read_groups = {f"{sample}.{number}": lane for number, lane in enumerate(lanes, 1)}
    # Beside the output, as a node's own temporary folder is often too small for a genome's reads.
    with scratch_path(Path(bam).absolute()) as scratch:
        scratch.mkdir()
        sam = scratch / "mapped.sam.gz"
        _indexes[index] = minibwa.Index.load(index)
        contigs = _indexes[index].contigs()
        try:
            with sam.open("wb") as file:
                file.write(igzip.compress(sam_header(contigs, sample, read_groups).encode(), 1))
                batches = _batches(index, read_groups)
                file.writelines(
                    _map_in_processes(batches, threads) if threads > 1 else map(_map_batch, batches)
                )
        finally:
            del _indexes[index]
        is_csi = needs_csi(length for _, length in contigs)
        finish_bam(sam, bam, threads, mark_duplicates=mark_duplicates, is_csi=is_csi)
