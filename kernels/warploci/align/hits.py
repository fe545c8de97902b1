"""The second pass of a search: aligning the best hits, and writing them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align import pair
from warploci.align.search import Found, Query, Search, best_of
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.formats.alphabets import reverse_complement
from warploci.formats.fasta import Sequences, stream_sequences
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.results import encode_rows

_HITS_A_TASK, _WIDTH, _GAP = 100, 60, ord("-")
_FORMATS = ("{}", "{}", "{:.3f}", *["{}"] * 7, "{:.3g}", "{:.1f}")


class Hit(NamedTuple):
    """BLAST's 12 columns, and the raw score. Places count from 1, and fall on a subject's other strand."""

    qseqid: str
    sseqid: str
    pident: float
    length: int
    mismatch: int
    gapopen: int
    qstart: int
    qend: int
    sstart: int
    send: int
    evalue: float
    bitscore: float
    score: int
    query_row: str  # the two aligned, if that was asked for
    subject_row: str


def _aligned(
    search: Search,
    query: Query,
    profile: pair.Profile,
    hit: np.void,
    batch: Sequences,
    figures: NDArray,
    keeps_rows: bool,
) -> Hit:
    place, is_reverse, encode = (
        int(hit["subject"]) & 0xFFFFFFFF,
        bool(hit["is_reverse"]),
        search.scoring.encode,
    )
    subject = batch.letters[batch.starts[place] : batch.starts[place + 1]].tobytes()
    score, query_start, subject_start, steps = pair.best_path(profile, encode(subject), int(hit["score"]))
    rows, ends = np.full((2, len(steps)), _GAP, np.uint8), []
    own = reverse_complement(query.letters) if is_reverse else query.letters
    for row, letters, start, lacking in zip(
        rows, (own, subject), (query_start, subject_start), (pair.DELETED, pair.INSERTED), strict=True
    ):
        ends.append(start + int(np.count_nonzero(steps != lacking)))
        row[steps != lacking] = np.frombuffer(letters[start : ends[-1]], np.uint8)
    texts, places = [row.tobytes() for row in rows], (query_start + 1, ends[0], subject_start + 1, ends[1])
    if is_reverse:
        texts = list(map(reverse_complement, texts))
        places = (len(own) - ends[0] + 1, len(own) - query_start, ends[1], subject_start + 1)
    matched = steps == pair.MATCHED
    same = np.count_nonzero(matched & (search.scoring.codes[rows[0]] == search.scoring.codes[rows[1]]))
    opened = np.count_nonzero(~matched[1:] & (steps[1:] != steps[:-1]))
    counts = float(100 * same / len(steps)), len(steps), int(np.count_nonzero(matched) - same), int(opened)
    query_row, subject_row = (text.decode() * keeps_rows for text in texts)
    evalue, bits = figures.tolist()
    return Hit(query.name, batch.name(place), *counts, *places, evalue, bits, score, query_row, subject_row)


def align_hits(
    search: Search,
    shards: Sequence[Found],
    database: StrPath,
    device: Device,
    fasta: IO[str] | None,
    keeps_rows: bool,
) -> list[Hit]:
    """The hits within `max_evalue`. Their subjects go to `fasta` once each, in the database's order."""
    hits = best_of(np.concatenate([found.hits for found in shards]), search.options.max_hits)
    lengths = np.array([len(query.letters) for query in search.queries])[hits["query"]]
    evalues = search.statistics.evalues(
        hits["score"], lengths, hits["length"], sum(found.letters for found in shards)
    )
    figures = np.stack([evalues, search.statistics.bits(hits["score"])], axis=1)
    wanted = np.flatnonzero(evalues <= search.options.max_evalue)
    wanted = wanted[np.argsort(hits["subject"][wanted] >> 32, kind="stable")]
    homes = hits["subject"][wanted] >> 32

    def tasks() -> Iterator[tuple[Sequences, NDArray]]:
        for number, batch in stream_sequences(database, set(homes.tolist()).__contains__):
            own = wanted[slice(*np.searchsorted(homes, [number, number + 1]))]
            if fasta:
                places = np.unique(hits["subject"][own] & 0xFFFFFFFF).tolist()
                fasta.writelines(f">{batch.headers[n].as_py()}\n{batch.text(n)}\n" for n in places)
            yield from (
                (batch, own[first : first + _HITS_A_TASK]) for first in range(0, len(own), _HITS_A_TASK)
            )

    def compute(task: tuple[Sequences, NDArray]) -> dict[int, Hit]:
        found: dict[int, Hit] = {}
        for (number, strand), rows in groupby(
            task[1].tolist(), lambda n: (hits["query"][n], hits["is_reverse"][n])
        ):
            query = search.queries[number]
            profile = pair.profile_of(query.strands[int(strand)], search.scoring)
            found |= {
                n: _aligned(search, query, profile, hits[n], task[0], figures[n], keeps_rows) for n in rows
            }
        return found

    aligned = map_batches(
        compute, tasks(), device, label="Aligning hits", batch_bytes=lambda task: len(task[0].letters)
    )
    return [hit for _, hit in sorted(each for found in aligned for each in found.items())]


def _pairwise_lines(hit: Hit, search: Search) -> Iterator[str]:
    yield f"Query {hit.qseqid}, subject {hit.sseqid}\n"
    yield f"Score {hit.bitscore:.1f} bits ({hit.score}), E {hit.evalue:.2g}, "
    yield f"identity {hit.pident:.0f}% of {hit.length}\n\n"
    one, other = (search.scoring.encode(row.encode()) for row in (hit.query_row, hit.subject_row))
    is_alike = (search.scoring.matrix[one, other] > 0).tolist()
    marks = "".join(
        " " if "-" in (a, b) else "|" if a == b else " +"[alike]
        for a, b, alike in zip(hit.query_row, hit.subject_row, is_alike, strict=True)
    )
    places, signs = [hit.qstart, hit.sstart], (1, 1 if hit.send >= hit.sstart else -1)
    for first in range(0, hit.length, _WIDTH):
        lines = []
        for side, (label, row) in enumerate((("Query", hit.query_row), ("Sbjct", hit.subject_row))):
            part, start = row[first : first + _WIDTH], places[side]
            places[side] += signs[side] * (len(part) - part.count("-"))
            lines.append(f"{label} {start:<10} {part} {places[side] - signs[side]}\n")
        yield from (lines[0], f"{'':17}{marks[first : first + _WIDTH]}\n", lines[1], "\n")


def write_hits(
    search: Search,
    shards: Sequence[Found],
    database: StrPath,
    device: Device,
    table: StrPath | None,
    fasta: StrPath | None,
    pairwise: StrPath | None,
) -> list[Hit]:
    """Align the hits, and write those of the files that are named."""
    with ExitStack() as held:

        def opened(path: StrPath | None) -> IO[str] | None:
            return (
                held.enter_context(Path(held.enter_context(atomic_path(path))).open("w", encoding="utf-8"))
                if path
                else None
            )

        table_file, fasta_file, pairwise_file = map(opened, (table, fasta, pairwise))
        hits = align_hits(search, shards, database, device, fasta_file, pairwise is not None)
        if table_file and hits:
            columns = ([form.format(hit[n]) for hit in hits] for n, form in enumerate(_FORMATS))
            table_file.write(encode_rows(list(columns), compress=False).decode())
        if pairwise_file:
            pairwise_file.writelines(line for hit in hits for line in _pairwise_lines(hit, search))
    return hits
