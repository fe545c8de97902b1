"""A search's queries and settings."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.masking import low_complexity, tandem_repeats
from warploci.align.scoring import DNA_MATRIX, Scoring, load_scoring
from warploci.align.statistics import Statistics, statistics_of
from warploci.errors import InputError, some
from warploci.formats.alphabets import looks_like_dna, reverse_complement
from warploci.formats.fasta import BATCH_LETTERS, Sequences, stream_batches
from warploci.formats.output import StrPath

logger = logging.getLogger(__name__)

LONGEST_QUERY = 1_000_000
_ONE_KIND = "Queries, database and `matrix` must be of one kind; nothing is translated."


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
    decoys: list[NDArray[np.uint8]]  # with its composition and repeats, but no other likeness
    most_lost: int  # by masking, of any score


class Search(NamedTuple):
    queries: list[Query]
    scoring: Scoring
    statistics: Statistics
    options: Options


def check_kind(path: StrPath, sequences: Sequences, scoring: Scoring) -> None:
    if (is_dna := looks_like_dna(sequences.letters[:BATCH_LETTERS])) is not None and is_dna != scoring.is_dna:
        found, wanted = ("DNA", "protein") if is_dna else ("protein", "DNA")
        raise InputError(path, f"looks like {found}, but the search is for {wanted}", _ONE_KIND)


def _query(path: StrPath, name: str, letters: bytes, scoring: Scoring, masks: bool) -> Query:
    if len(letters) > LONGEST_QUERY:
        raise InputError(
            path,
            f"has {len(letters):,} residues",
            f"Cut it into parts of at most {LONGEST_QUERY:,}.",
            repr(name),
        )
    if scoring.is_dna and (odd := re.search(b"[EFLPQ]", letters)):
        raise InputError(path, f"has {odd[0].decode()!r}, but the search is for DNA", _ONE_KIND, repr(name))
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
    losses = (scoring.matrix - scoring.matrix[scoring.codes[0]].astype(int)).max(axis=1).clip(0)
    most_lost = max(
        int(losses[codes[codes != own]].sum()) for codes, own in zip(strands, masked, strict=True)
    )
    if not most_lost:
        return Query(name, letters, strands, [], [], 0)
    decoys = [
        np.append(codes[::-1], codes[tandem_repeats(codes) & (codes != own)])
        for codes, own in zip(strands, masked, strict=True)
    ]
    return Query(name, letters, strands, masked, decoys, most_lost)


def set_up(path: StrPath, database: StrPath, options: Options) -> Search:
    """Read the queries. With no matrix they decide between BLOSUM62 and DNA's, or else the database does."""
    if not (options.max_hits >= 1 and options.max_hits % 1 == 0 and options.max_evalue > 0):
        raise ValueError("max_hits must be a whole number from 1, and max_evalue above 0")
    batches, options = (
        [batch.read() for batch in stream_batches(path)],
        replace(options, max_hits=int(options.max_hits)),
    )
    if (is_dna := looks_like_dna(batches[0].letters)) is None:
        is_dna = looks_like_dna(next(stream_batches(database)).read().letters[:BATCH_LETTERS])
    usual = DNA_MATRIX if is_dna else "BLOSUM62"
    scoring = load_scoring(options.matrix or usual, options.gap_open, options.gap_extend)
    check_kind(path, batches[0], scoring)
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
