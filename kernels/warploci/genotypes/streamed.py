"""Products with the relationship matrix, straight from the genotypes and without the matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, Columns, read_block
from warploci.genotypes.relationship import marker_weights


class StreamedRelationship:
    """Packed calls stay on the device if they fit. `trace` is that of the sum over the markers."""

    def __init__(self, genotypes: Genotypes, scaled: bool, device: Device, digits: int = 3) -> None:
        self._genotypes, self._scaled, self._digits, self.device = genotypes, scaled, digits, device
        count, samples = genotypes.shape
        most_calls = (1 << 30 if device.is_gpu else 1 << 27) // (1 if genotypes.hard_calls else 32)
        size = 256 * int(np.clip(most_calls // (256 * samples), 4 if genotypes.hard_calls else 1, 64))
        self._parts = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        keeps = genotypes.hard_calls and count * samples / 4 < device.free_bytes() / (
            2 if device.is_gpu else 8
        )
        self._kept: list[Block] = []
        self.trace = 0.0
        for block in map_batches(self._read, self._parts, device, label="Loading genotypes"):
            self.trace += float(marker_weights(block, scaled) @ block.sum_of_squares)
            self._kept += [block] * keeps

    def _read(self, part: slice) -> Block:
        return read_block(self._genotypes, part, self.device)

    def times(
        self, vectors: Any, marker_folds: NDArray | None = None, column_folds: NDArray | None = None
    ) -> Any:
        """The sum over the markers, for vectors of shape (samples, columns) on the device.

        A column leaves out the markers whose fold equals its own.
        """
        device = self.device
        columns = Columns(vectors, device, self._genotypes.hard_calls, self._digits)
        folds = None if marker_folds is None else (device.upload(marker_folds), device.upload(column_folds))

        def multiply(n: int) -> Any:
            block = self._kept[n] if self._kept else self._read(self._parts[n])
            effects = block.times(columns) * marker_weights(block, self._scaled)[:, None]
            if folds is not None:
                effects *= folds[0][self._parts[n], None] != folds[1]
            return block.transposed_times(effects, max(self._digits, 4))

        workers = 2 if device.is_gpu and self._kept else None
        return sum(
            map_batches(multiply, range(len(self._parts)), device, label="Relationships", workers=workers)
        )
