"""Reading FASTQ in batches, with the checks that mappers leave out."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, zip_longest
from typing import NamedTuple

from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.text import CUT_SHORT, open_text

_LINES = 4
_NAME = re.compile(r"^@([!-?A-~][!-~]{0,253})(?=\s)", re.MULTILINE)  # as long as BAM allows
_MATE_SUFFIXES = ("/1/2", ".1.2", "_1_2", ":1:2")
_LETTERS = bytes([*range(ord("A"), ord("Z") + 1), *range(ord("a"), ord("z") + 1), ord(".")])
_PHRED = bytes(range(ord("!"), ord("~") + 1))
_IN_STEP = "Give both files of one run, in their original order; trim them together, as pairs."


class Reads(NamedTuple):
    names: list[str]
    bases: list[str]
    qualities: list[str]


def _holds_only(texts: Sequence[str], allowed: bytes) -> bool:
    return not "".join(texts).encode().translate(None, allowed)


def _parse(lines: list[str]) -> Reads | str:
    """The records, or what is wrong with one of them."""
    names = _NAME.findall("".join(lines[::_LINES]))
    bases, qualities = (list(map(str.rstrip, lines[n::_LINES])) for n in (1, 3))
    if len(names) != len(lines[::_LINES]):
        return "a record does not start with '@' and a name of up to 254 characters"
    if len(lines) % _LINES:
        return "the last record is incomplete"
    if {line[0] for line in lines[2::_LINES]} != {"+"}:
        return "a record's third line does not start with '+'"
    if list(map(len, bases)) != list(map(len, qualities)):
        return "a record's bases and qualities differ in length"
    if not (_holds_only(bases, _LETTERS) and _holds_only(qualities, _PHRED)):
        return "a record holds a character that is no base or quality"
    return Reads(names, bases, qualities)


def _first_problem(path: StrPath, lines: list[str], first_line: int) -> InputError:
    problems = ((n, _parse(lines[n : n + _LINES])) for n in range(0, len(lines), _LINES))
    at, problem = next((n, found) for n, found in problems if isinstance(found, str))
    return InputError(path, problem, f"FASTQ has four lines a read. {CUT_SHORT}", f"line {first_line + at}")


def _refuse_phred64(path: StrPath, reads: Reads) -> None:
    seen = set("".join(reads.qualities[:1000]))
    if seen and min(seen) >= "@" and "a" <= max(seen) <= "j":
        raise InputError(path, "has its qualities in Phred+64", "Convert it, as with `seqtk seq -Q64 -V`.")


def _read_file(path: StrPath, batch_reads: int) -> Iterator[Reads]:
    with open_text(path) as file:
        for first_line in count(1, batch_reads * _LINES):
            lines = list(islice(file, batch_reads * _LINES))
            if lines and (len(lines) % _LINES or lines[-_LINES].isspace()):
                # Blank lines may end the file, but one of them may be an empty read's qualities.
                used = max((n for n, line in enumerate(lines, 1) if not line.isspace()), default=0)
                if not any(map(str.strip, file)):
                    lines = lines[: used + -used % _LINES]
            if not lines:
                break
            if isinstance(reads := _parse(lines), str):
                raise _first_problem(path, lines, first_line)
            if first_line == 1:
                _refuse_phred64(path, reads)
            yield reads


def _common_names(paths: Sequence[StrPath], first: list[str], second: list[str], before: int) -> list[str]:
    if first == second:
        return first
    names = []
    for number, (one, other) in enumerate(zip_longest(first, second), before + 1):
        if one is None or other is None:
            short, long = paths if one is None else reversed(paths)
            problem = f"the mates are out of step: it ends after {number - 1} reads, but {long} goes on"
            raise InputError(short, problem, _IN_STEP)
        if one != other and not (one[:-2] == other[:-2] != "" and one[-2:] + other[-2:] in _MATE_SUFFIXES):
            problem = f"the mates are out of step: {one!r} is paired with {other!r} in {paths[1]}"
            raise InputError(paths[0], problem, _IN_STEP, f"read {number}")
        names.append(one if one == other else one[:-2])
    return names


def read_fastq(paths: Sequence[StrPath], batch_reads: int = 10_000) -> Iterator[list[Reads]]:
    """Batches from one file, or from the two files of a paired run. Mates get the same name."""
    batches = zip_longest(*(_read_file(path, batch_reads) for path in paths), fillvalue=Reads([], [], []))
    if (first := next(batches, None)) is None:
        raise InputError(paths[0], "holds no reads", "Check the file, or take it out of the sample sheet.")
    for number, mates in enumerate(chain([first], batches)):
        names = _common_names(paths, mates[0].names, mates[-1].names, number * batch_reads)
        yield [reads._replace(names=names) for reads in mates]
