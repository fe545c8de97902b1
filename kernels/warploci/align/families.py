"""A multiple alignment from files to files."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warploci.align.multiple import LONGEST_SEQUENCE, aligned_rows
from warploci.device.select import Device
from warploci.errors import InputError, some
from warploci.formats.aligned_output import SUFFIXES, write_alignment
from warploci.formats.alphabets import looks_like_dna
from warploci.formats.fasta import read_records
from warploci.formats.output import StrPath

logger = logging.getLogger(__name__)


def _read(paths: Sequence[StrPath]) -> tuple[list[str], list[str]]:
    """A record that an earlier file has too, such as a query among its own hits, counts once."""
    records: list[tuple[str, str]] = []
    for path in paths:
        known = {(header.split()[0], letters.upper()) for header, letters in records}
        for header, letters in read_records(path):
            if len(letters) > LONGEST_SEQUENCE:
                remedy = f"Cut it to the part that the others share, of at most {LONGEST_SEQUENCE:,}."
                raise InputError(path, f"has {len(letters):,} residues", remedy, repr(header.split()[0]))
            if (header.split()[0], letters.upper()) not in known:
                records.append((header, letters))
    if not any(letters for _, letters in records):
        raise InputError(paths[0], "has no residues", "Check that the file is whole.")
    if empty := [header for header, letters in records if not letters]:
        logger.warning("%d records are empty, so their rows are all gaps: %s", len(empty), some(empty))
    return [header for header, _ in records], [letters for _, letters in records]


def align_files(
    sequences: Sequence[StrPath],
    outputs: Sequence[StrPath],
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> None:
    """Align the records of FASTA files. An output is a .fasta, .aln, .phy, .sto or .png file."""
    suffixes = {Path(path).suffix for path in outputs}
    if isinstance(sequences, str | Path) or not suffixes <= {*SUFFIXES.values(), ".png"}:
        raise ValueError(
            f"give lists of files, and outputs that end in {', '.join(SUFFIXES.values())} or .png"
        )
    headers, letters = _read(sequences)
    names = [header.split()[0] for header in headers]
    if suffixes - {".fasta", ".png"} and (repeated := [name for name, n in Counter(names).items() if n > 1]):
        raise InputError(
            sequences[0], f"repeats the names {some(repeated)}", "Rename them, or write FASTA only."
        )
    rows = aligned_rows(letters, device, threads)
    for path in outputs:
        if Path(path).suffix == ".png":
            from warploci.report.alignment_plot import plot_alignment  # slow to import

            is_dna = looks_like_dna(np.frombuffer("".join(letters[:100]).upper().encode(), np.uint8))
            plot_alignment(path, names, rows, bool(is_dna))
        else:
            write_alignment(path, headers, rows)
