"""Reading a BED file of targets."""

import re

import numpy as np

from warploci.errors import InputError, suggest
from warploci.formats.genome import Axis, Spans, merged
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

_LAYOUT = "A line of BED is a contig, a start that counts from 0, and an end."


def read_bed(path: StrPath, axis: Axis) -> Spans:
    """The places on `axis` that the file lists, in order. Lines before the first span may be a header."""
    spans: list[tuple[int, int]] = []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            # Between tabs, a space may be a thousands mark.
            separator = (r"[\s,;]+", r"\s+", r"\s*\t\s*")[min(line.strip().count("\t"), 2)]
            cells = [cell.strip('"') for cell in re.split(separator, line.strip())]
            if not any(cells) or cells[0].startswith("#") or cells[0] in ("track", "browser"):
                continue
            contig, place, is_span = (
                cells[0],
                f"line {number}",
                len(cells) > 2 and all(map(str.isdecimal, cells[1:3])),
            )
            if not is_span and not spans and contig not in axis.lengths and ":" not in contig:
                continue
            if not is_span:
                raise InputError(path, "has no start and end in whole numbers", _LAYOUT, place)
            if contig not in axis.lengths:
                raise InputError(
                    path, f"the reference has no contig {contig!r}", suggest(contig, axis.names), place
                )
            start, end, length = int(cells[1]), int(cells[2]), axis.lengths[contig]
            if end > length:
                remedy = "Give targets on the same assembly as the reference."
                raise InputError(path, f"{end:,} is past the {length:,} bases of {contig!r}", remedy, place)
            if end <= start:
                raise InputError(path, f"{start}-{end} holds no base", _LAYOUT, place)
            spans.append((axis.origins[contig] + start, axis.origins[contig] + end))
    if not spans:
        raise InputError(path, "holds no targets", _LAYOUT)
    return merged(np.array(spans))
