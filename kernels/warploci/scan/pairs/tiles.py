"""Which pairs a job tests, and in what pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class PairSet:
    """The pairs of places i < j in `order`, with i below `leading` and j in `columns`."""

    order: NDArray[np.intp]
    leading: int
    columns: range

    @classmethod
    def holding(cls, chosen: NDArray[np.bool_]) -> "PairSet":
        """Every pair with at least one of the `chosen` markers."""
        return cls(np.argsort(~chosen, kind="stable"), int(chosen.sum()), range(len(chosen)))

    def _before(self, column: int) -> int:
        square = min(column, self.leading)
        return square * (square - 1) // 2 + (column - square) * self.leading

    @property
    def count(self) -> int:
        return self._before(self.columns.stop) - self._before(self.columns.start)

    def shard(self, number: int, shards: int) -> "PairSet":
        """About equal parts, counted from 0, which are the same on any device."""
        in_square = self._before(self.leading)

        def edge(part: int) -> int:
            pairs = self.count * part // shards
            if pairs < in_square:
                return isqrt(2 * pairs)
            return self.leading + (pairs - in_square) // self.leading

        return PairSet(self.order, self.leading, range(edge(number), edge(number + 1)))

    def _rows(self, size: int) -> Iterator[tuple[range, range]]:
        for start in range(self.columns.start, self.columns.stop, size):
            columns = range(start, min(start + size, self.columns.stop))
            yield range(min(self.leading, columns.stop - 1)), columns

    def patches(self, size: int) -> Iterator[tuple[range, range]]:
        """Squares of places i and j that cover the pairs."""
        for rows, columns in self._rows(size):
            yield from ((rows[start : start + size], columns) for start in range(0, len(rows), size))

    def patch_count(self, size: int) -> int:
        return sum(-(-len(rows) // size) for rows, _ in self._rows(size))
