"""Reading nearest-neighbour energies in ViennaRNA's format, version 2.0."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import RNA
from numpy.typing import NDArray

from warploci.errors import InputError, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

DEFAULT_SET = "turner2004"
IMPOSSIBLE = 10_000_000
LOOP_GROWTH = 107.856  # of a loop's energy with the logarithm of its size
_SETS = {name: f"rna_{name}" for name in (DEFAULT_SET, "turner1999", "andronescu2007", "langdon2018")} | {
    name: name for name in ("dna_mathews2004", "dna_mathews1999")
}
_HEADER = "## RNAfold parameter file v2.0"
_WORDS = {"INF": IMPOSSIBLE, "DEF": -50, "NST": 0}
_MISMATCHES = ("hairpin", "internal", "internal_1n", "internal_23", "multi", "exterior")
# Pairs are CG, GC, GU, UG, AU, UA and others. Bases are N, A, C, G and U. int22 has neither others nor N.
_TABLES = {
    **dict.fromkeys((f"mismatch_{kind}" for kind in _MISMATCHES), (7, 5, 5)),
    **dict.fromkeys(("hairpin", "bulge", "internal"), (31,)),
    **dict.fromkeys(("dangle5", "dangle3"), (7, 5)),
    "stack": (7, 7), "int11": (7, 7, 5, 5), "int21": (7, 7, 5, 5, 5), "int22": (6, 6, 4, 4, 4, 4),
}  # fmt: skip
_SHAPES = _TABLES | {f"{name}_enthalpies": shape for name, shape in _TABLES.items()}
_SHAPES |= {"ML_params": (6,), "NINIO": (3,), "Misc": (4,)}
_SPECIAL_HAIRPINS = {"Triloops": 5, "Tetraloops": 6, "Hexaloops": 8}
_LARGEST = 100_000


class Parameters(NamedTuple):
    """In hundredths of a kcal/mol, by section. A special hairpin has an energy at 37 C and an enthalpy."""

    tables: dict[str, NDArray[np.int64]]
    hairpins: dict[str, dict[str, tuple[int, int]]]


def _sections(text: str) -> Iterator[tuple[str, list[str]]]:
    text = re.sub(r"(?m)/\*.*?(?:\*/|$)", " ", text)  # a comment ends with its line, closed or not
    _, *parts = re.split(r"(?m)^#[ \t]*(?=[^#\s])(\S+).*$", text)
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        yield name.replace("interior", "internal"), body.split()


def _number(word: str) -> int:
    if word in _WORDS:
        return _WORDS[word]
    if not re.fullmatch(r"[+-]?\d+", word) or not (abs(int(word)) <= _LARGEST or int(word) == IMPOSSIBLE):
        raise ValueError(f"{word!r} is no whole number of at most {_LARGEST:,}")
    return int(word)


def _table(words: list[str], shape: tuple[int, ...], before: NDArray | None) -> NDArray[np.int64]:
    """'*' keeps an entry, and 'x' goes on from the last number."""
    size = math.prod(shape)
    if len(words) != size and not (len(shape) == 1 and len(words) > size):
        raise ValueError(f"has {len(words)} entries, and needs {size}")
    numbers = {word: _number(word) for word in {*words[:size]} - {"*", "x"}}
    values, last = [], 0
    for place, word in enumerate(words[:size]):
        if word in numbers:
            values.append(numbers[word])
            last = last if word in _WORDS else place
        elif word == "x" and last:
            values.append(values[last] + int(0.5 + LOOP_GROWTH * math.log(place / last)))
        elif word == "*" and before is not None:
            values.append(before.flat[place])
        else:
            raise ValueError(f"has {word!r} with nothing to go on from")
    return np.reshape(values, shape)


def _hairpins(words: list[str], length: int) -> dict[str, tuple[int, int]]:
    if len(words) % 3 or not all(re.fullmatch(f"[ACGTU]{{{length}}}", bases) for bases in words[::3]):
        raise ValueError(f"needs {length} bases and two energies on each line")
    # Of repeated loops, the first counts.
    lines = reversed(range(0, len(words), 3))
    return {words[at].replace("T", "U"): (_number(words[at + 1]), _number(words[at + 2])) for at in lines}


def _read(source: StrPath, text: str, usual: Parameters) -> Parameters:
    remedy = "Compare it with what `RNA.params_save` writes."
    if not text.lstrip().startswith(_HEADER):
        raise InputError(source, f"does not start with {_HEADER!r}", remedy)
    tables, hairpins = dict(usual.tables), dict(usual.hairpins)
    for name, words in _sections(text):
        if name == "END":
            return Parameters(tables, hairpins)
        try:
            if name in _SHAPES:
                tables[name] = _table(words, _SHAPES[name], tables.get(name))
            elif name in _SPECIAL_HAIRPINS:
                hairpins[name] = _hairpins(words, _SPECIAL_HAIRPINS[name])
            else:
                raise ValueError("is no known section")
        except ValueError as error:
            raise InputError(source, str(error), remedy, f"section {name}") from None
    raise InputError(source, "has no line '# END', so it may be cut short", "If it is whole, add that line.")


@cache
def _named(name: str) -> Parameters:
    usual = Parameters({}, {}) if name == DEFAULT_SET else _named(DEFAULT_SET)
    return _read(name, getattr(RNA, f"parameter_set_{_SETS[name]}"), usual)


def read_parameters(source: StrPath) -> Parameters:
    """A set of the viennarna package by name, or a file. What a file leaves out is the default set's."""
    if str(source).lower() in _SETS:
        return _named(str(source).lower())
    if not Path(source).is_file():
        raise InputError(
            f"Parameters {str(source)!r}", "are neither a known set nor a file", suggest(str(source), _SETS)
        )
    with open_text(source) as file:
        return _read(source, file.read(), _named(DEFAULT_SET))
