"""Reading aligned sequences: FASTA, PHYLIP (strict or relaxed, sequential or interleaved) and NEXUS."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.nexus import read_with_dendropy
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

logger = logging.getLogger(__name__)

Records = list[tuple[str, str]]
_STRICT_NAME_WIDTH = 10


class Alignment(NamedTuple):
    source: StrPath
    taxa: list[str]
    characters: NDArray  # upper-case ASCII, uint8 [taxon, site]


def _without_blanks(text: str) -> str:
    return "".join(text.split())


def _fasta(text: str) -> Records:
    entries = [entry.partition("\n") for entry in re.split(r"^[ \t]*>", text, flags=re.MULTILINE)[1:]]
    names = [(header.split() or [""])[0] for header, _, _ in entries]
    if len(set(names)) < len(names):  # such as "Homo sapiens" and "Homo erectus"
        names = [header.strip() for header, _, _ in entries]
    return [(name, _without_blanks(body)) for name, (_, _, body) in zip(names, entries, strict=True)]


def _relaxed_name(line: str) -> tuple[str, str]:
    name, *rest = line.split()
    return name, "".join(rest)


def _strict_name(line: str) -> tuple[str, str]:
    return line[:_STRICT_NAME_WIDTH].strip(), _without_blanks(line[_STRICT_NAME_WIDTH:])


def _interleaved(lines: list[str], taxa: int, _: int, split: Callable[[str], tuple[str, str]]) -> Records:
    starts = map(split, lines[:taxa])
    return [
        (name, start + _without_blanks("".join(lines[taxa + row :: taxa])))
        for row, (name, start) in enumerate(starts)
    ]


def _sequential(lines: list[str], _: int, sites: int, split: Callable[[str], tuple[str, str]]) -> Records:
    records, remaining = [], iter(lines)
    for name, start in map(split, remaining):
        parts, length = [start], len(start)
        while length < sites and (part := _without_blanks(next(remaining, ""))):
            parts.append(part)
            length += len(part)
        records.append((name, "".join(parts)))
    return records


def _phylip(path: StrPath, lines: list[str], taxa: int, sites: int) -> Records:
    """The format does not say which of its four layouts a file has, so take the one that fits the header."""

    def fit(records: Records) -> tuple[bool, int]:
        whole = sum(len(sequence) == sites for _, sequence in records)
        return whole == taxa == len(records), whole

    readings = [
        layout(lines, taxa, sites, split)
        for split in (_relaxed_name, _strict_name)
        for layout in (_interleaved, _sequential)
    ]
    records = max(readings, key=fit)
    if not fit(records)[0]:
        odd = [f"{name!r} has {len(sequence)} sites" for name, sequence in records if len(sequence) != sites]
        found = odd[0] if odd else f"there are {len(records)} sequences"
        problem = f"the first line promises {taxa} sequences of {sites} sites, but {found}"
        raise InputError(path, problem, "Check that the file is whole, and that no name has a blank in it.")
    return records


def _nexus(path: StrPath, text: str, warns_of_sets: bool) -> Records:
    matrices = read_with_dendropy(path, text, "nexus", exclude_trees=True).char_matrices
    if len(matrices) != 1 or matrices[0].data_type not in ("dna", "rna", "nucleotide", "protein"):
        remedy = "Keep one DATA or CHARACTERS block, with a datatype of DNA, RNA or protein."
        raise InputError(path, "does not hold exactly one matrix of sequences", remedy)
    # The parser takes a matrix that is cut short as it comes.
    commands = re.sub(r"\[[^\]]*\]", "", text)
    for word, found in (
        ("ntax", len(matrices[0])),
        ("nchar", min(map(len, matrices[0].values()), default=0)),
    ):
        promised = re.search(rf"\b{word}\s*=\s*(\d+)", commands, re.IGNORECASE)
        if promised and int(promised[1]) != found:
            problem = f"has {word}={promised[1]} in its NEXUS dimensions, but {found} in its matrix"
            raise InputError(path, problem, "Check that the file is whole, and correct the dimensions.")
    if warns_of_sets and re.search(r"\bcharset\b", commands, re.IGNORECASE):
        logger.warning("%s: its charsets are not used. To use them, give the file as `partitions` too.", path)
    if re.search(r"\bbegin\s+mrbayes\b", commands, re.IGNORECASE):
        logger.warning("%s: the models, priors and exclusions in its mrbayes block are not used.", path)
    # A set of states that has no letter of its own, such as {AW} in a protein, counts as missing.
    return [
        (taxon.label, "".join(state.symbol or "?" for state in sequence))
        for taxon, sequence in matrices[0].items()
    ]


def _records(path: StrPath, text: str, warns_of_sets: bool) -> Records:
    first_line, _, rest = text.partition("\n")
    if text.startswith(">"):
        return _fasta(text)
    if text[:6].upper() == "#NEXUS":
        return _nexus(path, text, warns_of_sets)
    if header := re.fullmatch(r"([1-9]\d*)\s+(\d+)[\sIiSs]*", first_line):
        return _phylip(path, [line for line in rest.split("\n") if line.strip()], *map(int, header.groups()))
    remedy = "FASTA starts with '>', NEXUS with '#NEXUS', and PHYLIP with the numbers of sequences and sites."
    found = f"starts with {first_line[:30]!r}" if text else "is empty"
    raise InputError(path, f"is not an alignment: it {found}", remedy)


def read_alignment(path: StrPath, warns_of_sets: bool = True) -> Alignment:
    """The format is recognised from the content, which may be compressed."""
    with open_text(path) as file:
        records = _records(path, file.read().replace("\N{NO-BREAK SPACE}", " ").lstrip(), warns_of_sets)
    taxa, lengths = [name for name, _ in records], Counter(len(sequence) for _, sequence in records)
    if repeated := [name for name, count in Counter(taxa).items() if count > 1 or not name]:
        raise InputError(
            path, f"has empty or repeated names: {some(repeated)}", "Give each sequence its own."
        )
    if not any(lengths):
        raise InputError(path, "has no sites", "Check that the file is whole.")
    sites = lengths.most_common(1)[0][0]
    for name, sequence in records:
        if len(sequence) != sites:
            problem = f"has {len(sequence)} sites where others have {sites}"
            raise InputError(path, problem, "Align the sequences first.", f"sequence {name!r}")
        if not sequence.isascii():
            odd = next(character for character in sequence if not character.isascii())
            remedy = "Use plain letters, and '-' for a gap."
            raise InputError(path, f"{odd!r} is no residue", remedy, f"sequence {name!r}")
    letters = "".join(sequence for _, sequence in records).upper().encode()
    return Alignment(path, taxa, np.frombuffer(letters, np.uint8).reshape(len(taxa), sites))
