"""The workflow's jobs for a search: a shard, and the hits."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warploci.align.hits import write_hits
from warploci.align.search import Found, Options, scan_database, set_up
from warploci.device.select import Device
from warploci.formats.output import StrPath, atomic_path

logger = logging.getLogger(__name__)


def run_shard(
    queries: StrPath,
    database: StrPath,
    options: Mapping[str, Any],
    shard: tuple[int, int],
    part: StrPath,
    threads: int,
) -> None:
    found = scan_database(set_up(queries, Options(**options)), database, Device(threads), shard)
    with atomic_path(part) as partial:
        np.savez(partial, hits=found.hits, letters=found.letters)


def _read_part(path: StrPath) -> Found:
    with np.load(path) as arrays:
        return Found(arrays["hits"], int(arrays["letters"]))


def run_search(
    queries: StrPath,
    database: StrPath,
    options: Mapping[str, Any],
    parts: Sequence[StrPath],
    table: StrPath,
    fasta: StrPath,
    pairwise: StrPath | None = None,
    *,
    threads: int,
) -> None:
    """If `run_shard` has scanned the database, its `parts` are only merged and aligned."""
    search, device = set_up(queries, Options(**options)), Device(threads)
    shards = list(map(_read_part, parts)) or [scan_database(search, database, device)]
    Path(table).with_suffix(".txt").unlink(missing_ok=True)  # the alignments of an earlier search
    hits = write_hits(search, shards, database, device, table, fasta, pairwise)
    logger.info(
        "%d hits for %d of %d queries", len(hits), len({hit.qseqid for hit in hits}), len(search.queries)
    )
