"""From the sequences given to those that differ, and from their residues' columns back to rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel

_LETTERS_AT_A_TIME = 1 << 20
_GAP = ord("-")


def distinct_sequences(
    sequences: Sequence[bytes],
) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """The letters and starts of those that differ, in order of length, and where each given one starts."""
    distinct = sorted(sorted(set(sequences) - {b""}), key=len)
    starts = np.cumulative_sum(list(map(len, distinct)), dtype=np.int64, include_initial=True)
    start_of = dict(zip([*distinct, b""], starts.tolist(), strict=True))
    firsts = np.array([start_of[each] for each in sequences], np.int64)
    return np.frombuffer(bytearray().join(distinct), np.uint8), starts, firsts


@kernel(_nrt=False)
def _spell(letters: Any, lengths: Any, firsts: Any, columns: Any, rows: Any) -> None:
    used = 0
    for number, row in enumerate(rows):
        for residue in range(lengths[number]):
            row[columns[firsts[number] + residue]] = letters[used + residue]
        used += lengths[number]


class Rows(Sequence[str]):
    """Spelled when they are asked for, as a large alignment is nearly all gaps."""

    def __init__(
        self, given: list[bytes], firsts: NDArray[np.int64], columns: NDArray[np.int32], width: int
    ) -> None:
        self._given, self._firsts, self._columns, self._width = given, firsts, columns, width

    def __len__(self) -> int:
        return len(self._given)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Rows(self._given[index], self._firsts[index].copy(), self._columns, self._width)
        number = range(len(self))[index]
        return next(iter(self[number : number + 1]))

    def __iter__(self) -> Iterator[str]:
        step = 1 + _LETTERS_AT_A_TIME // (self._width + 1)
        table = np.empty((min(step, len(self)), self._width), np.uint8)
        for first in range(0, len(self), step):
            some, table[:] = self._given[first : first + step], _GAP
            letters, lengths = np.frombuffer(b"".join(some), np.uint8), np.array(list(map(len, some)))
            _spell(letters, lengths, self._firsts[first:], self._columns, table[: len(some)])
            yield from (str(row, "ascii") for row in table[: len(some)])
