"""Exact local scores of queries against subjects, on CPU threads and a card."""

import copy
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from warploci.align.costs import CELLS
from warploci.align.scoring import Scoring, load_scoring
from warploci.align.stretches import Queries, Source, Stretches
from warploci.device.select import Device, use
from warploci.device.sharing import Job, Rates, share_work
from warploci.formats.fasta import BATCH_LETTERS, residues, texts_of
from warploci.formats.output import StrPath

CELLS_A_SECOND = Rates(CELLS.core, CELLS.card, feeders=4)
_LEAST_OVERLAP = 1024
_ROWS_A_JOB, _SCORES_A_JOB, _EXTRA_ROWS = 16_000, 1 << 24, 30
_CARD_LETTERS, _GRAIN_LETTERS = 1 << 26, 1 << 18


class Pieces(NamedTuple):
    """Subjects, the long ones cut up. The stretches are each one's first piece, then the rest in order."""

    stretches: Stretches
    owners: NDArray[np.intp]  # of the rest

    def best(self, scores: NDArray[np.int32]) -> NDArray[np.int32]:
        """[query, subject] from [query, stretch]."""
        if not len(self.owners):
            return scores
        best = scores[:, : -len(self.owners)].copy()
        np.maximum.at(best.T, self.owners, scores[:, -len(self.owners) :].T)
        return best

    def best_span(self, scores: NDArray[np.int32], subject: int) -> tuple[int, int]:
        """Where the first of a subject's best pieces lies in it, from one query's scores."""
        rest = np.arange(*self.owners.searchsorted([subject, subject + 1])) - len(self.owners)
        own = np.append(subject, rest)
        best = own[scores[own].argmax()]
        start = self.stretches.firsts[best] - self.stretches.firsts[subject]
        return start, start + self.stretches.lengths[best]


class Subjects:
    """Coded sequences. Subject k is codes[starts[k]:starts[k + 1]]."""

    def __init__(self, codes: NDArray[np.uint8], starts: NDArray[np.int64], scoring: Scoring) -> None:
        self.codes, self.starts, self.scoring = codes, np.array(starts), scoring
        self.lengths, self._source = np.diff(self.starts), Source(codes, scoring, Device())
        self._whole: dict[int, Pieces] = {}  # by the overlap
        self._copies: dict[int | None, Subjects] = {}
        self._copying = threading.Lock()

    def __getitem__(self, number: int) -> NDArray[np.uint8]:
        return self.codes[self.starts[number] : self.starts[number + 1]]

    @cached_property
    def longest_first(self) -> NDArray[np.intp]:
        return np.argsort(-self.lengths)

    @cached_property
    def _longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def on(self, device: Device) -> "Subjects":
        """These subjects, to be scored on a card if the device is one. They are uploaded once."""
        if not device.is_gpu or self._source.device.is_gpu:
            return self
        with self._copying:
            if device.card not in self._copies:
                twin = self._copies[device.card] = copy.copy(self)
                twin._source = Source(self.codes, self.scoring, device, device.upload(self.codes))
                twin._whole, twin._copies = {}, {}
                device.synchronize()
        return self._copies[device.card]

    def pieces(self, queries: Queries, chosen: NDArray[np.intp] | None = None) -> Pieces:
        """They overlap by the longest alignment of any of the queries, so each lies whole in one."""
        gains = self.scoring.matrix.max(axis=1).clip(0)
        reach = max(
            (len(each) + int(gains[each].sum()) // self.scoring.gap_extend for each in queries), default=0
        )
        reach = max(1 << reach.bit_length(), _LEAST_OVERLAP)  # so that other queries can use the same pieces
        size = min(4 * reach, self._longest)
        key = reach if size < self._longest else 0
        if chosen is None and key in self._whole:
            return self._whole[key]
        firsts, lengths = (
            each if chosen is None else each[chosen] for each in (self.starts[:-1], self.lengths)
        )
        long, step = np.flatnonzero(lengths > size), size - reach
        owners = long.repeat((lengths[long] - reach - 1) // step)
        skipped = (np.arange(len(owners)) - owners.searchsorted(owners) + 1) * step
        firsts, lengths = (
            np.append(firsts, firsts[owners] + skipped),
            np.append(lengths, lengths[owners] - skipped),
        )
        pieces = Pieces(Stretches(self._source, firsts, np.minimum(lengths, size)), owners)
        if chosen is None:
            self._whole[key] = pieces
        return pieces

    def all_scores(self, queries: Queries, chosen: NDArray[np.intp] | None = None) -> NDArray[np.int32]:
        """[query, subject], of all subjects or of those `chosen`."""
        pieces = self.pieces(queries, chosen)
        return pieces.best(pieces.stretches.scores(queries))

    def scores(self, query: NDArray[np.uint8]) -> NDArray[np.int32]:
        return self.all_scores([query])[0]


def block_letters(device: Device) -> int:
    """How many letters of subjects are worked on together. Among more, those in a vector are more alike."""
    return min(_CARD_LETTERS, device.free_bytes() // 128) if device.is_gpu else 4 * BATCH_LETTERS


Label = TypeVar("Label")


class Comparison(NamedTuple, Generic[Label]):
    """Some queries against a block of subjects. Its items are the subjects, the longest first."""

    label: Label
    subjects: Subjects
    queries: range


def comparisons(label: Label, subjects: Subjects, rows: Sequence[int]) -> Iterator[Job[Comparison[Label]]]:
    """Jobs for queries of so many `rows`."""
    lengths, padded = subjects.lengths[subjects.longest_first] + 1, np.add(rows, _EXTRA_ROWS)
    shares = np.maximum(padded / _ROWS_A_JOB, len(lengths) / _SCORES_A_JOB)
    cuts = np.flatnonzero(np.diff((np.cumsum(shares) - shares) // 1, prepend=-1)).tolist()
    for first, stop in pairwise([*cuts, len(rows)]):
        total = padded[first:stop].sum()
        yield Job(Comparison(label, subjects, range(first, stop)), lengths * total, _GRAIN_LETTERS * total)


def residues_of(sequences: Iterable[str | bytes], kind: str) -> list[bytes]:
    letters = []
    for number, text in enumerate(texts_of(sequences, kind)):
        try:
            letters.append(residues(text))
        except ValueError as error:
            raise ValueError(f"{kind} {number}: {error}") from None
    return letters


def _coded(sequences: Iterable[str | bytes], scoring: Scoring, kind: str) -> Subjects:
    letters = residues_of(sequences, kind)
    return Subjects(scoring.encode(b"".join(letters).upper()), np.cumsum([0, *map(len, letters)]), scoring)


def local_scores(
    queries: Iterable[str | bytes],
    targets: Iterable[str | bytes],
    matrix: StrPath = "BLOSUM62",
    gap_open: int | None = None,
    gap_extend: int | None = None,
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> NDArray[np.int32]:
    """The Smith-Waterman score [query, target] of each pair, as given and with no masking.

    Parameters
    ----------
    matrix
        A BLOSUM or PAM by name, "DNA" (+2 and -3), or a file in NCBI's format.
    gap_open, gap_extend
        A gap of k residues costs gap_open + k * gap_extend. BLAST's by default: 11 and 1 for BLOSUM62.
    """
    scoring = load_scoring(matrix, gap_open, gap_extend)
    asked, held = _coded(queries, scoring, "query"), _coded(targets, scoring, "target")
    scores = np.zeros((len(asked.lengths), len(held.lengths)), np.int32)
    rows = asked.lengths.tolist()

    def jobs(device: Device) -> Iterator[Job[Comparison[int]]]:
        cuts = np.flatnonzero(np.diff(held.starts[:-1] // block_letters(device), prepend=-1)).tolist()
        for first, stop in pairwise([*cuts, len(held.lengths)]):
            starts = held.starts[first : stop + 1]
            block = Subjects(held.codes[starts[0] : starts[-1]], starts - starts[0], scoring)
            yield from comparisons(first, block, rows)

    def compute(work: Comparison[int], items: slice, worker: Device) -> None:
        chosen, numbers = work.subjects.longest_first[items], work.queries
        found = work.subjects.on(worker).all_scores([asked[number] for number in numbers], chosen)
        scores[numbers.start : numbers.stop, work.label + chosen] = found

    with use(device, threads, len(asked.codes) * len(held.codes) / CELLS_A_SECOND.thread) as chosen:
        for _ in share_work(compute, jobs(chosen), [chosen], CELLS_A_SECOND, label="Aligning"):
            pass
    return scores
