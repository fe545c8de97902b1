"""Reading the partitions of an alignment, from NEXUS or from RAxML's format."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, some, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

_WORD = r"'[^']*'|\"[^\"]*\"|[^\s,]+"
_RANGE = re.compile(r"(\d+)(?:-(\d+|\.))?(?:[\\/](\d+))?")
_OUTSIDE_BRACES = r"(?![^{]*\})"
_NO_MODEL = ("", "DNA", "DNAX", "AA", "PROT", "PROTEIN", "AUTO")


class Subset(NamedTuple):
    name: str
    sites: NDArray[np.intp]  # counted from 0
    model: str | None


def _sites(path: StrPath, name: str, text: str, length: int, known: dict[str, NDArray]) -> NDArray[np.intp]:
    """From ranges such as 1-300\\3, and the names of `known` sets, which are in lower case."""
    is_in, place = np.zeros(length, bool), f"partition {name!r}"
    for word in re.findall(_WORD, re.sub(r"\s*([-\\/])\s*", r"\1", text.replace("\N{EN DASH}", "-"))):
        if found := _RANGE.fullmatch(word):
            first, step = int(found[1]), int(found[3] or 1)
            last = length if found[2] == "." else int(found[2] or first)
            if not 1 <= first <= last <= length or not step:
                raise InputError(
                    path, f"{word} is no range of sites", f"Sites run from 1 to {length:,}.", place
                )
            is_in[first - 1 : last : step] = True
        elif (key := word.strip("'\"").lower()) in known:
            is_in[known[key]] = True
        else:
            remedy = suggest(key, known) if known else "Write ranges such as 1-300 or 1-300\\3."
            raise InputError(path, f"{word!r} is neither a range of sites nor a charset", remedy, place)
    if not is_in.any():
        raise InputError(path, "has no sites", "Remove it, or list its sites.", place)
    return np.flatnonzero(is_in)


def _nexus(path: StrPath, text: str, length: int) -> list[Subset]:
    """The scheme that is set, or else the only one, or else all the charsets."""
    text = re.sub(r"\[[^\]]*\]", " ", text)
    pattern = r"(?<=;)\s*(charset|charpartition|partition)\s+\*?\s*([^=;]+?)\s*=([^;]*)"
    known: dict[str, NDArray] = {}
    charsets, schemes = [], {}
    for command, written, body in re.findall(pattern, text, re.IGNORECASE):
        name = written.strip("'\"")
        if command.lower() == "charset":
            known[name.lower()] = _sites(path, name, body, length, known)
            charsets.append(Subset(name, known[name.lower()], None))
        else:
            schemes[name.lower()] = command.lower(), body
    chosen = re.findall(r"\bset\b[^;]*\bpartition\s*=\s*([^\s;]+)", text, re.IGNORECASE)
    schemes = {name: scheme for name, scheme in schemes.items() if not chosen or name == chosen[-1].lower()}
    if len(schemes) > 1:
        raise InputError(path, f"has several schemes of partitions: {some(schemes)}", "Keep one.")
    if not schemes:
        return charsets
    ((command, body),) = schemes.values()
    subsets = []
    # MrBayes begins with the number of parts. Elsewhere a part begins with its name or its model.
    for number, part in enumerate(
        re.split("," + _OUTSIDE_BRACES, body.split(":", 1)[-1] if command == "partition" else body), 1
    ):
        label, _, members = (each.strip() for each in part.rpartition(":"))
        is_charset = members.strip("'\"").lower() in known
        name = members.strip("'\"") if is_charset else label or str(number)
        subsets.append(
            Subset(name, _sites(path, name, members, length, known), label if is_charset and label else None)
        )
    return subsets


def _raxml(path: StrPath, text: str, length: int) -> list[Subset]:
    subsets = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        head, _, ranges = line.partition("=")
        model, _, name = (each.strip() for each in head.rpartition(","))
        if not name or not ranges:
            remedy = "Write lines such as `GTR+G4, gene1 = 1-300`, or give a NEXUS file with charsets."
            raise InputError(path, "is no partition", remedy, f"line {number}")
        sites = _sites(path, name, ranges.rstrip("; \t"), length, {})
        subsets.append(Subset(name, sites, None if model.upper() in _NO_MODEL else model))
    return subsets


def read_partitions(path: StrPath, length: int) -> list[Subset]:
    """Subsets that hold each of an alignment's `length` sites once."""
    with open_text(path) as file:
        text = file.read()
    is_nexus = re.search(r"^\s*(#nexus|begin\s|charset\s)", text, re.IGNORECASE | re.MULTILINE)
    subsets = (
        _nexus(path, ";" + re.sub(r"(?i)#nexus", ";", text), length)
        if is_nexus
        else _raxml(path, text, length)
    )
    if not subsets:
        raise InputError(
            path, "has no partitions", "Give NEXUS charsets, or lines such as `DNA, gene1 = 1-300`."
        )
    if len({subset.name for subset in subsets}) < len(subsets):
        raise InputError(path, "has two partitions of one name", "Give each its own.")
    owners = np.bincount(np.concatenate([subset.sites for subset in subsets]), minlength=length)
    if (owners > 1).any():
        site = int(np.argmax(owners > 1))
        problem = f"site {site + 1} is in {some(subset.name for subset in subsets if site in subset.sites)}"
        raise InputError(
            path, problem, "Put each site in one partition. In NEXUS, a `charpartition` chooses charsets."
        )
    if not owners.all():
        problem = f"{np.sum(owners == 0):,} sites are in no partition, from site {owners.argmin() + 1}"
        raise InputError(path, problem, "Add a partition for them, or remove them from the alignment.")
    return subsets
