"""Cutting the genome into shards with about equally many reads."""

import heapq
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pysam

from warploci.formats.bam import Source, open_alignment
from warploci.formats.genome import Genome, Spans, clipped
from warploci.formats.read_stream import STEP

_FILES_PROBED = 4
_PROBES_A_SHARD = 16
_SHORTEST_PIECE = 8 * STEP  # as each piece reads its margins again


def _bytes_before(file: pysam.AlignmentFile, genome: Genome, place: int) -> int | None:
    """How far into the file the first read at or after `place` is, if there is one."""
    (number,), (position,) = genome.locate(np.array([place]))
    for name in genome.names[number:]:
        with suppress(
            ValueError, OSError
        ):  # a contig that the file lacks; damage is reported when it is read
            if next(file.fetch(name, max(position, 0)), None):
                return file.tell() if file.is_cram else file.tell() >> 16
        position = 0
    return None


def shard_bounds(sources: Sequence[Source], genome: Genome, shards: int) -> list[int]:
    """Where each shard starts, and the end, in multiples of STEP. The largest files stand in for all."""
    end = -(-genome.length // STEP)
    if shards == 1:
        return [0, end * STEP]
    sizes = sorted(((Path(source.path).stat().st_size, n) for n, source in enumerate(sources)), reverse=True)
    with ExitStack() as held:
        files = [
            (size, held.enter_context(open_alignment(*sources[n][:2], genome.path)))
            for size, n in sizes[:_FILES_PROBED]
        ]

        def probe(step: int) -> int:
            return sum(_bytes_before(file, genome, step * STEP) or size for size, file in files)

        # The fullest stretch is halved again and again.
        before = {0: 0, end: probe(end)}
        fullest = [(-before[end], 0, end)]
        while fullest and len(before) < _PROBES_A_SHARD * shards:
            _, low, high = heapq.heappop(fullest)
            if (middle := (low + high) // 2) > low:
                before[middle] = probe(middle)
                heapq.heappush(fullest, (before[low] - before[middle], low, middle))
                heapq.heappush(fullest, (before[middle] - before[high], middle, high))
    steps = sorted(before)
    # A file may hold its contigs in another order than the reference.
    totals = np.cumulative_sum(np.maximum(np.diff([before[step] for step in steps]), 1), include_initial=True)
    cuts = np.interp(np.linspace(0, totals[-1], shards + 1), totals, steps)
    return (np.rint(cuts).astype(int) * STEP).tolist()


def cut_pieces(spans: Spans, start: int, stop: int, pieces: int) -> list[tuple[int, int]]:
    """Stretches that tile start:stop, with about equally much of the `spans` in each."""
    spans = clipped(spans, start, stop)
    covered = np.cumulative_sum(spans[:, 1] - spans[:, 0], include_initial=True)
    pieces = max(min(pieces, covered[-1] // _SHORTEST_PIECE), 1)
    shares = covered[-1] * np.arange(1, pieces if len(spans) else 1) // pieces
    numbers = np.searchsorted(covered, shares, "right") - 1
    cuts = sorted({start, stop, *((spans[numbers, 0] + shares - covered[numbers]) // STEP * STEP).tolist()})
    return list(pairwise(cuts))
