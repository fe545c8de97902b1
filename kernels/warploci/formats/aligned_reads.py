"""Aligned reads in flat arrays, and the ways to read and change their alignments."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine

# A read has the bases first_base:stop_base. Those of first_aligned:stop_aligned lie on start:end of the
# reference, and the others are soft clips. `fragment` is a hash that mates share, and `stands_for` counts
# the read and those that sampling left out in its favour.
READ = np.dtype(
    [
        *((name, "i8") for name in ("start", "end", "fragment")),
        *((name, "i8") for name in ("first_base", "first_aligned", "stop_aligned", "stop_base")),
        *((name, "i4") for name in ("first_gap", "stop_gap", "sample", "stands_for")),
        ("mapping_quality", "u1"),
        *((name, "?") for name in ("is_reverse", "is_spliced", "has_mate_near", "follows_mate")),
    ],
    align=True,
)
# Before its base number `offset`, a read skips reference bases, or has bases of its own, or both.
GAP = np.dtype([("offset", "i4"), ("deletes", "i4"), ("inserts", "i4")], align=True)
UNALIGNED = -1
SPARE_BASES = 64  # after the last base, so that a vector may be loaded from any


class AlignedReads(NamedTuple):
    """The rows of `table` point into the other arrays, so choosing or ordering reads moves no base."""

    table: NDArray[np.void]
    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]
    gaps: NDArray[np.void]

    def chosen(self, rows: NDArray[np.intp]) -> "AlignedReads":
        return self._replace(table=self.table.take(rows))

    def unclipped(self) -> NDArray[np.int64]:
        """Each read's span of the reference if its soft clips were aligned too."""
        table = self.table
        head, tail = table["first_aligned"] - table["first_base"], table["stop_base"] - table["stop_aligned"]
        return np.stack([table["start"] - head, table["end"] + tail], axis=1)


@subroutine
def copy_items(source: Any, target: Any) -> None:
    for n in range(len(source)):
        target[n] = source[n]


@kernel(_nrt=False)
def _append(reads: Any, target: Any, used: Any) -> None:
    """Copy reads into `target`, of which `used` counts the reads, bases and gaps so far."""
    for number in range(len(reads.table)):
        target.table[used[0]] = reads.table[number]
        read = target.table[used[0]]
        copy_items(reads.bases[read.first_base : read.stop_base], target.bases[used[1] :])
        copy_items(reads.qualities[read.first_base : read.stop_base], target.qualities[used[1] :])
        copy_items(reads.gaps[read.first_gap : read.stop_gap], target.gaps[used[2] :])
        shift = used[1] - read.first_base
        read.first_base, read.stop_base = read.first_base + shift, read.stop_base + shift
        read.first_aligned, read.stop_aligned = read.first_aligned + shift, read.stop_aligned + shift
        read.first_gap, read.stop_gap = used[2], used[2] + read.stop_gap - read.first_gap
        used[0], used[1], used[2] = used[0] + 1, read.stop_base, read.stop_gap


class ReadBuffer:
    """Reads as they come. `used` counts the reads, bases and gaps that `room` holds so far."""

    def __init__(self, reads: int, bases: int, gaps: int) -> None:
        letters, qualities = np.empty((2, bases + SPARE_BASES), np.uint8)
        self.room = AlignedReads(np.zeros(reads, READ), letters, qualities, np.empty(gaps, GAP))
        self.used = np.zeros(3, np.int64)

    @staticmethod
    def holding(reads: AlignedReads, least_bases: int) -> "ReadBuffer":
        """A copy of the reads, with room for at least half as many more."""
        table = reads.table
        bases = max(least_bases, int(1.5 * (table["stop_base"] - table["first_base"]).sum()))
        gaps = 2 * int((table["stop_gap"] - table["first_gap"]).sum())
        buffer = ReadBuffer(bases // 100 + len(table), bases, bases // 100 + gaps)
        _append(reads, buffer.room, buffer.used)
        return buffer

    @property
    def reads(self) -> AlignedReads:
        count, bases, gaps = self.used
        table, letters, qualities, all_gaps = self.room
        bases += SPARE_BASES
        return AlignedReads(table[:count], letters[:bases], qualities[:bases], all_gaps[:gaps])


def joined(reads: AlignedReads, more: AlignedReads) -> AlignedReads:
    table = more.table.copy()
    for name in ("first_base", "first_aligned", "stop_aligned", "stop_base"):
        table[name] += len(reads.bases)
    for name in ("first_gap", "stop_gap"):
        table[name] += len(reads.gaps)
    return AlignedReads(*map(np.concatenate, zip(reads, more._replace(table=table), strict=True)))  # type: ignore[arg-type]


@subroutine
def block_end(read: Any, gaps: Any, gap: int) -> int:
    """The base after the aligned block that ends at this gap. `read.stop_gap` stands for the read's end."""
    return read.first_base + gaps[gap].offset if gap < read.stop_gap else read.stop_aligned


@subroutine
def base_at(read: Any, gaps: Any, target: int) -> int:
    """The read's first base at or after a position of the reference, soft clips included."""
    base, position = read.first_aligned, read.start
    for gap in range(read.first_gap, read.stop_gap):
        length = block_end(read, gaps, gap) - base
        if target <= position + length:
            break
        base, position = base + length + gaps[gap].inserts, position + length + gaps[gap].deletes
        target = max(target, position)
    return min(max(base + target - position, read.first_base), read.stop_base)


@subroutine
def find_places(read: Any, gaps: Any, places: Any) -> None:
    """The position of each base of the read, soft clips included, or UNALIGNED for an inserted one."""
    done, position = 0, read.start - (read.first_aligned - read.first_base)
    for gap in range(read.first_gap, read.stop_gap + 1):
        stop = gaps[gap].offset if gap < read.stop_gap else read.stop_base - read.first_base
        while done < stop:
            places[done], done, position = position, done + 1, position + 1
        if gap < read.stop_gap:
            for _ in range(gaps[gap].inserts):
                places[done], done = UNALIGNED, done + 1
            position += gaps[gap].deletes


@subroutine
def set_alignment(read: Any, gaps: Any, first_gap: int, places: Any, first: int, stop: int) -> None:
    """Align the read's bases first:stop to `places`, and clip the rest. Its gaps go to first_gap on."""
    read.first_gap = read.stop_gap = first_gap
    read.first_aligned = read.stop_aligned = read.first_base
    read.end = read.start
    last = -1
    for offset in range(first, stop):
        if places[offset] == UNALIGNED:
            continue
        if last < 0:
            read.start, read.first_aligned = places[offset], read.first_base + offset
        elif offset > last + 1 or places[offset] > read.end:
            gap = gaps[read.stop_gap]
            gap.offset, gap.deletes, gap.inserts = last + 1, places[offset] - read.end, offset - last - 1
            read.stop_gap += 1
        last, read.end, read.stop_aligned = offset, places[offset] + 1, read.first_base + offset + 1
