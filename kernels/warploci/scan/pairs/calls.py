"""The genotypes of scattered pairs of markers, their 3 x 3 tables, and the filters on those."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.jit import cell, kernel
from warploci.device.lanes import popcount
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download
from warploci.device.vectors import lane_count, load_as, store
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import padded_width
from warploci.genotypes.blocks import Block, CallBlock, DosageBlock, read_block
from warploci.genotypes.loading import load_rows
from warploci.genotypes.packed import LOW_BITS, call_masks

_MOST_HOST_BYTES, _READ_BYTES = 1 << 30, 1 << 25
# The copies of each marker in the nine cells of a table.
COPIES_A, COPIES_B = (each.astype(float) for each in np.divmod(np.arange(9), 3))


@cell
def _states(byte: Any, low_bits: Any) -> tuple[Any, Any, Any, Any]:
    """Four codes, spread over the bytes of a word: which have no copy, one, two, and no call."""
    missing, one, two = call_masks(byte | byte << 6 | byte << 12 | byte << 18, low_bits)
    return (missing | one | two) ^ low_bits, one, two, missing


@cell
def _chosen(a: Any, b: Any, values: Any, at: int) -> Any:
    low = (a & b[0]) * values[at] + (a & b[1]) * values[at + 1]
    return low + (a & b[2]) * values[at + 2] + (a & b[3]) * values[at + 3]


@cell
def decode_two(first: Any, second: Any, values: Any, low_bits: Any) -> Any:
    """For four samples, the byte `values`[4 i + j] of the two markers' states i and j."""
    a, b = _states(first, low_bits), _states(second, low_bits)
    low = _chosen(a[0], b, values, 0) + _chosen(a[1], b, values, 4)
    return low + _chosen(a[2], b, values, 8) + _chosen(a[3], b, values, 12)


COUNT_CELLS = CudaKernel(__file__, "calls.cu", "count_cells", cells=[call_masks, decode_two])
DECODE_PAIRS = CudaKernel(__file__, "calls.cu", "decode_pairs", cells=[call_masks, decode_two])


class Panel:
    """Genotypes that are asked for many times and in any order. They stay on the device if they fit."""

    def __init__(
        self, genotypes: Genotypes, device: Device, read: Callable[[slice], Any] | None = None
    ) -> None:
        self.genotypes, self.device, (count, self.samples) = genotypes, device, genotypes.shape
        width, dtype = (padded_width(self.samples), "u1") if genotypes.hard_calls else (self.samples, "f4")
        row_bytes = width * np.dtype(dtype).itemsize
        self.stored: Any = None
        fits = count * row_bytes <= (device.free_bytes() // 4 if device.is_gpu else _MOST_HOST_BYTES)
        if fits and device.is_gpu and not read:
            self.stored = load_rows(genotypes, np.arange(count), device)
        elif fits:
            stored, step = device.xp.empty((count, width), dtype), max(1, _READ_BYTES // row_bytes)

            def load(start: int) -> None:
                stored[start : start + step] = device.upload(
                    (read or genotypes.read)(slice(start, start + step))
                )

            list(map_batches(load, range(0, count, step), device, label="Reading"))
            self.stored = stored

    def of_samples(self, chosen: NDArray[np.bool_]) -> "Panel":
        """A card picks them from its own copy, much faster than they are read again."""
        genotypes, device = self.genotypes.subset(samples=chosen), self.device
        if self.stored is None or not (device.is_gpu and genotypes.hard_calls):
            return Panel(genotypes, device)
        samples = np.flatnonzero(chosen)
        places = np.pad(samples, (0, 4 * padded_width(len(samples)) - len(samples))).reshape(-1, 4).T
        padding = (np.arange(places.size) >= len(samples)).reshape(-1, 4).T * 3
        at, shifts, fill = (
            device.upload(places // 4),
            *(device.upload(x, np.uint8) for x in (places % 4 * 2, padding)),
        )

        def pick(markers: slice) -> Any:
            codes = [self.stored[markers].take(at[n], axis=1) >> shifts[n] & 3 | fill[n] for n in range(4)]
            return codes[0] | codes[1] << 2 | codes[2] << 4 | codes[3] << 6

        return Panel(genotypes, device, pick)

    @cached_property
    def is_complete(self) -> bool:
        """Whether no call is missing."""
        step, count = (
            max(
                1,
                4 * _READ_BYTES // self.samples
                if self.genotypes.hard_calls
                else _READ_BYTES // (4 * self.samples),
            ),
            self.genotypes.shape[0],
        )
        starts = range(0, count, step)
        return not any(self.block(np.arange(at, min(at + step, count))).missing_total for at in starts)

    @property
    def table_floats(self) -> float:
        """The working memory that a pair's table needs, for each sample."""
        if not self.genotypes.hard_calls:
            return 4
        return 100 / self.samples + (0.1 if self.stored is None else 0)

    def block(self, markers: NDArray[np.intp]) -> Block:
        if self.stored is None:
            return read_block(self.genotypes, markers, self.device)
        rows = self.stored[self.device.upload(markers)]
        if self.genotypes.hard_calls:
            return CallBlock(rows, self.samples, self.device)
        return DosageBlock(rows, self.device)


def sample_mask(chosen: NDArray[np.bool_], device: Device) -> Any:
    """The lower bit of each chosen sample's call, in a padded row."""
    bits = np.zeros((4 * padded_width(len(chosen)), 2), np.uint8)
    bits[: len(chosen), 0] = chosen
    return device.upload(np.packbits(bits, bitorder="little"))


@kernel(_nrt=False)
def _count_cells(words: NDArray, index: NDArray, mask: NDArray, tables: NDArray) -> None:
    for pair in range(len(tables)):
        first, second, table = words[index[0, pair]], words[index[1, pair]], tables[pair]
        for at in range(len(mask)):
            a, b = call_masks(first[at], LOW_BITS), call_masks(second[at], LOW_BITS)
            rows = (mask[at] & ~(a[0] | a[1] | a[2]), mask[at] & a[1], mask[at] & a[2])
            columns = (~(b[0] | b[1] | b[2]), b[1], b[2])
            for n in range(9):
                table[n] += popcount(rows[n // 3] & columns[n % 3])


@kernel(_nrt=False)
def _decode_pairs(packed: NDArray, index: NDArray, values: NDArray, out: NDArray) -> None:
    width = packed.shape[1]
    for row in range(len(out)):
        first, second, own = index[0, row] * width, index[1, row] * width, values[row]
        for at in range(0, width, lane_count(out)):
            a, b = load_as(packed, first + at, np.uint32), load_as(packed, second + at, np.uint32)
            store(out, row * width + at, decode_two(a, b, own, 0x01010101))


def decode_pairs(packed: Any, index: Any, values: Any, samples: int, device: Device) -> Any:
    """A padded int8 row for each two rows `index` of `packed`, from its 16 `values` as in `decode_two`."""
    out = device.xp.empty((len(values), packed.shape[1]), np.uint32)
    index, values = device.upload(index), device.upload(values)
    if device.is_gpu:
        DECODE_PAIRS.launch(len(out), 64, packed.view(np.uint32), packed.shape[1] // 4, index, values, out)
    else:
        _decode_pairs(packed, index, values, out)
    out = out.view(np.int8)
    out[:, samples:] = 0
    return out


class Pairs:
    """Pairs of `markers`, of shape (2, pairs). Their genotypes are gathered when they are first needed."""

    def __init__(self, panel: Panel, markers: NDArray[np.intp]) -> None:
        self.panel, self.device, self.markers = panel, panel.device, markers

    def __len__(self) -> int:
        return self.markers.shape[1]

    @cached_property
    def _distinct(self) -> tuple[NDArray, NDArray]:
        return np.unique(self.markers, return_inverse=True)

    @cached_property
    def block(self) -> Block:
        """Each marker once."""
        return self.panel.block(self._distinct[0])

    @cached_property
    def index(self) -> Any:
        """Where each pair's two markers are in the `block`."""
        return self.device.upload(self._distinct[1].reshape(2, -1), np.int64)

    @cached_property
    def calls(self) -> CallBlock:
        return self.block.hard_calls()

    @cached_property
    def _packed(self) -> tuple[Any, Any]:
        """Packed calls, and where each pair's two are among them. Dosages count as the nearest calls."""
        if self.panel.stored is not None and self.panel.genotypes.hard_calls:
            return self.panel.stored, self.device.upload(self.markers, np.int64)
        return self.calls.packed, self.index

    def coded(self, values: NDArray) -> Any:
        """For each 4 x 4 table of `values` by state, a row of bytes for each pair."""
        xp, (packed, index) = self.device.xp, self._packed
        values = self.device.upload(values.reshape(-1, 1, 16), np.uint8)
        index, values = xp.tile(index, (1, len(values))), xp.tile(values, (1, len(self), 1)).reshape(-1, 16)
        return decode_pairs(packed, index, values, self.panel.samples, self.device)

    def gaps(self) -> CallBlock:
        """A marker for each pair, whose call is missing wherever either's is."""
        packed, index = self._packed
        a, b = packed.view(np.uint32)[index]
        missing = (a & ~(a >> 1) | b & ~(b >> 1)) & np.uint32(0x55555555)
        return CallBlock((~(missing << 1)).view(np.uint8), self.panel.samples, self.device)

    def tables(self, mask: Any) -> Any:
        """The samples of `mask` in each cell, shape (pairs, 9)."""
        packed, index = self._packed
        tables = self.device.xp.zeros((len(self), 9), np.int64)
        if self.device.is_gpu:
            words, mask = packed.view(np.uint32), mask.view(np.uint32)
            COUNT_CELLS.launch(
                blocks_for(len(self), 8), 256, words, index, len(self), mask, len(mask), tables
            )
        else:
            _count_cells(packed.view(np.uint64), index, mask.view(np.uint64), tables.view(np.uint64))
        return tables.astype(np.float64)


def describe_tables(tables: Any, least_cell: float, device: Device) -> tuple[NDArray, NDArray]:
    """The markers' r^2, and the share of the product's information that comes from small cells."""
    xp, counts = device.xp, device.xp.ascontiguousarray(tables.T)
    root = xp.sqrt(counts)

    def dot(u: Any, v: Any) -> Any:
        return (u * v).sum(axis=0)

    def without(u: Any, v: Any) -> Any:
        return u - v * (dot(u, v) / xp.maximum(dot(v, v), 1e-9))

    values = device.upload(np.stack([COPIES_A, COPIES_B, COPIES_A * COPIES_B])[:, :, None])
    a, b, x = (without(each * root, root) for each in values)
    r2 = dot(a, b) ** 2 / xp.maximum(dot(a, a) * dot(b, b), 1e-9)
    x = without(without(x, a), without(b, a))
    return download(r2), download(dot(x * (counts < least_cell), x) / xp.maximum(dot(x, x), 1e-9))
