"""Reading many BAM and CRAM files side by side along the genome, each record once."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.errors import InputError
from warploci.formats.aligned_reads import SPARE_BASES, ReadBuffer, copy_items
from warploci.formats.bam import ABSENT, BY_READ_GROUP, NOT_WANTED, Source
from warploci.formats.genome import Genome, Spans, overlaps
from warploci.formats.htslib import (
    RECORD,
    UNPLACED,
    USER_OWNS_STRUCT,
    blocks_of,
    end_query,
    find_tag,
    free_iterator,
    free_record,
    loaded_index,
    memory_at,
    next_record,
    opened,
    query,
)
from warploci.formats.text import CUT_SHORT

BIN = 64  # the reads that start in one such stretch come all or not at all
STEP = 1024  # how far the files are read in turn
LONGEST_CLIP = 250  # further soft-clipped bases are left out
READS, MAPPED, DUPLICATES, USED = range(4)
CYCLES = 300
_EXHAUSTED = 1 << 62

_PAIRED, _UNMAPPED, _MATE_UNMAPPED, _REVERSE = pysam.FPAIRED, pysam.FUNMAP, pysam.FMUNMAP, pysam.FREVERSE
_DUPLICATE = pysam.FDUP
# A supplementary record's bases are already there, as the primary's soft clip.
_NOT_PRIMARY = pysam.FSECONDARY | pysam.FSUPPLEMENTARY
_IS_MATCH, _ON_READ, _ON_REFERENCE = (
    np.isin(list("MIDNSHP=XB      "), list(kinds)) for kinds in ("M=X", "MIS=X", "MDN=X")
)
_SPLICE, _NO_QUALITY = 3, 255
_LETTERS = np.frombuffer(b"=ACNGNNNTNNNNNNN", np.uint8)
_LETTER_PAIRS = np.stack([_LETTERS.repeat(16), np.tile(_LETTERS, 16)], axis=1).view(np.uint16).ravel()
_READ_GROUP_TAG = np.frombuffer(b"RG", np.uint8)
_ONE_READ_IN = 8  # of so many, one counts toward the qualities by cycle

_CURSOR_FIELDS = (
    "file",
    "blocks",
    "index",
    "record",
    "sample",
    "order",
    "iterator",
    "stretch",
    "least",
    "place",
)
_CURSOR = np.dtype([(name, "i8") for name in _CURSOR_FIELDS], align=True)
# `done` is where the stretch before it on the contig ended.
_STRETCH = np.dtype(
    [(name, "i8") for name in ("contig", "origin", "length", "start", "stop", "done")], align=True
)
_DONE, _FULL, _DAMAGED, _INCOMPLETE, _NO_GROUP = range(5)
_PROBLEMS = {
    _DAMAGED: ("cannot be decoded", CUT_SHORT),
    _INCOMPLETE: ("has mapped reads with no CIGAR, bases or qualities", "Map them again."),
    _NO_GROUP: (
        "holds several samples, and a read with no read group of its header",
        "Give each read an RG tag, or make a file for each sample.",
    ),
}


class ReadFilter(NamedTuple):
    """Which reads are used. `seed` enters their hashes."""

    least_mapping_quality: int
    unused_flags: int
    seed: int


class ReadCounts(NamedTuple):
    """By sample: READS, MAPPED, DUPLICATES and USED; and for each cycle, bases and their summed qualities."""

    reads: NDArray[np.int64]
    cycles: NDArray[np.int64]

    @staticmethod
    def zeros(samples: int) -> "ReadCounts":
        return ReadCounts(np.zeros((samples, 4), np.int64), np.zeros((samples, CYCLES, 2), np.int64))


class _Request(NamedTuple):
    stretches: NDArray[np.void]
    counted: tuple[int, int]
    counts: ReadCounts
    wanted: ReadFilter


class _Files(NamedTuple):
    cursors: NDArray[np.void]
    records: NDArray[np.void]
    contig_ids: NDArray[np.int32]
    group_hashes: NDArray[np.int64]
    group_samples: NDArray[np.int64]
    tag: NDArray[np.uint8]


@kernel(_nrt=False)
def _hash(address: int, salt: int) -> int:
    """Of a C string, by FNV-1a and a final mix. It is not negative."""
    text, value, n = memory_at(address, 1 << 30, np.uint8), np.uint64(salt), 0
    while text[n]:
        value, n = (value ^ np.uint64(text[n])) * np.uint64(0x100000001B3), n + 1
    value = (value ^ value >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64((value ^ value >> np.uint64(29)) >> np.uint64(1))  # type: ignore[return-value]


@subroutine
def _advance(cursor: Any, record: Any, stretches: Any, contig_ids: Any) -> bool:
    """Bring a file's next record, going on to the next stretch where one ends. False if it is damaged."""
    while True:
        if cursor.iterator:
            stretch = stretches[cursor.stretch]
            status = next_record(cursor.blocks, cursor.iterator, cursor.record, cursor.file)
            if status < -1:
                return False
            if status >= 0 and stretch.contig == UNPLACED:
                cursor.place = stretch.origin
                return True
            if status >= 0 and (cursor.least >= 0 or record.pos >= stretch.start):
                if record.pos < cursor.least:
                    continue
                cursor.place = stretch.origin + record.pos
                return True
            end_query(cursor.iterator)
            cursor.iterator = 0
            if status >= 0:  # the first read begins before the stretch, so its whole bin is wanted
                cursor.least = max(record.pos // BIN * BIN, stretch.done)
                cursor.iterator = query(cursor.index, record.tid, cursor.least, stretch.stop)
                if not cursor.iterator:
                    return False
                continue
        cursor.stretch += 1
        if cursor.stretch == len(stretches):
            cursor.place = _EXHAUSTED
            return True
        stretch = stretches[cursor.stretch]
        contig = UNPLACED if stretch.contig == UNPLACED else contig_ids[cursor.order, stretch.contig]
        if contig != ABSENT:
            cursor.iterator, cursor.least = query(cursor.index, contig, stretch.start, stretch.stop), -1
            if not cursor.iterator and contig != UNPLACED:
                return False


@subroutine
def _sample_of(files: Any, file: int) -> int:
    """By the record's read group. BY_READ_GROUP if it has none of the header's."""
    tag = find_tag(files.cursors[file].record, files.tag.ctypes.data)
    wanted, low, high = _hash(tag + 1, file) if tag else -1, 0, len(files.group_hashes) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if files.group_hashes[middle] < wanted else (low, middle)
    return files.group_samples[low] if files.group_hashes[low] == wanted else BY_READ_GROUP


@subroutine
def _decode(record: Any, stretch: Any, sample: int, fragment: int, reads: Any, used: Any) -> bool:
    """Append the record, as a read for each of its exons. False if its CIGAR does not fit its bases."""
    steps = memory_at(record.data + record.l_qname, record.n_cigar, np.uint32)
    packed = memory_at(record.data + record.l_qname + 4 * len(steps), (record.l_qseq + 1) // 2, np.uint8)
    qualities = memory_at(packed.ctypes.data + len(packed), record.l_qseq, np.uint8)
    letter_pairs = memory_at(reads.bases.ctypes.data + used[1], len(packed), np.uint16)
    for n in range(len(packed)):
        letter_pairs[n] = _LETTER_PAIRS[packed[n]]
    copy_items(qualities, reads.qualities[used[1] :])
    base = first_base = used[1]
    position, limit = stretch.origin + record.pos, stretch.origin + stretch.length
    used[1] += record.l_qseq
    read, is_begun = reads.table[used[0]], False
    for n in range(len(steps) + 1):
        kind, length = (np.int64(steps[n] & 15), np.int64(steps[n] >> 4)) if n < len(steps) else (_SPLICE, 0)
        if _IS_MATCH[kind] and length and position < limit:
            if not is_begun:
                read.start, read.first_aligned, read.first_gap, is_begun = position, base, used[2], True
                read.first_base = max(first_base, base - LONGEST_CLIP)
            elif base > read.stop_aligned or position > read.end:
                gap, used[2] = reads.gaps[used[2]], used[2] + 1
                gap.offset = read.stop_aligned - read.first_base
                gap.deletes, gap.inserts = position - read.end, base - read.stop_aligned
            read.end = min(position + length, limit)
            read.stop_aligned = base + read.end - position
        elif kind == _SPLICE:
            if is_begun:
                read.stop_base, read.stop_gap = min(base, read.stop_aligned + LONGEST_CLIP), used[2]
                read.sample, read.fragment, read.stands_for = sample, fragment, 1
                read.mapping_quality, read.is_reverse = record.qual, record.flag & _REVERSE != 0
                read.is_spliced = n < len(steps) or first_base > used[1] - record.l_qseq
                read.has_mate_near = (
                    record.flag & (_PAIRED | _MATE_UNMAPPED) == _PAIRED
                    and record.mtid == record.tid
                    and abs(record.mpos - record.pos) < 2 * record.l_qseq
                )
                used[0] += 1
            read, is_begun, first_base = reads.table[used[0]], False, base
        base, position = base + length * _ON_READ[kind], position + length * _ON_REFERENCE[kind]
    return base == used[1] and len(steps) > 0 and len(qualities) > 0 and qualities[0] != _NO_QUALITY


@subroutine
def _count_cycles(qualities: Any, is_reverse: bool, cycles: Any) -> None:
    for cycle in range(min(len(qualities), CYCLES)):
        cycles[cycle, 0] += 1
        cycles[cycle, 1] += qualities[-1 - cycle if is_reverse else cycle]


@subroutine
def _take(files: Any, file: int, request: Any, reads: Any, used: Any) -> int:
    """Count the file's waiting record, and decode it if it is usable."""
    cursor, record, counts = files.cursors[file], files.records[file], request.counts
    if (
        used[0] + record.n_cigar >= len(reads.table)
        or used[1] + record.l_qseq + SPARE_BASES >= len(reads.bases)
        or used[2] + record.n_cigar >= len(reads.gaps)
    ):
        return _FULL
    sample = _sample_of(files, file) if cursor.sample == BY_READ_GROUP else cursor.sample
    if sample < 0:
        return _DONE if sample == NOT_WANTED else _NO_GROUP
    is_counted = request.counted[0] <= cursor.place < request.counted[1]
    if is_counted:
        counts.reads[sample, READS] += 1
        counts.reads[sample, MAPPED] += not record.flag & _UNMAPPED
        counts.reads[sample, DUPLICATES] += record.flag & (_DUPLICATE | _UNMAPPED) == _DUPLICATE
    least_quality, unused_flags, seed = request.wanted
    if record.flag & unused_flags or record.tid < 0 or record.qual < least_quality:
        return _DONE
    # Lanes may repeat a name, so the pair's place is part of its hash.
    leftmost = min(record.pos, record.mpos) if record.mtid == record.tid else record.pos
    fragment, first = _hash(record.data, (seed << 40) + (leftmost << 8)), used[1]
    if not _decode(record, request.stretches[cursor.stretch], sample, fragment, reads, used):
        return _INCOMPLETE
    counts.reads[sample, USED] += is_counted
    if is_counted and fragment % _ONE_READ_IN == 0:
        _count_cycles(reads.qualities[first : used[1]], record.flag & _REVERSE != 0, counts.cycles[sample])
    return _DONE


@kernel(_nrt=False)
def _read_on(files: Any, request: Any, horizon: int, limit: int, enough: int, reads: Any, used: Any) -> Any:
    """Returns why it stopped, in which file, and the horizon."""
    while True:
        for file in range(len(files.cursors)):
            cursor, record = files.cursors[file], files.records[file]
            while cursor.place < horizon:
                if cursor.stretch >= 0 and not record.flag & _NOT_PRIMARY:
                    status = _take(files, file, request, reads, used)
                    if status != _DONE:
                        return status, file, horizon
                if not _advance(cursor, record, request.stretches, files.contig_ids):
                    return _DAMAGED, file, horizon
        if horizon >= limit or used[1] >= enough:
            return _DONE, 0, horizon
        horizon += STEP


class ReadStream:
    """A cohort's files, open for one thread until `held` closes.

    `indexes` is shared by all streams of the cohort, and the first one fills it.
    """

    def __init__(
        self, sources: Sequence[Source], genome: Genome, indexes: dict[int, int], held: ExitStack
    ) -> None:
        self._sources, self._genome = sources, genome
        cursors, records = np.zeros(len(sources), _CURSOR), np.zeros(len(sources), RECORD)
        records["mempolicy"] = USER_OWNS_STRUCT
        orders = {id(source.contig_ids): source.contig_ids for source in sources}
        groups = [(-2, BY_READ_GROUP)]
        for number, source in enumerate(sources):
            file = held.enter_context(opened(source.path, genome.path))
            if source.is_cram or number not in indexes:
                indexes[number] = held.enter_context(loaded_index(file, source.path, source.index_path))
            order = list(orders).index(id(source.contig_ids))
            addresses = (file, blocks_of(file), indexes[number], records[number:].ctypes.data)
            cursors[number] = (*addresses, source.sample, order, 0, 0, 0, 0)
            for name, sample in source.read_groups.items():
                text = np.frombuffer(name.encode() + b"\0", np.uint8)
                groups.append((_hash(text.ctypes.data, number), sample))
        hashes, samples = np.array(sorted(groups)).T.copy()
        self._files = _Files(
            cursors, records, np.array(list(orders.values()), np.int32), hashes, samples, _READ_GROUP_TAG
        )
        held.callback(self._free)

    def _free(self) -> None:
        self._end_queries()
        for record in self._files.cursors["record"].tolist():
            free_record(record)

    def _end_queries(self) -> None:
        cursors = self._files.cursors
        for iterator in cursors["iterator"].tolist():
            free_iterator(iterator)
        cursors["iterator"], cursors["stretch"], cursors["place"] = 0, -1, -_EXHAUSTED

    def seek(self, spans: Spans, counted: tuple[int, int], counts: ReadCounts, wanted: ReadFilter) -> None:
        """Go on with the reads of these spans, which begin and end at multiples of BIN.

        Records that start in `counted` are added to `counts`. Unplaced ones lie at the axis's last place.
        """
        self._end_queries()
        numbers, contigs = overlaps(spans, self._genome.contigs)
        origins, ends = self._genome.contigs[contigs].T
        starts, stops = (spans[numbers].clip(origins[:, None], ends[:, None]) - origins[:, None]).T
        done = np.where(np.diff(contigs, prepend=-1) == 0, np.roll(stops, 1), 0)
        rows = np.stack([contigs, origins, ends - origins, starts, stops, done], axis=1)
        if counted[1] >= self._genome.length:
            rows = np.vstack([rows, (UNPLACED, self._genome.length - 1, 0, 0, 0, 0)])
        self._request = _Request(rows.view(_STRETCH).ravel(), counted, counts, wanted)

    def read_on(self, horizon: int, limit: int, enough: int, buffer: ReadBuffer) -> tuple[int, bool]:
        """Add the usable reads that start before `horizon`, and go on to `limit` or `enough` bases.

        Returns the horizon, and whether the buffer filled up before it was reached.
        """
        status, file, horizon = _read_on(
            self._files, self._request, horizon, limit, enough, buffer.room, buffer.used
        )
        if status in _PROBLEMS:
            source, cursor, (problem, remedy) = (
                self._sources[file],
                self._files.cursors[file],
                _PROBLEMS[status],
            )
            contig, origin = self._request.stretches[cursor["stretch"]].item()[:2]
            if source.is_cram and status == _DAMAGED:
                remedy = f"A CRAM file needs the very reference that it was written with. {remedy}"
            if contig == UNPLACED:
                raise InputError(source.path, problem, remedy, "among the unmapped reads")
            place = f"near {self._genome.names[contig]}:{max(cursor['place'] - origin, 0) + 1}"
            raise InputError(source.path, problem, remedy, place)
        return horizon, status == _FULL
