"""Opening, checking and indexing BAM and CRAM files."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pysam

from warploci.errors import InputError, some, suggest
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.reference import contig_lengths
from warploci.formats.text import CUT_SHORT

logger = logging.getLogger(__name__)

ABSENT = -1  # in place of a contig's number in a file
NOT_WANTED, BY_READ_GROUP = -1, -2  # in place of a sample's number
_SAME_REFERENCE = "Give the very reference that these reads were mapped to, or map them again from FASTQ."
_CHECKSUM_BASES = 1 << 24
# Calling holds every file's index, so a large genome gets wider bins than the usual 2^14 bases.
_FINEST_BIN_BITS, _MOST_BINS_BITS = 14, 14

# A file with an index beside it, or a file and its index.
AlignmentPath = StrPath | tuple[StrPath, StrPath]


class Source(NamedTuple):
    """A checked file. `contig_ids` has its number for each contig of the reference."""

    path: StrPath
    index_path: StrPath | None
    is_cram: bool
    contig_ids: list[int]
    sample: int
    read_groups: dict[str, int]


@contextmanager
def open_alignment(
    path: StrPath, index: StrPath | None = None, reference: StrPath | None = None
) -> Iterator[pysam.AlignmentFile]:
    try:
        file = pysam.AlignmentFile(
            str(Path(path).absolute()),  # htslib would take some relative names for addresses
            index_filename=str(index) if index else None,
            reference_filename=str(reference) if reference else None,
            check_sq=False,
        )
    except (OSError, ValueError) as error:
        raise InputError(path, f"cannot be read as BAM or CRAM ({error})", CUT_SHORT) from None
    try:
        if not (file.is_bam or file.is_cram) or not file.nreferences:
            problem = "is not a BAM or CRAM file of mapped reads"
            raise InputError(path, problem, "Give FASTQ under `fastq1` instead.")
        yield file
    finally:
        with suppress(OSError):  # closing repeats an error in reading, which has been reported
            file.close()


def _header_lines(file: pysam.AlignmentFile, kind: str) -> list[dict[str, str]]:
    # pysam's own parser refuses headers that htslib takes.
    lines = re.findall(rf"^@{kind}\t(.*)", str(file.header), re.MULTILINE)
    return [{field[:2]: field[3:] for field in line.split("\t")} for line in lines]


def _samples_of_groups(file: pysam.AlignmentFile) -> dict[str, str]:
    return {
        group["ID"]: group["SM"] for group in _header_lines(file, "RG") if "ID" in group and "SM" in group
    }


def header_samples(path: StrPath) -> list[str]:
    """The samples that a file's read groups name."""
    with open_alignment(path) as file:
        return list(dict.fromkeys(_samples_of_groups(file).values()))


@lru_cache(1)
def _checksums(reference: Path, changed_at: int) -> dict[str, str]:
    """Each contig's M5, as section 1.3.2 of the SAM specification defines it."""
    checksums = {}
    with pysam.FastaFile(str(reference)) as fasta:
        for name, length in zip(fasta.references, fasta.lengths, strict=True):
            digest = hashlib.md5(usedforsecurity=False)
            for start in range(0, length, _CHECKSUM_BASES):
                digest.update(fasta.fetch(name, start, start + _CHECKSUM_BASES).upper().encode())
            checksums[name] = digest.hexdigest()
    return checksums


def _check_contigs(
    path: StrPath, file: pysam.AlignmentFile, reference: StrPath, contigs: Mapping[str, int]
) -> None:
    if unknown := [name for name in file.references if name not in contigs]:
        problem = f"its contig names {some(unknown)} are not in the reference, which has {some(contigs)}"
        raise InputError(path, problem, _SAME_REFERENCE, "header")
    for name, length in zip(file.references, file.lengths, strict=True):
        if length != contigs[name]:
            problem = f"the contig {name!r} has {length:,} bases, but {contigs[name]:,} in the reference"
            raise InputError(path, problem, _SAME_REFERENCE, "header")
    if file.is_cram:
        checksums = _checksums(Path(reference).absolute(), Path(reference).stat().st_mtime_ns)
        for line in _header_lines(file, "SQ"):
            if "M5" in line and line["M5"].lower() != checksums[line["SN"]]:
                problem = f"the contig {line['SN']!r} has other bases than in the reference, by its checksum"
                raise InputError(path, problem, _SAME_REFERENCE, "header")


def check_samples(path: StrPath, listed: Sequence[str], held: Sequence[str]) -> None:
    """A file of one sample may be given any name. One of several must be given theirs."""
    if len(held) < 2 and len(listed) > 1:
        raise InputError(path, f"holds one sample, but is listed for {some(listed)}", "List each file once.")
    if len(held) > 1 and (unknown := [name for name in listed if name not in held]):
        problem = f"holds several samples ({some(held)}), and {unknown[0]!r} is none of them"
        raise InputError(path, problem, suggest(unknown[0], held), "header")


def find_sources(
    alignments: Mapping[str, Sequence[AlignmentPath]], reference: StrPath, contigs: Mapping[str, int]
) -> list[Source]:
    """Each file once, checked against the reference and its `contigs`. Samples are numbered in order."""
    listings: dict[Path, tuple[StrPath, StrPath | None, dict[str, int]]] = {}
    for number, (name, files) in enumerate(alignments.items()):
        for given in files:
            path, index = given if isinstance(given, tuple | list) else (given, None)
            samples = listings.setdefault(Path(path).resolve(), (path, index, {}))[2]
            if name in samples:
                raise InputError(path, f"is listed twice for {name!r}", "List each file once.")
            samples[name] = number
    sources, orders = [], {}
    for path, index, samples in listings.values():
        with open_alignment(path, index, reference) as file:
            _check_contigs(path, file, reference, contigs)
            if (names := file.references) not in orders:
                orders[names] = [file.get_tid(name) for name in contigs]
            groups, is_cram = _samples_of_groups(file), file.is_cram
        held = list(dict.fromkeys(groups.values()))
        check_samples(path, list(samples), held)
        if len(held) < 2:
            sources.append(Source(path, index, is_cram, orders[names], max(samples.values()), {}))
            continue
        if unlisted := [name for name in held if name not in samples]:
            logger.info("%s also holds %s, which are not called here", path, some(unlisted))
        by_group = {group: samples.get(name, NOT_WANTED) for group, name in groups.items()}
        sources.append(Source(path, index, is_cram, orders[names], BY_READ_GROUP, by_group))
    return sources


def index_alignment(path: StrPath, reference: StrPath, index: StrPath) -> None:
    """Check a user's file and index it at `index`. An index beside it could be stale, so it is not used."""
    contigs = contig_lengths(reference)
    bin_bits = max(_FINEST_BIN_BITS, sum(contigs.values()).bit_length() - _MOST_BINS_BITS)
    with open_alignment(path, reference=reference) as file, atomic_path(index) as partial:
        _check_contigs(path, file, reference, contigs)
        try:
            pysam.index("-c", "-m", str(bin_bits), str(Path(path).absolute()), str(partial.absolute()))
        except pysam.SamtoolsError:
            remedy = f"Sort it with `samtools sort`. If it is sorted: {CUT_SHORT}"
            raise InputError(path, "is not sorted by position, or is damaged", remedy) from None
