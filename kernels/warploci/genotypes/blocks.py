"""A batch of markers on a device, as a matrix to multiply with.

The matrix is markers by samples, centred on each marker's mean, and zero where a call is missing.
Packed calls are multiplied exactly as small integers; dosages go through BLAS.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warploci.device.fixed_point import FixedPoint
from warploci.device.pipeline import map_batches
from warploci.device.products import RightFactor, padded_depth, transposed
from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import pack
from warploci.genotypes import packed as kernels
from warploci.genotypes.centring import centre
from warploci.genotypes.loading import load_rows
from warploci.genotypes.packed import COPIES, IS_MISSING, SQUARES, Coding

Result = TypeVar("Result")

MAX_SAMPLES = 4_000_000  # sums of 4 x 128 over the samples must fit in int32
_DECODED_BYTES = 1 << 30  # on the card, for one product


class Columns:
    """Floats of shape (samples, columns), prepared for many blocks of `hard_calls` or of dosages."""

    def __init__(self, values: Any, device: Device, hard_calls: bool, digits: int = 5) -> None:
        self.values = device.upload(values, np.float64)
        if hard_calls:
            self.fixed = FixedPoint(self.values, device, digits)
            self.values, self.factor = self.fixed.values, self.fixed.as_right_factor()
        self.sums = self.values.sum(axis=0)


class CallBlock:
    """Packed hard calls."""

    def __init__(self, packed: NDArray[np.uint8], samples: int, device: Device) -> None:
        self.device, self.samples, self.packed = device, samples, device.upload(packed)
        self.counts = kernels.count_calls(self.packed, device)
        missing, ones, twos = self.counts.T.astype(np.float64)
        self.called, self.missing_total = samples - missing, int(missing.sum())
        self.mean = (ones + 2 * twos) / device.xp.maximum(self.called, 1)
        self.sum_of_squares = ones + 4 * twos - self.mean * (ones + 2 * twos)

    def __len__(self) -> int:
        return len(self.packed)

    def decode(self, coding: Coding, rows: int | None = None) -> Any:
        return kernels.decode(self.packed, coding, self.device, rows)

    def hard_calls(self) -> "CallBlock":
        return self

    def dense(self) -> Any:
        """The matrix itself, in float64."""
        coded = self.decode(Coding(3, 1, 2))[:, : self.samples]
        centred = coded - self.mean[:, None]
        return centred * (coded != 3) if self.missing_total else centred

    def absent(self) -> Any:
        """True where a call is missing."""
        return self.decode(IS_MISSING)[:, : self.samples].astype(bool)

    def times(self, columns: Columns) -> Any:
        """matrix @ columns."""
        products = self._coded_times(COPIES, columns)
        products -= self.mean[:, None] * self._called_times(columns)
        return products

    def squares_times(self, columns: Columns) -> Any:
        """matrix**2 @ columns."""
        mean = self.mean[:, None]
        linear = 2 * self._coded_times(COPIES, columns) - mean * self._called_times(columns)
        return self._coded_times(SQUARES, columns) - mean * linear

    def genotypes_times(self, columns: Columns) -> list[Any]:
        """The sums of the columns over the samples with no copy, with one and with two."""
        ones, twos = (self._coded_times(coding, columns) for coding in (Coding(0, 1, 0), Coding(0, 0, 1)))
        return [self._called_times(columns) - ones - twos, ones, twos]

    def missing_times(self, columns: Columns) -> Any:
        """The sum of the columns over each marker's missing samples."""
        if self.device.is_gpu:
            return self._coded_times(IS_MISSING, columns)
        out = np.zeros((len(self), columns.values.shape[1]))
        kernels.add_rows(*self.missing_places, columns.values, out)
        return out

    def transposed_times(self, values: Any, digits: int = 5) -> Any:
        """matrix.T @ values, for values of shape (markers, columns)."""
        weighted = self.mean[:, None] * values
        products = self._coded_transposed_times(COPIES, values, digits) - weighted.sum(axis=0)
        return products + self.missing_transposed_times(weighted) if self.missing_total else products

    def missing_transposed_times(self, values: Any) -> Any:
        """The sum of the values over each sample's missing markers."""
        if self.device.is_gpu:
            return self._coded_transposed_times(IS_MISSING, values)
        out = np.zeros((self.samples, values.shape[1]))
        kernels.add_rows(*self.missing_places[::-1], np.ascontiguousarray(values), out)
        return out

    @cached_property
    def missing_places(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """On the CPU, missing calls are few enough to be listed: their markers and their samples."""
        return kernels.find_missing(self.packed, self.missing_total)

    def _called_times(self, columns: Columns) -> Any:
        return columns.sums - self.missing_times(columns) if self.missing_total else columns.sums

    def _coded_times(self, coding: Coding, columns: Columns) -> Any:
        out = self.device.xp.empty((len(self), columns.values.shape[1]))
        # On the CPU, few enough rows at a time that the decoded calls stay in cache.
        step = 6 * int(np.clip((1 << 20) // self.samples, 8, 40))
        step = _DECODED_BYTES // self.samples if self.device.is_gpu else step
        for start in range(0, len(self), step):
            decoded = kernels.decode(self.packed[start : start + step], coding, self.device)
            columns.fixed.join(columns.factor.products(decoded, trim=False), out[start : start + step])
        return out

    def _coded_transposed_times(self, coding: Coding, values: Any, digits: int = 5) -> Any:
        xp, fixed = self.device.xp, FixedPoint(values, self.device, digits, signed=False)
        out, depth = xp.empty((self.samples, values.shape[1])), padded_depth(len(self))
        # On the CPU, few enough samples at a time that the decoded calls stay in cache.
        step = 4 * self.packed.shape[1] if self.device.is_gpu else 512
        for start in range(0, self.samples, step):
            packed, part = (
                xp.ascontiguousarray(self.packed[:, start // 4 : (start + step) // 4]),
                out[start : start + step],
            )
            factor = RightFactor(
                transposed(kernels.decode(packed, coding, self.device, depth), self.device), self.device
            )
            fixed.join(xp.ascontiguousarray(factor.products(fixed.digits, len(part)).T), part)
        return out


class DosageBlock:
    """Any floats, with NaN for missing."""

    def __init__(self, dosages: Any, device: Device) -> None:
        xp, self.device, self.samples = device.xp, device, dosages.shape[1]
        self._written = device.upload(dosages)
        if device.is_gpu:
            self.called = self.samples - self._absent.sum(axis=1).astype(np.float64)
            values = xp.where(self._absent, 0.0, self._written)
            self.mean = values.sum(axis=1, dtype=np.float64) / xp.maximum(self.called, 1)
            self._centred = xp.where(self._absent, 0.0, values - self.mean[:, None])
            self.sum_of_squares = row_dots(self._centred, self._centred, device)
        else:
            self._centred, self.called, self.mean, self.sum_of_squares = centre(self._written)
        self.missing_total = int((self.samples - self.called).sum())

    def __len__(self) -> int:
        return len(self._centred)

    @cached_property
    def _absent(self) -> Any:
        return self.device.xp.isnan(self._written)

    def hard_calls(self) -> CallBlock:
        """The nearest whole calls."""
        return CallBlock(pack(download(self._written)), self.samples, self.device)

    def dense(self) -> Any:
        return self._centred

    def absent(self) -> Any:
        return self._absent

    def times(self, columns: Columns) -> Any:
        return self._centred @ columns.values

    def squares_times(self, columns: Columns) -> Any:
        return self._centred**2 @ columns.values

    def missing_times(self, columns: Columns) -> Any:
        return self._absent.astype(np.float64) @ columns.values

    def transposed_times(self, values: Any, digits: int = 5) -> Any:
        return self._centred.T @ values


Block = CallBlock | DosageBlock


def row_dots(left: Any, right: Any, device: Device) -> Any:
    """The dot product of each row with its twin."""
    return (left * right).sum(axis=-1) if device.is_gpu else np.vecdot(left, right)


def read_block(genotypes: Genotypes, markers: slice | NDArray[np.intp], device: Device) -> Block:
    if genotypes.shape[1] > MAX_SAMPLES:
        raise InputError(genotypes.source, f"has more than {MAX_SAMPLES:,} samples", "Split the cohort.")
    count, samples = genotypes.shape
    index = np.arange(*markers.indices(count)) if isinstance(markers, slice) else markers
    stored = load_rows(genotypes, index, device)
    return CallBlock(stored, samples, device) if genotypes.hard_calls else DosageBlock(stored, device)


def map_blocks(
    compute: Callable[[Block, slice], Result],
    genotypes: Genotypes,
    device: Device,
    *,
    label: str,
    floats_per_marker: int = 0,
    most_markers: int = 8192,
    workers: int | None = None,
    only_times_columns: bool = False,
) -> Iterator[Result]:
    """Yield `compute(block, its markers)` through all the markers, in order.

    `floats_per_marker` is the working memory that `compute` needs. Batches do not depend on the threads.
    They can be larger if it `only_times_columns`, as a block is then never decoded whole.
    """
    count, samples = genotypes.shape
    on_card = 0.75 if only_times_columns else 4.5
    per_call = (on_card if device.is_gpu else 0.5) if genotypes.hard_calls else 32
    marker_bytes = int(per_call * samples) + 8 * floats_per_marker
    batch_bytes = 1 << 25
    if device.is_gpu:  # few, large batches, as each costs the interpreter some milliseconds
        batch_bytes, most_markers, workers = 1 << 31, 8 * most_markers, workers or min(device.threads, 12)
    size = int(np.clip(batch_bytes // max(marker_bytes, 1), 16, most_markers))
    size = size // 256 * 256 or size
    batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    return map_batches(
        lambda markers: compute(read_block(genotypes, markers, device), markers),
        batches,
        device,
        label=label,
        batch_bytes=size * marker_bytes,
        budget_bytes=min(device.free_bytes() // 2, 32 << 30),
        workers=workers,
    )
