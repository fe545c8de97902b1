"""The first pass of a search: each query's best subjects, as the database streams by."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.leaders import Leaders, Origins, least_scores
from warploci.align.queries import Search, check_kind
from warploci.align.resuming import Frontier
from warploci.align.scores import CELLS_A_SECOND, Comparison, Subjects, block_letters, comparisons
from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.device.sharing import Job, share_work
from warploci.formats.checkpoints import Checkpoint
from warploci.formats.fasta import Batch, stream_batches
from warploci.formats.output import StrPath

_READ_AHEAD_BYTES = 1 << 28


class Found(NamedTuple):
    hits: NDArray[np.void]
    size: NDArray[np.int64]  # the database's letters and sequences


class _Coded(NamedTuple):
    number: int
    size_so_far: NDArray[np.int64]
    codes: NDArray[np.uint8]
    lengths: NDArray[np.int64]


def _blocks(batches: Iterable[_Coded], letters: int) -> Iterator[list[_Coded]]:
    held: list[_Coded] = []
    for batch in batches:
        if held and sum(len(each.codes) for each in (*held, batch)) > letters:
            yield held
            held = []
        held.append(batch)
    if held:
        yield held


def _jobs(search: Search, blocks: Iterable[list[_Coded]]) -> Iterator[Job[Comparison[Origins]]]:
    rows, screened_at = [len(query.letters) * len(query.strands) for query in search.queries], 0
    for block in blocks:
        numbers, sizes, codes, lengths = zip(*block, strict=True)
        if sizes[0][0] > 2 * screened_at:
            least, screened_at = least_scores(search, sizes[0]), sizes[0][0]
        origins = Origins(
            np.concatenate(
                [(n << 32) + np.arange(len(own)) for n, own in zip(numbers, lengths, strict=True)]
            ),
            np.transpose(sizes).repeat(list(map(len, lengths)), axis=1),
            least,
        )
        starts = np.cumulative_sum(np.concatenate(lengths), include_initial=True)
        subjects = Subjects(np.concatenate(codes) if len(codes) > 1 else codes[0], starts, search.scoring)
        yield from comparisons(origins, subjects, rows)


def cpu_seconds(search: Search, database: StrPath) -> float:
    """Roughly, on one core."""
    rows = sum(len(codes) for query in search.queries for codes in query.strands)
    return rows * Path(database).stat().st_size / CELLS_A_SECOND.thread


def scan_database(
    search: Search,
    database: StrPath,
    device: Device,
    shard: tuple[int, int] = (0, 1),
    checkpoint: Checkpoint | None = None,
) -> Found:
    """One shard of so many has every so manieth batch."""
    size, leaders = np.zeros(2, np.int64), Leaders(search)
    checkpoint = checkpoint or Checkpoint()
    frontier = Frontier(leaders, checkpoint)

    def own_batches() -> Iterator[tuple[Batch, NDArray]]:
        for batch in stream_batches(database):
            size[:] += batch.size
            if batch.number % shard[1] == shard[0] and batch.number >= frontier.first_batch:
                yield batch, size.copy()

    def coded(task: tuple[Batch, NDArray]) -> _Coded:
        (number, (letters, _), _), sequences = task[0], task[0].read()
        if not number:
            check_kind(database, sequences, search.scoring)
        return _Coded(
            number, task[1], search.scoring.encode(sequences.letters[:letters]), np.diff(sequences.starts)
        )

    batches = map_batches(
        coded,
        own_batches(),
        Device(device.threads),
        label="Reading",
        batch_bytes=lambda task: 2 * task[0].size[0],
        budget_bytes=_READ_AHEAD_BYTES,
    )
    with closing(batches), checkpoint.keeping(frontier.saved):  # type: ignore[type-var]
        jobs = frontier.unfinished(_jobs(search, _blocks(batches, block_letters(device))))
        for compared in share_work(frontier.compare, jobs, [device], CELLS_A_SECOND, label="Searching"):
            frontier.advance(*compared)
    return Found(np.concatenate(leaders.hits), size)
