"""Writing a multiple alignment. Biopython's writers would shorten or change names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from warploci.formats.output import StrPath, atomic_path

SUFFIXES = {"fasta": ".fasta", "clustal": ".aln", "phylip": ".phy", "stockholm": ".sto"}
_BLOCK = 60


def _lines(suffix: str, headers: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    if suffix == SUFFIXES["fasta"]:
        yield from (f">{header}\n{row}\n" for header, row in zip(headers, rows, strict=True))
        return
    names, width = [header.split()[0] for header in headers], len(rows[0])
    room, step = max(map(len, names)) + 3, _BLOCK if suffix == SUFFIXES["clustal"] else width
    rows = list(rows) if step < width else rows  # they may be spelled anew for each pass
    yield {
        ".aln": "CLUSTAL multiple sequence alignment\n\n\n",
        ".phy": f"{len(rows)} {width}\n",
        ".sto": "# STOCKHOLM 1.0\n",
    }[suffix]
    for first in range(0, width, step):
        yield from (
            f"{name:<{room}}{row[first : first + step]}\n" for name, row in zip(names, rows, strict=True)
        )
        yield {".aln": "\n\n", ".phy": "", ".sto": "//\n"}[suffix]


def write_alignment(path: StrPath, headers: Sequence[str], rows: Sequence[str]) -> None:
    """In the format of the suffix. FASTA keeps whole headers, and the others their first words."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(_lines(Path(path).suffix, headers, rows))
