"""A reference genome as one axis, so that a stretch of work may hold part of a contig or thousands."""

import threading
from collections.abc import Mapping

import numpy as np
import pysam
from numpy.typing import NDArray

from warploci.formats.output import StrPath

N = ord("N")
# Contigs begin at multiples of this, with at least this many N between them.
SPACING = 512
_CLEAN_BASES = np.full(256, N, np.uint8)
_CLEAN_BASES[list(b"ACGTacgt")] = list(b"ACGTACGT")

Spans = NDArray[np.int64]  # a row is a start and a stop


class Axis:
    """Contigs laid end to end."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self.lengths, self.names = dict(lengths), list(lengths)
        sizes = np.array(list(lengths.values()), np.int64)
        stops = SPACING + np.cumsum((-(-sizes // SPACING) + 1) * SPACING)
        starts = np.append(SPACING, stops[:-1])
        self.contigs: Spans = np.stack([starts, starts + sizes], axis=1)
        self.origins = dict(zip(self.names, starts.tolist(), strict=True))
        self.length = int(stops[-1])

    def locate(self, places: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The number of each place's contig, and its position there from 0."""
        numbers = np.maximum(np.searchsorted(self.contigs[:, 0], places, "right") - 1, 0)
        return numbers, places - self.contigs[numbers, 0]


class Genome(Axis):
    """An indexed FASTA file, which threads may share."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._fasta, self._turn = path, pysam.FastaFile(str(path)), threading.Lock()
        super().__init__(dict(zip(self._fasta.references, self._fasta.lengths, strict=True)))

    def letters(self, start: int, stop: int) -> NDArray[np.uint8]:
        """In upper case, with N for ambiguous bases and between contigs."""
        letters, spans = np.full(stop - start, N, np.uint8), clipped(self.contigs, start, stop)
        numbers, positions = self.locate(spans[:, 0])
        with self._turn:
            for (first, last), number, at in zip(spans.tolist(), numbers, positions.tolist(), strict=True):
                text = self._fasta.fetch(self.names[number], at, at + last - first).encode()
                letters[first - start : last - start] = np.frombuffer(text, np.uint8)
        return _CLEAN_BASES.take(letters)


def merged(spans: Spans) -> Spans:
    """The same places as spans in order, which do not touch."""
    spans = spans[np.argsort(spans[:, 0])]
    reached = np.maximum.accumulate(spans[:, 1])
    is_apart = spans[1:, 0] > reached[:-1]
    return np.stack(
        [np.append(spans[:1, 0], spans[1:, 0][is_apart]), np.append(reached[:-1][is_apart], reached[-1:])],
        axis=1,
    )


def clipped(spans: Spans, start: int, stop: int) -> Spans:
    """What lies in start:stop of spans that are in order."""
    first, last = np.searchsorted(spans[:, 1], start, "right"), np.searchsorted(spans[:, 0], stop)
    return spans[first:last].clip(start, stop)


def overlaps(spans: Spans, others: Spans) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numbers of each span and other that share a place. `others` are in order."""
    first = np.searchsorted(others[:, 1], spans[:, 0], "right")
    counts = np.maximum(np.searchsorted(others[:, 0], spans[:, 1]) - first, 0)
    numbers = np.repeat(np.arange(len(spans)), counts)
    return numbers, np.arange(len(numbers)) + (first + counts - np.cumsum(counts))[numbers]


def mask_of(spans: Spans, start: int, stop: int) -> NDArray[np.bool_]:
    """Which places of start:stop lie in the spans, which are in order."""
    edges = np.concatenate([[start], clipped(spans, start, stop).ravel(), [stop]])
    return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))
