"""A copy of genotypes that can be streamed: packed calls, and dosages compressed without loss."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.genotypes import FileStore, Store
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.packing import are_hard_calls, file_width, pack, unpack
from warploci.formats.text import CUT_SHORT

BATCH_CALLS = 1 << 20


@dataclass(frozen=True)
class CompressedStore:
    """Rows of float32, each a Zstandard frame. Their markers + 1 offsets are int64s from `index` on."""

    path: str
    index: int
    markers: int
    samples: int

    @property
    def hard_calls(self) -> bool:
        return False

    def __len__(self) -> int:
        return self.markers

    @cached_property
    def _offsets(self) -> NDArray[np.int64]:
        offsets = np.fromfile(self.path, "<i8", self.markers + 1, offset=self.index)
        if len(offsets) <= self.markers:
            raise InputError(self.path, "ends early", CUT_SHORT)
        return offsets

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        codec, starts, stops = pa.Codec("zstd"), self._offsets[rows], self._offsets[rows + 1]
        with Path(self.path).open("rb", buffering=0) as file:
            for start, stop, row in zip(starts.tolist(), stops.tolist(), out, strict=True):
                frame = os.pread(file.fileno(), stop - start, start)
                row[:] = np.frombuffer(codec.decompress(frame, 4 * self.samples), "<f4")


def spool(batches: Iterable[NDArray], samples: int, path: StrPath) -> list[Store]:
    """Write batches of dosages (markers, samples), or of packed calls: packed up to the first fraction."""
    codec, width, packed_rows = pa.Codec("zstd", 1), file_width(samples), 0
    offsets: list[int] = []
    with atomic_path(path) as partial, partial.open("wb") as file:
        for batch in batches:
            is_packed = batch.dtype == np.uint8
            if not offsets and (is_packed or are_hard_calls(batch)):
                file.write((batch if is_packed else pack(batch))[:, :width].tobytes())
                packed_rows += len(batch)
                continue
            offsets = offsets or [packed_rows * width]
            for row in np.ascontiguousarray(unpack(batch, samples) if is_packed else batch, "<f4"):
                offsets.append(offsets[-1] + file.write(codec.compress(row)))
        file.write(np.array(offsets, "<i8").tobytes())
    stores: list[Store] = [FileStore(str(path), 0, width, packed_rows, True)]
    return (
        [*stores, CompressedStore(str(path), offsets[-1], len(offsets) - 1, samples)] if offsets else stores
    )


def in_batches(rows: Iterable[NDArray]) -> Iterable[NDArray]:
    """Rows of dosages, stacked."""
    batch = []
    for row in rows:
        batch.append(row)
        if len(batch) * len(row) >= BATCH_CALLS:
            yield np.stack(batch)
            batch = []
    if batch:
        yield np.stack(batch)
