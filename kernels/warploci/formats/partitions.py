"""Reading the partitions of an alignment, from NEXUS or from RAxML's format."""

import logging
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, some, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

logger = logging.getLogger(__name__)

_WORD = r"'[^']*'|\"[^\"]*\"|[^\s,]+"
_RANGE = re.compile(r"(\d+)(?:-(\d+|\.))?(?:[\\/](\d+))?")
_OUTSIDE_BRACES = r"(?![^{]*\})"
_NO_MODEL = ("", "DNA", "DNAF", "DNAX", "AA", "PROT", "PROTEIN", "AUTO")
_IQ_TREE_TYPE = r"(?i)^\s*(DNA|AA)\s*,"
# Partitions' rates are always the sampler's to set, so those that IQ-TREE and RAxML-NG found are dropped.
_IQ_TREE_RATE, _RAXML_RATE = r"\s*\{[^{}]*\}$", r"\+B[A-Z]?(\{[^{}]*\})?(?=\+|$)"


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


def _chosen_scheme(path: StrPath, text: str, names: list[str]) -> str | None:
    if settings := re.findall(r"\bset\b[^;]*\bpartition\s*=\s*('[^']*'|[^\s;]+)", text, re.IGNORECASE):
        # MrBayes also takes a scheme's number, and its own default is the first.
        known = {str(number): name for number, name in enumerate(names, 2)} | {name: name for name in names}
        if (chosen := settings[-1].strip("'\"").lower()) not in known:
            remedy = suggest(chosen, names) if names else "Remove the setting, to use all the charsets."
            raise InputError(path, f"sets the partition {chosen!r}, which it does not define", remedy)
        return known[chosen]
    if len(names) > 1:
        raise InputError(path, f"has several schemes of partitions: {some(names)}", "Keep one.")
    return names[0] if names else None


def _nexus(path: StrPath, text: str, length: int, is_model: Callable[[str], bool]) -> list[Subset]:
    """The scheme that is set, or else the only one, or else all the charsets."""
    text = re.sub(r"\[[^\]]*\]", " ", text)
    pattern = r"(?<=;)\s*(charset|charpartition|partition)\s+\*?\s*([^=;]+?)\s*=([^;]*)"
    known: dict[str, NDArray] = {}
    charsets, schemes = [], {}
    for command, written, body in re.findall(pattern, text, re.IGNORECASE):
        name = written.strip("'\"")
        if command.lower() == "charset":
            if ":" in re.sub(r"'[^']*'", "", body):
                remedy = "Join the alignments into one, and give only ranges of its sites."
                raise InputError(path, "names an alignment of its own", remedy, f"partition {name!r}")
            known[name.lower()] = _sites(path, name, re.sub(_IQ_TREE_TYPE, "", body), length, known)
            charsets.append(Subset(name, known[name.lower()], None))
        else:
            schemes[name.lower()] = command.lower(), body
    if (chosen := _chosen_scheme(path, text, list(schemes))) is None:
        return charsets
    command, body = schemes[chosen]
    subsets = []
    # MrBayes begins with the number of parts. Elsewhere a part begins with its name or its model.
    for number, part in enumerate(
        re.split("," + _OUTSIDE_BRACES, body.split(":", 1)[-1] if command == "partition" else body), 1
    ):
        label, _, members = re.sub(_IQ_TREE_RATE, "", part.strip()).rpartition(":")
        label, name = (each.strip().strip("'\"") for each in (label, members))
        if name.lower() in known:
            subsets.append(Subset(name, known[name.lower()], label or None))
        else:
            name = label or str(number)
            subsets.append(Subset(name, _sites(path, name, members, length, known), None))
    labels = [subset.model for subset in subsets if subset.model]
    if labels and not any(map(is_model, labels)):
        logger.info("%s: %s count as labels, as none is a known model", path, some(labels))
        return [subset._replace(model=None) for subset in subsets]
    return subsets


def _raxml(path: StrPath, text: str, length: int) -> list[Subset]:
    subsets = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        head, _, ranges = line.partition("=")
        model, _, name = (each.strip() for each in head.rpartition(","))
        model = re.sub(_RAXML_RATE, "", model)
        if not name or not ranges:
            remedy = "Write lines such as `GTR+G4, gene1 = 1-300`, or give a NEXUS file with charsets."
            raise InputError(path, "is no partition", remedy, f"line {number}")
        sites = _sites(path, name, ranges.rstrip("; \t"), length, {})
        subsets.append(Subset(name, sites, None if model.upper() in _NO_MODEL else model))
    return subsets


def read_partitions(path: StrPath, length: int, is_model: Callable[[str], bool] = bool) -> list[Subset]:
    """Subsets that hold each of an alignment's `length` sites once.

    In a `charpartition`, IQ-TREE has models where other programs have labels. `is_model` tells them apart.
    """
    with open_text(path) as file:
        text = file.read()
    is_nexus = re.search(r"^\s*(#nexus|begin\s|charset\s)", text, re.IGNORECASE | re.MULTILINE)
    subsets = (
        _nexus(path, ";" + re.sub(r"(?i)#nexus", ";", text), length, is_model)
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
