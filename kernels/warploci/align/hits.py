"""The second pass of a search: aligning the best hits, and writing them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from warploci.align import pair
from warploci.align.leaders import best_of
from warploci.align.queries import Search
from warploci.align.search import Found
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.formats.alphabets import reverse_complement
from warploci.formats.fasta import Sequences, stream_batches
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


def _rows(query: bytes, subject: NDArray, path: np.void, steps: NDArray, is_reverse: bool) -> list[str]:
    own = np.frombuffer(reverse_complement(query) if is_reverse else query, np.uint8)
    rows = np.full((2, len(steps)), _GAP, np.uint8)
    rows[0, steps != pair.DELETED] = own[path["query_start"] : path["query_stop"]]
    rows[1, steps != pair.INSERTED] = subject[path["subject_start"] : path["subject_stop"]]
    return [(reverse_complement(row.tobytes()) if is_reverse else row.tobytes()).decode() for row in rows]


def _aligned(
    search: Search, hits: NDArray, figures: NDArray, batch: Sequences, keeps_rows: bool
) -> list[Hit]:
    """Hits in one batch, with the E-value and bit score of each."""
    queries, places = [search.queries[n] for n in hits["query"].tolist()], hits["subject"] & 0xFFFFFFFF
    is_reverse, firsts = hits["is_reverse"], (batch.starts[places] + hits["start"]).tolist()
    strands = [query.strands[side] for query, side in zip(queries, is_reverse.tolist(), strict=True)]
    stops = (batch.starts[places] + hits["stop"]).tolist()
    subjects = [batch.letters[first:stop] for first, stop in zip(firsts, stops, strict=True)]
    bounds = (np.cumsum([0, *map(len, each)]) for each in (strands, subjects))
    spans = np.array([side for each in bounds for side in (each[:-1], each[1:])])
    codes = np.concatenate(strands), search.scoring.encode(np.concatenate(subjects))
    paths, steps = pair.best_paths(*codes, spans, hits["score"].copy(), search.scoring, keeps_rows)
    on_query = np.array([paths["query_start"] + 1, paths["query_stop"]])
    on_subject = np.array([paths["subject_start"] + 1, paths["subject_stop"]]) + hits["start"]
    columns = (
        *(100 * paths["same"] / paths["length"], paths["length"], paths["mismatched"], paths["gaps"]),
        *np.where(is_reverse, spans[1] - spans[0] + 1 - on_query[::-1], on_query),
        *np.where(is_reverse, on_subject[::-1], on_subject),
        *(*figures.T, hits["score"]),
    )
    names = [header.split()[0] for header in batch.headers.take(places).to_pylist()]
    return [
        Hit(
            queries[n].name,
            names[n],
            *row,
            *(
                _rows(queries[n].letters, subjects[n], paths[n], steps[n], is_reverse[n])
                if keeps_rows
                else ("", "")
            ),
        )
        for n, row in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]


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
    evalues = search.statistics.evalues(hits["score"], lengths, hits["length"], *shards[0].size)
    figures = np.stack([evalues, search.statistics.bits(hits["score"])], axis=1)
    wanted = np.flatnonzero(evalues <= search.options.max_evalue)
    wanted = wanted[np.argsort(hits["subject"][wanted] >> 32, kind="stable")]
    homes = hits["subject"][wanted] >> 32

    def tasks() -> Iterator[tuple[Sequences, NDArray]]:
        for unread in stream_batches(database):
            own = wanted[slice(*np.searchsorted(homes, [unread.number, unread.number + 1]))]
            if not len(own):
                continue
            batch = unread.read()
            if fasta:
                places = np.unique(hits["subject"][own] & 0xFFFFFFFF).tolist()
                fasta.writelines(f">{batch.headers[n].as_py()}\n{batch.text(n)}\n" for n in places)
            yield from (
                (batch, own[first : first + _HITS_A_TASK]) for first in range(0, len(own), _HITS_A_TASK)
            )

    def compute(task: tuple[Sequences, NDArray]) -> dict[int, Hit]:
        batch, own = task
        return dict(
            zip(own.tolist(), _aligned(search, hits[own], figures[own], batch, keeps_rows), strict=True)
        )

    aligned = map_batches(
        compute,
        tasks(),
        Device(device.threads),
        label="Aligning hits",
        batch_bytes=lambda task: len(task[0].letters),
    )
    return [hit for _, hit in sorted(each for found in aligned for each in found.items())]


def _pairwise_lines(hit: Hit, search: Search) -> Iterator[str]:
    yield f"Query {hit.qseqid}, subject {hit.sseqid}\n"
    yield f"Score {hit.bitscore:.1f} bits ({hit.score}), E {hit.evalue:.2g}, "
    yield f"identity {hit.pident:.0f}% of {hit.length}\n\n"
    one, other = (search.scoring.encode(row.encode()) for row in (hit.query_row, hit.subject_row))
    kinds = np.where(one == other, 2, search.scoring.matrix[one, other] > 0).tolist()
    marks = "".join(
        " " if "-" in both else " +|"[kind]
        for kind, *both in zip(kinds, hit.query_row, hit.subject_row, strict=True)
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
                held.enter_context(xopen(held.enter_context(atomic_path(path)), "wt", threads=0))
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
