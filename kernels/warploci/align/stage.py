"""The workflow's jobs for a search: a shard, and the hits."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warploci.align.hits import write_hits
from warploci.align.queries import Options, set_up
from warploci.align.search import Found, cpu_seconds, scan_database
from warploci.device.select import Device, use
from warploci.formats.checkpoints import checkpoint_beside, job_key
from warploci.formats.earlier_outputs import remove_earlier
from warploci.formats.output import StrPath, atomic_path

logger = logging.getLogger(__name__)


def _key(queries: StrPath, database: StrPath, options: Mapping[str, Any], shard: tuple[int, int]) -> str:
    matrices = [matrix for matrix in [options.get("matrix")] if matrix and Path(matrix).is_file()]
    return job_key(__name__, [queries, database, *matrices], options, shard)


def run_shard(
    queries: StrPath,
    database: StrPath,
    options: Mapping[str, Any],
    shard: tuple[int, int],
    part: StrPath,
    threads: int,
    device: str,
) -> None:
    search = set_up(queries, database, Options(**options))
    with checkpoint_beside(part, _key(queries, database, options, shard)) as checkpoint:
        with use(device, threads, cpu_seconds(search, database) / shard[1]) as chosen:
            found = scan_database(search, database, chosen, shard, checkpoint)
        with atomic_path(part) as partial:
            np.savez(partial, hits=found.hits, size=found.size)


def _read_part(path: StrPath) -> Found:
    with np.load(path) as arrays:
        return Found(arrays["hits"], arrays["size"])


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
    device: str,
) -> None:
    """If `run_shard` has scanned the database, its `parts` are only merged and aligned."""
    search, shards = set_up(queries, database, Options(**options)), list(map(_read_part, parts))
    with checkpoint_beside(table, _key(queries, database, options, (0, 1))) as checkpoint:
        if not shards:
            with use(device, threads, cpu_seconds(search, database)) as chosen:
                shards = [scan_database(search, database, chosen, checkpoint=checkpoint)]
        remove_earlier(table, [".txt"])
        hits = write_hits(search, shards, database, Device(threads), table, fasta, pairwise)
    logger.info(
        "%d hits for %d of %d queries", len(hits), len({hit.qseqid for hit in hits}), len(search.queries)
    )
