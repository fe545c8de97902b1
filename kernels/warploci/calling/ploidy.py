"""How many copies of each stretch of the genome each sample has."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, some, suggest
from warploci.formats.genome import Axis

MOST_PLOIDY = 64
Copies = int | Mapping[str, int]  # for all samples, or by sample


class Ploidies(NamedTuple):
    """Zone k runs from starts[k] on the genome's axis to the next. `copies` is [zone, sample]."""

    starts: NDArray[np.int64]
    copies: NDArray[np.int64]

    def zones_of(self, places: NDArray[np.int64]) -> NDArray[np.intp]:
        return np.searchsorted(self.starts[1:], places, "right")

    def presences(self, start: int, stop: int) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """Each set of samples that have a copy somewhere in start:stop, and the places where just they do."""
        first, last = self.zones_of(np.array([start, stop - 1]))
        sets, of_zone = np.unique(self.copies[first : last + 1] > 0, axis=0, return_inverse=True)
        lengths = np.diff([start, *self.starts[first + 1 : last + 1], stop])
        return ((samples, np.repeat(of_zone == number, lengths)) for number, samples in enumerate(sets))


def _span_of(name: str, axis: Axis, source: str) -> tuple[int, int]:
    contig, first, last = name, 1, axis.lengths.get(name, 0)
    if name not in axis.lengths and (found := re.fullmatch(r"(.+):\s*(\d[\d,]*)\s*-\s*(\d[\d,]*)", name)):
        contig, (first, last) = found[1], (int(number.replace(",", "")) for number in found.groups()[1:])
    if contig not in axis.lengths:
        problem = f"the reference has no contig {contig!r}"
        raise InputError(source, problem, suggest(contig, axis.names), "contig_ploidy")
    if not 1 <= first <= last <= axis.lengths[contig]:
        remedy = f"Positions run from 1 to {axis.lengths[contig]:,}."
        raise InputError(source, f"{name!r} is not a stretch of the contig", remedy, "contig_ploidy")
    return axis.origins[contig] + first - 1, axis.origins[contig] + last


def _set_copies(
    rows: NDArray, copies: Copies, samples: Sequence[str], least: int, source: str, place: str
) -> None:
    numbers = {name: number for number, name in enumerate(samples)}
    for name, count in (copies if isinstance(copies, Mapping) else dict.fromkeys(samples, copies)).items():
        if name not in numbers:
            raise InputError(source, f"there is no sample {name!r}", suggest(name, samples), place)
        if count not in range(least, MOST_PLOIDY + 1):
            remedy = f"Give a whole number from {least} to {MOST_PLOIDY}."
            raise InputError(source, f"{count!r} cannot be a ploidy", remedy, place)
        rows[:, numbers[name]] = count


def find_ploidies(
    axis: Axis,
    samples: Sequence[str],
    ploidy: Copies,
    by_contig: Mapping[str, Copies],
    source: str = "The call",
) -> Ploidies:
    """A key of `by_contig` is a contig or "contig:first-last". Where they overlap, the shorter one holds."""
    spans = {name: _span_of(name, axis, source) for name in by_contig}
    starts = np.unique([0, *(edge for span in spans.values() for edge in span)])
    copies = np.zeros((len(starts), len(samples)), np.int64)
    _set_copies(copies, ploidy, samples, 1, source, "ploidy")
    if not copies.all():
        without = some(np.array(samples)[copies[0] == 0])
        raise InputError(source, f"there is none for {without}", "Give one for every sample.", "ploidy")
    for name in sorted(spans, key=lambda name: (spans[name][0] - spans[name][1], name)):
        first, stop = np.searchsorted(starts, spans[name])
        _set_copies(copies[first:stop], by_contig[name], samples, 0, source, f"contig_ploidy.{name}")
    return Ploidies(starts, copies)
