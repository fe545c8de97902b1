"""A relationship matrix K, by whichever of its products, entries and inverse are cheap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.select import Device, download


@dataclass(frozen=True)
class Inverse:
    """K's inverse is `entries`, plus each matrix of `blocks` among its levels.

    `order` lists the levels so that eliminating each in turn adds only small entries.
    """

    entries: sparse.csr_array
    log_determinant: float  # of K
    order: NDArray[np.intp]
    blocks: tuple[tuple[NDArray[np.intp], NDArray[np.float64]], ...] = ()


@dataclass(frozen=True)
class Relationship:
    """`times` multiplies host arrays of shape (levels, any).

    `block(rows, columns)` gives entries, on the host or the device in use. A streamed matrix has none, and
    only the mean of its `diagonal`.
    """

    times: Callable[[NDArray], NDArray]
    diagonal: NDArray[np.float64]
    block: Callable[[NDArray, NDArray], Any] | None = None
    inverse: Inverse | None = None

    @property
    def is_genomic(self) -> bool:
        return self.inverse is None


def dense(matrix: Any, device: Device) -> Relationship:
    """From a float64 matrix, which stays on `device`."""
    matrix, everyone = device.upload(matrix), np.arange(len(matrix))

    def block(rows: NDArray, columns: NDArray) -> Any:
        part = matrix if np.array_equal(rows, everyone) else matrix.take(device.upload(rows), axis=0)
        return part if np.array_equal(columns, everyone) else part.take(device.upload(columns), axis=1)

    return Relationship(
        lambda vectors: download(matrix @ device.upload(vectors)), download(matrix.diagonal()), block
    )


def by_products(times: Callable[[NDArray], NDArray], diagonal: NDArray, inverse: Inverse) -> Relationship:
    """A matrix whose entries are found by multiplying it with unit vectors."""

    def block(rows: NDArray, columns: NDArray) -> NDArray:
        if len(rows) < len(columns):
            return block(columns, rows).T
        out = np.empty((len(rows), len(columns)))
        for start in range(0, len(columns), 16):
            some = columns[start : start + 16]
            units = np.zeros((len(diagonal), len(some)))
            units[some, np.arange(len(some))] = 1
            out[:, start : start + 16] = times(units)[rows]
        return out

    return Relationship(times, diagonal, block, inverse)


def repeated(base: Relationship, copies: int, device: Device) -> Relationship:
    """Independent copies, one after another: relatives resemble each other only within an environment."""
    size = len(base.diagonal)

    def times(vectors: NDArray) -> NDArray:
        side_by_side = vectors.reshape(copies, size, -1).transpose(1, 0, 2).reshape(size, -1)
        return base.times(side_by_side).reshape(size, copies, -1).transpose(1, 0, 2).reshape(vectors.shape)

    def block(rows: NDArray, columns: NDArray) -> Any:
        assert base.block is not None
        same = device.upload(rows // size)[:, None] == device.upload(columns // size)
        return device.upload(base.block(rows % size, columns % size)) * same

    inverse, starts = base.inverse, size * np.arange(copies)
    if inverse is not None:
        inverse = Inverse(
            sparse.block_diag([inverse.entries] * copies, "csr"),
            copies * inverse.log_determinant,
            (inverse.order[:, None] + starts).ravel(),
            tuple((levels + start, matrix) for start in starts for levels, matrix in inverse.blocks),
        )
    return Relationship(times, np.tile(base.diagonal, copies), base.block and block, inverse)
