"""The reference genome: a tidy, indexed copy of the user's FASTA, so nothing is written beside theirs."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pysam

from warploci.errors import InputError
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text

LONGEST_CONTIG = 2**31 - 1  # what BAM can address
_LONGEST_WITHOUT_CSI = 2**29 - 1  # what BAI and tabix indexes can
_CONTIG_NAME = re.compile(r"[0-9A-Za-z!#$%&+./:;?@^_|~-][0-9A-Za-z!#$%&*+./:;=?@^_|~-]*")  # SAM 1.6, 1.2.1
_NOT_A_BASE = re.compile(r"[^ACGTNRYKMSWBDHV]")
_CHUNK = 1 << 20


def _pieces(path: StrPath, file: IO[str]) -> Iterator[tuple[str, str]]:
    """(name, "") for each header, and ("", bases) for the stretches between."""
    line = 1
    while chunk := file.read(_CHUNK) + file.readline():
        for text in re.split(r"^(>.*)", chunk, flags=re.MULTILINE):
            if text.startswith(">"):
                name = next(iter(text[1:].split()), "")
                if not _CONTIG_NAME.fullmatch(name):
                    remedy = "Rename it, without commas, quotes or brackets."
                    raise InputError(path, f"{name!r} cannot name a contig", remedy, f"line {line}")
                yield name, ""
            elif bases := "".join(text.split()).upper():
                if odd := _NOT_A_BASE.search(bases):
                    at = line + text.count("\n", 0, text.upper().index(odd[0]))
                    raise InputError(
                        path, f"{odd[0]!r} is not a base", "Give a DNA genome as FASTA.", f"line {at}"
                    )
                yield "", bases
            line += text.count("\n")


def _tidy_text(source: StrPath, lengths: dict[str, int]) -> Iterator[str]:
    """The genome in upper case with a line a contig. `lengths` is filled on the way."""
    with open_text(source) as file:
        for name, bases in _pieces(source, file):
            if name in lengths:
                raise InputError(source, f"has two contigs named {name!r}", "Rename or remove one.")
            if name:
                yield f"\n>{name}\n" if lengths else f">{name}\n"
                lengths[name] = 0
            elif not lengths:
                raise InputError(source, "does not start with a '>' line", "Give the genome as FASTA.")
            else:
                lengths[next(reversed(lengths))] += len(bases)
                yield bases
    if not lengths:
        raise InputError(source, "is empty", "Give the genome as FASTA.")
    for name, length in lengths.items():
        if not 0 < length <= LONGEST_CONTIG:
            remedy = f"Split it into parts of at most {LONGEST_CONTIG:,}." if length else "Remove it."
            raise InputError(source, f"the contig {name!r} has {length:,} bases", remedy)
    yield "\n"


def copy_reference(source: StrPath, copy: StrPath) -> None:
    """Write `copy` in upper case with a line a contig, and its index. `source` may be compressed."""
    with atomic_path(f"{copy}.fai") as index, atomic_path(copy) as partial:
        with partial.open("w", newline="\n") as out:
            out.writelines(_tidy_text(source, {}))
        pysam.faidx("--fai-idx", str(index), str(partial))


def measure_reference(source: StrPath, cache: StrPath) -> dict[str, int]:
    """The contigs of a FASTA file that need not be indexed. The folder `cache` spares reading it again."""
    status, index = Path(source).stat(), Path(f"{source}.fai")
    if index.exists() and index.stat().st_mtime >= status.st_mtime:
        return {name: int(length) for name, length, *_ in map(str.split, index.read_text().splitlines())}
    known = Path(cache, f"contigs-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}.json")
    if not known.exists():
        lengths: dict[str, int] = {}
        deque(_tidy_text(source, lengths), 0)
        with atomic_path(known) as partial:
            partial.write_text(json.dumps(lengths))
    return dict(json.loads(known.read_text()))


def contig_lengths(reference: StrPath) -> dict[str, int]:
    """The contigs of an indexed FASTA file, in order."""
    try:
        fasta = pysam.FastaFile(str(reference))
    except OSError as error:
        remedy = "Give the file that `copy_reference` writes from it."
        raise InputError(reference, f"cannot be read as indexed FASTA ({error})", remedy) from None
    with fasta:
        return dict(zip(fasta.references, fasta.lengths, strict=True))


def needs_csi(lengths: Iterable[int]) -> bool:
    return max(lengths) > _LONGEST_WITHOUT_CSI
