"""Searching a database from Python."""

from pathlib import Path

from warploci.align.hits import Hit, write_hits
from warploci.align.queries import Options, set_up
from warploci.align.search import cpu_seconds, scan_database
from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats.output import StrPath


def search_database(
    queries: StrPath,
    database: StrPath,
    table: StrPath | None = None,
    *,
    matrix: StrPath | None = None,
    gap_open: int | None = None,
    gap_extend: int | None = None,
    max_hits: int = Options.max_hits,
    max_evalue: float = Options.max_evalue,
    filter_low_complexity: bool = True,
    fasta: StrPath | None = None,
    pairwise: StrPath | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
) -> list[Hit]:
    """Each query's best subjects by their exact Smith-Waterman score, with one alignment for each.

    Parameters
    ----------
    queries, database
        FASTA, plain or compressed, or what `prepare_database` wrote.
    table, fasta, pairwise
        Files for BLAST's 12 columns, the subjects that were hit, and readable alignments.
    matrix, gap_open, gap_extend
        As for `local_scores`. By default BLOSUM62 or, for DNA queries, +2 and -3 on both strands.
    max_hits, max_evalue
        Each query gets at most `max_hits`, the best, and none above `max_evalue`.
    filter_low_complexity
        Leave out hits that rest on the query's stretches of low complexity.
    """
    for path in filter(None, (table, fasta, pairwise)):
        if Path(path).resolve() in (Path(queries).resolve(), Path(database).resolve()):
            raise InputError(
                path, "is an input, and would be overwritten", "Name another file for the output."
            )
    search = set_up(
        queries, database, Options(matrix, gap_open, gap_extend, max_hits, max_evalue, filter_low_complexity)
    )
    with use(device, threads, cpu_seconds(search, database)) as chosen:
        return write_hits(
            search, [scan_database(search, database, chosen)], database, chosen, table, fasta, pairwise
        )
