"""Opening, checking and indexing BAM and CRAM files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pysam

from warploci.errors import InputError, some
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.reference import contig_lengths
from warploci.formats.text import CUT_SHORT

_SAME_REFERENCE = "Give the reference that these reads were mapped to, or map them again from FASTQ."


class IndexedAlignment(NamedTuple):
    """A BAM or CRAM file. With no `index`, it has one beside it."""

    path: StrPath
    index_path: StrPath | None = None


def _check_header(path: StrPath, file: pysam.AlignmentFile, contigs: Mapping[str, int]) -> None:
    if not (file.is_bam or file.is_cram) or not file.nreferences:
        raise InputError(
            path, "is not a BAM or CRAM file of mapped reads", "Give FASTQ under `fastq1` instead."
        )
    if unknown := [name for name in file.references if name not in contigs]:
        problem = f"its contig names {some(unknown)} are not in the reference, which has {some(contigs)}"
        raise InputError(path, problem, _SAME_REFERENCE, "header")
    for name, length in zip(file.references, file.lengths, strict=True):
        if length != contigs[name]:
            problem = f"the contig {name!r} has {length:,} bases, but {contigs[name]:,} in the reference"
            raise InputError(path, problem, _SAME_REFERENCE, "header")
    samples = dict.fromkeys(re.findall(r"^@RG.*?\tSM:([^\t\n]*)", str(file.header), re.MULTILINE))
    if len(samples) > 1:
        remedy = "Make a file for each, as with `samtools split`."
        raise InputError(path, f"holds several samples ({some(samples)})", remedy, "header")


@contextmanager
def open_alignment(
    alignment: IndexedAlignment, reference: StrPath, contigs: Mapping[str, int]
) -> Iterator[pysam.AlignmentFile]:
    """The file, once its header is known to agree with the reference and its `contigs`."""
    path, index = alignment
    try:
        file = pysam.AlignmentFile(
            str(Path(path).absolute()),  # htslib would take some relative names for addresses
            index_filename=str(index) if index else None,
            reference_filename=str(reference),
            check_sq=False,
        )
    except (OSError, ValueError) as error:
        raise InputError(path, f"cannot be read as BAM or CRAM ({error})", CUT_SHORT) from None
    try:
        _check_header(path, file, contigs)
        yield file
    finally:
        with suppress(OSError):  # closing repeats an error in reading, which has been reported
            file.close()


def index_alignment(path: StrPath, reference: StrPath, index: StrPath) -> None:
    """Check a user's file and index it at `index`. An index beside it could be stale, so it is not used."""
    with (
        open_alignment(IndexedAlignment(path), reference, contig_lengths(reference)),
        atomic_path(index) as partial,
    ):
        try:
            pysam.index(str(Path(path).absolute()), str(partial.absolute()))
        except pysam.SamtoolsError:
            remedy = f"Sort it with `samtools sort`. If it is sorted: {CUT_SHORT}"
            raise InputError(path, "is not sorted by position, or is damaged", remedy) from None
