"""The first pass of a search: each query's best subjects, as the database streams by."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.masking import low_complexity
from warploci.align.scores import CELLS_A_SECOND, Comparison, Subjects, block_letters, comparisons
from warploci.align.scoring import DNA_MATRIX, Scoring, load_scoring
from warploci.align.statistics import Statistics, statistics_of
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.device.sharing import Job, share_work
from warploci.errors import InputError, some
from warploci.formats.alphabets import looks_like_dna, reverse_complement
from warploci.formats.fasta import BATCH_LETTERS, Batch, Sequences, stream_batches
from warploci.formats.output import StrPath

logger = logging.getLogger(__name__)

LONGEST_QUERY = 1_000_000
# `subject` is the number of its batch, times 2^32, plus its place there.
# Its alignment lies between `start` and `stop`.
HIT = np.dtype(
    [
        ("query", "i4"),
        ("score", "i4"),
        ("subject", "i8"),
        ("length", "i8"),
        ("start", "i8"),
        ("stop", "i8"),
        ("is_reverse", "?"),
    ]
)
_FEWEST_CELLS_FOR_A_CARD, _READ_AHEAD_BYTES = 1e9, 1 << 28
# A hit stands if it keeps this share of its score, or these bits, without the query's low complexity; or if
# the query read backward, which has the same composition and repeats, gets under this share of it.
_KEPT_SHARE, _KEPT_BITS, _BACKWARD_SHARE = 0.75, 45, 0.6


@dataclass(frozen=True)
class Options:
    """`search_database` explains each."""

    matrix: StrPath | None = None
    gap_open: int | None = None
    gap_extend: int | None = None
    max_hits: int = 500
    max_evalue: float = 10
    filter_low_complexity: bool = True


class Query(NamedTuple):
    """`strands` has its codes and, for DNA, those of its reverse complement. `masked` may be empty."""

    name: str
    letters: bytes
    strands: list[NDArray[np.uint8]]
    masked: list[NDArray[np.uint8]]


class Search(NamedTuple):
    queries: list[Query]
    scoring: Scoring
    statistics: Statistics
    options: Options


class Found(NamedTuple):
    hits: NDArray[np.void]
    size: NDArray[np.int64]  # the letters and the sequences that were searched


def _check_kind(path: StrPath, sequences: Sequences, scoring: Scoring) -> None:
    if (is_dna := looks_like_dna(sequences.letters[:BATCH_LETTERS])) is not None and is_dna != scoring.is_dna:
        found, wanted = ("DNA", "protein") if is_dna else ("protein", "DNA")
        remedy = "Queries, database and matrix must be of one kind; nothing is translated."
        raise InputError(path, f"looks like {found}, but the search is for {wanted}", remedy)


def _query(path: StrPath, name: str, letters: bytes, scoring: Scoring, masks: bool) -> Query:
    if len(letters) > LONGEST_QUERY:
        raise InputError(
            path,
            f"has {len(letters):,} residues",
            f"Cut it into parts of at most {LONGEST_QUERY:,}.",
            repr(name),
        )
    strands = [scoring.encode(each) for each in (letters, reverse_complement(letters))[: 1 + scoring.is_dna]]
    is_low = low_complexity(strands[0], scoring.is_dna) if masks else np.zeros(1, bool)
    if is_low.mean() > 0.8:
        logger.warning(
            "%r is nearly all of low complexity, so it may get no hits. See `filter_low_complexity`", name
        )
    masked = [
        np.where(mask, scoring.codes[0], codes)
        for codes, mask in zip(strands, (is_low, is_low[::-1]), strict=False)
    ]
    return Query(name, letters, strands, masked if is_low.any() else [])


def set_up(path: StrPath, options: Options) -> Search:
    """Read the queries. With no matrix, they decide between BLOSUM62 and that for DNA."""
    if options.max_hits < 1 or not options.max_evalue > 0:
        raise ValueError("max_hits and max_evalue must be above 0")
    batches = [batch.read() for batch in stream_batches(path)]
    usual = DNA_MATRIX if looks_like_dna(batches[0].letters) else "BLOSUM62"
    scoring = load_scoring(options.matrix or usual, options.gap_open, options.gap_extend)
    _check_kind(path, batches[0], scoring)
    queries = [
        _query(path, batch.name(n), batch.text(n).encode(), scoring, options.filter_low_complexity)
        for batch in batches
        for n in range(len(batch.headers))
    ]
    if repeated := [name for name, count in Counter(query.name for query in queries).items() if count > 1]:
        logger.warning(
            "%s: queries share the names %s. Their hits are in the queries' order", path, some(repeated)
        )
    return Search(queries, scoring, statistics_of(scoring), options)


class _Coded(NamedTuple):
    number: int
    codes: NDArray[np.uint8]
    lengths: NDArray[np.int64]


class _Origins(NamedTuple):
    """Of each subject in a block: its name in a HIT, and the size of the batch that it came in."""

    subjects: NDArray[np.int64]
    batch_sizes: NDArray[np.int64]


def _block(batches: list[_Coded], scoring: Scoring) -> tuple[_Origins, Subjects]:
    numbers, codes, lengths = zip(*batches, strict=True)
    origins = _Origins(
        np.concatenate([(n << 32) + np.arange(len(own)) for n, own in zip(numbers, lengths, strict=True)]),
        np.repeat([list(map(len, each)) for each in (codes, lengths)], list(map(len, lengths)), axis=1),
    )
    starts = np.cumulative_sum(np.concatenate(lengths), include_initial=True)
    return origins, Subjects(np.concatenate(codes) if len(codes) > 1 else codes[0], starts, scoring)


def _blocks(batches: Iterable[_Coded], letters: int, scoring: Scoring) -> Iterator[tuple[_Origins, Subjects]]:
    held: list[_Coded] = []
    for batch in batches:
        if held and sum(len(each.codes) for each in (*held, batch)) > letters:
            yield _block(held, scoring)
            held = []
        held.append(batch)
    if held:
        yield _block(held, scoring)


def _stand(
    search: Search, query: Query, work: Comparison[_Origins], chosen: NDArray, scores: NDArray, worker: Device
) -> NDArray[np.bool_]:
    """Which of these subjects' scores do not rest on the query's low complexity."""

    def rescored(strands: list[NDArray[np.uint8]], which: NDArray) -> NDArray:
        is_large = lengths[which].sum() * len(query.letters) > _FEWEST_CELLS_FOR_A_CARD
        subjects = work.subjects.on(worker) if is_large else work.subjects
        return subjects.all_scores(strands, chosen[which]).max(axis=0)  # type: ignore[no-any-return]

    # A hit that is too weak even for a database of its own batch is never reported, and needs no check.
    lengths, size = work.subjects.lengths[chosen], work.label.batch_sizes[:, chosen]
    evalues = search.statistics.evalues(scores, len(query.letters), lengths, *size)
    doubted, stands = np.flatnonzero(evalues <= search.options.max_evalue), np.ones(len(chosen), bool)
    if len(doubted):
        left = rescored(query.masked, doubted)
        doubted = doubted[
            (left < _KEPT_SHARE * scores[doubted]) & (search.statistics.bits(left) < _KEPT_BITS)
        ]
    if len(doubted):
        backward = rescored([codes[::-1].copy() for codes in query.strands], doubted)
        stands[doubted] = backward < _BACKWARD_SHARE * scores[doubted]
    return stands


def best_of(hits: NDArray[np.void], most: int) -> NDArray[np.void]:
    """By query, then falling score, then the database's order."""
    hits = hits[np.lexsort((hits["subject"], -hits["score"], hits["query"]))]
    return hits[np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"]) < most]


class _Leaders:
    """Each query's best hits so far. They come out the same whatever the order of the comparisons."""

    def __init__(self, search: Search) -> None:
        self._search, self._most, self._merging = search, search.options.max_hits, threading.Lock()
        self.hits = [np.zeros(0, HIT)] * len(search.queries)
        self._least_scores = [1] * len(search.queries)

    def _contenders(
        self, number: int, work: Comparison[_Origins], chosen: NDArray, scores: NDArray, worker: Device
    ) -> NDArray[np.intp]:
        query, most = self._search.queries[number], self._most
        places = np.flatnonzero(scores >= self._least_scores[number])
        kept, wanted = places[:0], most
        while len(places) and len(kept) < most:
            # Ties come along, as the database's order decides them.
            is_next = scores[places] >= np.partition(scores[places], -min(wanted, len(places)))[-wanted:][0]
            best, places, wanted = places[is_next], places[~is_next], 2 * wanted
            if query.masked:
                best = best[_stand(self._search, query, work, chosen[best], scores[best], worker)]
            kept = np.append(kept, best)
        return kept

    def compare(self, work: Comparison[_Origins], items: slice, worker: Device) -> None:
        chosen = work.subjects.longest_first[items]
        strands = [codes for number in work.queries for codes in self._search.queries[number].strands]
        pieces = work.subjects.on(worker).pieces(strands, chosen)
        of_pieces = pieces.stretches.scores(strands)
        of_subjects, sides = pieces.best(of_pieces), len(strands) // len(work.queries)
        for row, number in zip(range(0, len(strands), sides), work.queries, strict=True):
            scores = np.maximum(of_subjects[row], of_subjects[row + sides - 1])
            if not len(kept := self._contenders(number, work, chosen, scores, worker)):
                continue
            hits = np.zeros(len(kept), HIT)
            hits["query"], hits["score"] = number, scores[kept]
            hits["is_reverse"] = scores[kept] > of_subjects[row, kept]
            hits["subject"], hits["length"] = (
                work.label.subjects[chosen[kept]],
                work.subjects.lengths[chosen[kept]],
            )
            hits["stop"] = hits["length"]
            for n in np.flatnonzero(pieces.bounds[kept + 1] - pieces.bounds[kept] > 1):
                hits["start"][n], hits["stop"][n] = pieces.best_span(
                    of_pieces[row + hits["is_reverse"][n]], kept[n]
                )
            with self._merging:
                self.hits[number] = best = best_of(np.concatenate([self.hits[number], hits]), self._most)
                self._least_scores[number] = best["score"][-1] if len(best) == self._most else 1


def cpu_seconds(search: Search, database: StrPath) -> float:
    """Roughly, on one core."""
    rows = sum(len(codes) for query in search.queries for codes in query.strands)
    return rows * Path(database).stat().st_size / CELLS_A_SECOND.thread


def scan_database(
    search: Search, database: StrPath, device: Device, shard: tuple[int, int] = (0, 1)
) -> Found:
    """One shard of so many has every so manieth batch."""
    rows, leaders, sizes = (
        [len(each.letters) * len(each.strands) for each in search.queries],
        _Leaders(search),
        [],
    )

    def coded(batch: Batch) -> _Coded:
        sequences = batch.read()
        if not batch.number:
            _check_kind(database, sequences, search.scoring)
        sizes.append((sequences.starts[-1], len(sequences.headers)))
        return _Coded(
            batch.number,
            search.scoring.encode(sequences.letters[: sequences.starts[-1]]),
            np.diff(sequences.starts),
        )

    def jobs(batches: Iterable[_Coded]) -> Iterator[Job[Comparison[_Origins]]]:
        for block in _blocks(batches, block_letters(device), search.scoring):
            yield from comparisons(*block, rows)

    batches = map_batches(
        coded,
        (batch for batch in stream_batches(database) if batch.number % shard[1] == shard[0]),
        Device(device.threads),
        label="Reading",
        batch_bytes=lambda batch: 2 * batch.size,
        budget_bytes=_READ_AHEAD_BYTES,
    )
    with closing(batches):  # type: ignore[type-var]
        for _ in share_work(leaders.compare, jobs(batches), [device], CELLS_A_SECOND, label="Searching"):
            pass
    return Found(np.concatenate(leaders.hits), sum(sizes, np.zeros(2, np.int64)))
