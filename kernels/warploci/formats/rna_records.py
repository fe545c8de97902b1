"""RNA in FASTA with constraints as RNAfold reads them, and its structures as RNAfold's text and as CT."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warploci.formats.fasta import parse_records, residues
from warploci.formats.output import StrPath, atomic_path

_MARKS = re.compile(r"[.x|<>()\[\]{}]*")  # with some that are refused later, by name
_ENERGY = re.compile(r"\s\( *-?\d+\.\d+\)\s*$")  # after a structure in RNAfold's output


class Record(NamedTuple):
    header: str
    bases: str  # in upper case, with U for T
    marks: str | None


def _split(body: str) -> tuple[str, str | None]:
    """The last lines are marks if they have nothing else. Dots alone may be gaps."""
    words = (_ENERGY.sub("", body) if ")" in body else body).split()
    count = len(words)
    while count and _MARKS.fullmatch(words[count - 1]):
        count -= 1
    bases, marks = (
        residues("".join(words[:count])).upper().replace(b"T", b"U").decode(),
        "".join(words[count:]),
    )
    if len(marks) != len(bases) and marks.strip("."):
        raise ValueError(f"has {len(marks):,} marks of a constraint for {len(bases):,} bases")
    return bases, marks if marks and len(marks) == len(bases) else None


def read_rna(path: StrPath) -> list[Record]:
    batches = parse_records(
        path, _split, "Write an unknown base as N, and a mark for each base on lines after them all."
    )
    return [Record(header, *body) for records in batches for header, body in records]


def partners(structure: str) -> list[int]:
    """Each base's partner, counted from 1, or 0."""
    found, opened = [0] * len(structure), []
    for place, mark in enumerate(structure):
        if mark == "(":
            opened.append(place)
        elif mark == ")":
            first = opened.pop()
            found[first], found[place] = place + 1, first + 1
    return found


def _ct_lines(record: Record, structure: str, energy: float) -> Iterator[str]:
    yield f"{len(structure):5} ENERGY = {energy:.2f}    {record.header}\n"
    for n, (base, partner) in enumerate(zip(record.bases, partners(structure), strict=True), 1):
        yield f"{n:5} {base} {n - 1:7} {(n + 1) * (n < len(structure)):4} {partner:4} {n:4}\n"


def write_structures(path: StrPath, records: Iterable[Record], folds: Iterable[tuple[str, float]]) -> None:
    """As CT if the path ends in .ct, and otherwise as RNAfold's text."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        for record, (structure, energy) in zip(records, folds, strict=True):
            if partial.suffix == ".ct":
                file.writelines(_ct_lines(record, structure, energy) if structure else ())
            else:
                file.write(f">{record.header}\n{record.bases}\n{structure} ({energy:6.2f})\n")
