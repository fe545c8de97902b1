"""The reads of a cohort over one stretch of a contig, as flat arrays."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.text import CUT_SHORT

# Supplementary records are left out too: their bases are already there, as the primary's soft clip.
_UNUSED = pysam.FUNMAP | pysam.FSECONDARY | pysam.FQCFAIL | pysam.FDUP | pysam.FSUPPLEMENTARY
_FIELDS = attrgetter(
    "reference_start", "mapping_quality", "cigarstring", "query_sequence", "query_qualities_str"
)

ALIGNED, INSERTED, DELETED, SKIPPED, CLIPPED, IGNORED = range(6)
_OPERATIONS = np.full(256, IGNORED)
_OPERATIONS[list(b"M=XIDNS")] = [ALIGNED, ALIGNED, ALIGNED, INSERTED, DELETED, SKIPPED, CLIPPED]
_OPERATIONS_TO_SPACES = bytes.maketrans(b"MIDNSHP=XB", b" " * 10)


class AlignedReads(NamedTuple):
    """Reads by sample. Read k has the bases base_starts[k]:base_starts[k + 1]; operations likewise."""

    samples: NDArray[np.int64]
    positions: NDArray[np.int64]
    mapping_qualities: NDArray[np.int64]
    base_starts: NDArray[np.int64]
    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]  # Phred+33
    operation_starts: NDArray[np.int64]
    operations: NDArray[np.int64]
    operation_lengths: NDArray[np.int64]


def _starts(texts: Sequence[str]) -> NDArray[np.int64]:
    return np.cumulative_sum(np.fromiter(map(len, texts), np.int64, len(texts)), include_initial=True)


def _bytes(texts: Sequence[str]) -> NDArray[np.uint8]:
    return np.frombuffer("".join(texts).encode("latin-1"), np.uint8)


def _fetch(file: pysam.AlignmentFile, contig: str, start: int, stop: int, least_quality: int) -> list:
    """The fields of the usable reads, one read after another."""
    fields: list = []
    if file.get_tid(contig) < 0:
        return fields
    path, place = file.filename.decode(), f"{contig}:{start + 1}-{stop}"
    if not file.has_index():
        raise InputError(path, "has no index", "Make one with `samtools index`.")
    try:
        for read in file.fetch(contig, start, stop):
            # A read of one base says nothing, and pysam 0.24 garbles its quality.
            if not read.flag & _UNUSED and read.mapping_quality >= least_quality and read.query_length != 1:
                fields += _FIELDS(read)
    except (OSError, UnicodeDecodeError) as error:
        remedy = f"A CRAM file needs the very reference that it was written with. {CUT_SHORT}"
        raise InputError(
            path, f"cannot be decoded ({error})", remedy if file.is_cram else CUT_SHORT, place
        ) from None
    if not all(all(fields[n::5]) for n in (2, 3, 4)):
        raise InputError(path, "has mapped reads with no CIGAR, bases or qualities", "Map them again.", place)
    return fields


def read_window(
    files: Sequence[tuple[int, pysam.AlignmentFile]],
    contig: str,
    start: int,
    stop: int,
    least_mapping_quality: int,
) -> AlignedReads:
    """The primary, unique, well-mapped reads that overlap start:stop, with positions counted from `start`.

    `files` holds each file with its sample's number, in the order of those numbers.
    """
    fields, counts = [], []
    for _, file in files:
        found = _fetch(file, contig, start, stop, least_mapping_quality)
        fields += found
        counts.append(len(found) // 5)
    positions, mapping_qualities, cigars, bases, qualities = (fields[n::5] for n in range(5))
    cigar_text = _bytes(cigars)
    letters_at = np.flatnonzero(cigar_text > ord("9"))
    operations, firsts = _OPERATIONS[cigar_text[letters_at]], np.searchsorted(letters_at, _starts(cigars))
    lengths = np.fromstring(cigar_text.tobytes().translate(_OPERATIONS_TO_SPACES), np.int64, sep=" ")
    # Runs of = and X become one aligned block, as M would be.
    is_new = np.diff(operations, prepend=-1, append=-1) != 0
    is_new[firsts] = True
    kept = np.flatnonzero(is_new)
    return AlignedReads(
        np.repeat([sample for sample, _ in files], counts),
        np.array(positions, np.int64) - start,
        np.array(mapping_qualities, np.int64),
        _starts(bases),
        _bytes(bases),
        _bytes(qualities),
        np.searchsorted(kept, firsts),
        operations[kept[:-1]],
        np.add.reduceat(lengths, kept[:-1]),
    )
