"""A copy of genotypes that can be streamed: packed calls, and dosages compressed without loss."""

import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.genotypes import FileStore, Store
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.packing import are_hard_calls, file_width, pack, unpack
from warploci.formats.text import CUT_SHORT

BATCH_CALLS = 1 << 18


def _read_array(path: str, dtype: str, count: int, offset: int) -> NDArray:
    found = np.fromfile(path, dtype, count, offset=offset)
    if len(found) < count:
        raise InputError(path, "ends early", CUT_SHORT)
    return found


@dataclass(frozen=True)
class CompressedStore:
    """Only version 1 wrote these: rows of float32, each a Zstandard frame. Their offsets are at `index`."""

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
        return _read_array(self.path, "<i8", self.markers + 1, self.index)

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        codec, starts, stops = pa.Codec("zstd"), self._offsets[rows], self._offsets[rows + 1]
        with Path(self.path).open("rb", buffering=0) as file:
            for start, stop, row in zip(starts.tolist(), stops.tolist(), out, strict=True):
                frame = os.pread(file.fileno(), stop - start, start)
                row[:] = np.frombuffer(codec.decompress(frame, 4 * self.samples), "<f4")


@dataclass(frozen=True)
class FractionStore:
    """Rows as `fractions.Encoder` writes them. Their offsets are at `index`, and its dictionary follows."""

    path: str
    index: int
    markers: int
    samples: int
    entries: int

    @property
    def hard_calls(self) -> bool:
        return False

    def __len__(self) -> int:
        return self.markers

    @cached_property
    def _tables(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        offsets = _read_array(self.path, "<i8", self.markers + 1, self.index)
        return offsets, _read_array(self.path, "<f4", self.entries, self.index + offsets.nbytes)

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        from warploci.formats.fractions import decode_rows  # only then is Numba needed

        offsets, dictionary = self._tables
        bounds = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        with Path(self.path).open("rb", buffering=0) as file:
            try:
                decode_rows((os.pread(file.fileno(), b - a, a) for a, b in bounds), dictionary, out)
            except (ValueError, OSError) as error:
                raise InputError(
                    self.path, f"is damaged ({error})", "Delete it to have it made again."
                ) from None


def _write_fractions(
    batches: Iterable[NDArray], samples: int, file: IO[bytes], path: StrPath
) -> FractionStore:
    from warploci.formats.fractions import Encoder

    encoder, offsets = Encoder(), array("q", [file.tell()])
    for batch in batches:
        for parts in encoder.encode(unpack(batch, samples) if batch.dtype == np.uint8 else batch):
            offsets.append(offsets[-1] + sum(map(file.write, parts)))
    file.writelines([np.array(offsets, "<i8").data, encoder.dictionary.data])
    return FractionStore(str(path), offsets[-1], len(offsets) - 1, samples, len(encoder.dictionary))


def spool(batches: Iterable[NDArray], samples: int, path: StrPath) -> list[Store]:
    """Write batches of dosages (markers, samples), or of packed calls: packed up to the first fraction."""
    width, packed_rows, rest = file_width(samples), 0, iter(batches)
    with atomic_path(path) as partial, partial.open("wb", buffering=1 << 20) as file:
        dosages: list[Store] = []
        for batch in rest:
            if batch.dtype == np.uint8 or are_hard_calls(batch):
                file.write((batch if batch.dtype == np.uint8 else pack(batch))[:, :width].tobytes())
                packed_rows += len(batch)
            else:
                dosages.append(_write_fractions(chain([batch], rest), samples, file, path))
    return [FileStore(str(path), 0, width, packed_rows, True), *dosages]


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
