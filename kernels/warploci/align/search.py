"""The first pass of a search: each query's best subjects, as the database streams by."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.masking import low_complexity
from warploci.align.scores import Subjects, query_ranges
from warploci.align.scoring import DNA_MATRIX, Scoring, load_scoring
from warploci.align.statistics import Statistics, statistics_of
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.errors import InputError, some
from warploci.formats.alphabets import looks_like_dna, reverse_complement
from warploci.formats.fasta import Sequences, stream_sequences
from warploci.formats.output import StrPath

logger = logging.getLogger(__name__)

LONGEST_QUERY = 1_000_000
# `subject` is the number of its batch, times 2^32, plus its place there.
HIT = np.dtype([("query", "i4"), ("score", "i4"), ("subject", "i8"), ("length", "i8"), ("is_reverse", "?")])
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
    letters: int  # that were searched


def _check_kind(path: StrPath, sequences: Sequences, scoring: Scoring) -> None:
    if (is_dna := looks_like_dna(sequences.letters)) is not None and is_dna != scoring.is_dna:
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
    is_low = low_complexity(strands[0], scoring.is_dna) & masks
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
    batches = [batch for _, batch in stream_sequences(path)]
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


def _best_in_batch(search: Search, number: int, subjects: Subjects, floor: int) -> NDArray[np.void]:
    """Those above `floor`, with their places in the batch for subjects."""
    query, most = search.queries[number], search.options.max_hits
    by_strand = [subjects.scores(codes) for codes in query.strands]
    scores, above = np.max(by_strand, axis=0), np.flatnonzero(np.max(by_strand, axis=0) > floor)
    ranked = above[np.argsort(-scores[above], kind="stable")]
    kept, checked = ranked[: 0 if query.masked else most], 0
    while query.masked and len(kept) < most and checked < len(ranked):
        chosen = ranked[checked : 2 * checked + most]
        left = np.max([subjects.scores(codes, chosen)[chosen] for codes in query.masked], axis=0)
        stands = (left >= _KEPT_SHARE * scores[chosen]) | (search.statistics.bits(left) >= _KEPT_BITS)
        doubted = chosen[~stands]
        backward = np.max(
            [subjects.scores(codes[::-1].copy(), doubted)[doubted] for codes in query.strands], axis=0
        )
        stands[~stands] = backward < _BACKWARD_SHARE * scores[doubted]
        kept, checked = np.append(kept, chosen[stands])[:most], checked + len(chosen)
    hits = np.zeros(len(kept), HIT)
    hits["query"], hits["score"], hits["subject"], hits["length"] = (
        number,
        scores[kept],
        kept,
        subjects.lengths[kept],
    )
    hits["is_reverse"] = scores[kept] > by_strand[0][kept]
    return hits


def best_of(hits: NDArray[np.void], most: int) -> NDArray[np.void]:
    """By query, then falling score, then the database's order."""
    hits = hits[np.lexsort((hits["subject"], -hits["score"], hits["query"]))]
    return hits[np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"]) < most]


def scan_database(
    search: Search, database: StrPath, device: Device, shard: tuple[int, int] = (0, 1)
) -> Found:
    """One shard of so many has every so manieth batch."""
    lengths, most = (
        [len(query.letters) * len(query.strands) for query in search.queries],
        search.options.max_hits,
    )
    best, sizes = [np.zeros(0, HIT)] * len(lengths), []

    def tasks() -> Iterator[tuple[int, Subjects, range]]:
        for number, batch in stream_sequences(database, lambda number: number % shard[1] == shard[0]):
            if not number:
                _check_kind(database, batch, search.scoring)
            subjects = Subjects(search.scoring.encode(batch.letters), batch.starts, search.scoring)
            sizes.append(int(batch.starts[-1]))
            yield from ((number, subjects, numbers) for numbers in query_ranges(lengths, sizes[-1]))

    def compute(task: tuple[int, Subjects, range]) -> list[NDArray[np.void]]:
        batch, subjects, numbers = task
        # What is known so far is from earlier batches, which win ties, so the floor changes no result.
        found = [_best_in_batch(search, n, subjects, best[n]["score"][most - 1 :].sum()) for n in numbers]
        for hits in found:
            hits["subject"] += batch << 32
        return found

    for found in map_batches(
        compute, tasks(), device, label="Searching", batch_bytes=lambda task: 2 * len(task[1].codes)
    ):
        for hits in filter(len, found):
            best[hits["query"][0]] = best_of(np.concatenate([best[hits["query"][0]], hits]), most)
    return Found(np.concatenate(best), sum(sizes))
