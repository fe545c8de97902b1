"""Engines hold the messages of many chains on one device, and carry out the chains' plans."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.lookup import TABLE_PADDING
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros
from warploci.errors import DeviceError
from warploci.phylo import cells, layout
from warploci.phylo.layout import Work
from warploci.phylo.patterns import Patterns
from warploci.phylo.pruning import GROUP, TILE, Buffers, follow_plans

_WARP = 32
_TABLE_BLOCKS = 32  # for each chain and category: a move makes either a few tables stale or all
_MACROS = {name: value for name, value in vars(layout).items() if name.isupper()}
_VARIANTS = {
    states: _MACROS | {"STATES": states, "CODES": codes}
    for states, codes in ((4, layout.DNA_CODES), (20, layout.PROTEIN_CODES))
}
_CELLS = [
    cells.decay, cells.add_term, cells.as_probability, cells.join, cells.rescale,
    cells.invariant_exponent, cells.unscaled, cells.add_category, cells.scaled_log,
]  # fmt: skip
FILL_TABLES = CudaKernel(__file__, "pruning.cu", "fill_tables", _CELLS, list(_VARIANTS.values()))
FOLLOW_PLANS = CudaKernel(__file__, "pruning.cu", "follow_plans", _CELLS, list(_VARIANTS.values()))


def message_seconds(patterns: Patterns, categories: int) -> float:
    """Roughly how long one core takes over one message."""
    states = patterns.alphabet.states
    return len(patterns.counts) * categories * states * (states + 20) * 1e-11


class Engine:
    """What both devices share: the shapes, and one block of memory with all that a launch must be told.

    `copies` is 2 where a proposal must be undone, and 1 for a single likelihood.
    """

    def __init__(self, patterns: Patterns, categories: int, chains: int, copies: int, device: Device) -> None:
        tile, group = (_WARP, _WARP) if device.is_gpu else (TILE, GROUP)
        self.device, self.states, self.taxa = device, patterns.alphabet.states, len(patterns.taxa)
        self.codes, self.weights = patterns.padded(tile)
        code_count, branches, columns = len(patterns.alphabet.allows), 2 * self.taxa - 3, self.codes.shape[1]
        self.table_shape = (chains, 2 * branches, categories, self.states, code_count)
        self.message_shape = (
            chains, copies * (self.taxa - 2), columns // tile, categories, self.states + 1, tile,
        )  # fmt: skip
        needed = 4 * (math.prod(self.table_shape) + math.prod(self.message_shape))
        if needed > device.free_bytes():
            raise DeviceError(
                f"{chains} chain(s) on {self.taxa} taxa and {columns} patterns need {needed / 1e9:.1f} GB, "
                f"but the {device.name} has {device.free_bytes() / 1e9:.1f} GB free. "
                "Use fewer chains, runs or sites, or a machine with more memory."
            )
        self._parts: list[tuple[tuple[int, ...], Any]] = [
            ((chains, layout.VECTORS + 2 * self.states, code_count), np.float64),
            ((chains, branches), np.float64),
            ((chains, layout.FIRST_STEP + 2 * self.taxa, layout.PLAN_COLUMNS), np.int32),
        ]
        size = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self._parts)
        self._orders = device.host_buffer(size, np.uint8) if device.is_gpu else aligned_zeros(size, np.uint8)
        self._orders[:] = 0
        spectra, lengths, plans = self._views(self._orders)
        sums = device.host_buffer((chains, blocks_for(columns, group), 2), np.float64)
        self.work = Work(plans, lengths, spectra, sums)

    def _views(self, block: Any) -> Iterator[Any]:
        for shape, dtype in self._parts:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            yield block[:size].view(dtype).reshape(shape)
            block = block[size:]

    def evaluate(self, spread: Callable[..., Any] = map) -> None:
        """Follow every chain's plan and fill `work.sums`. `spread` may be the `map` of a thread pool."""
        raise NotImplementedError


class CpuEngine(Engine):
    def __init__(self, patterns: Patterns, categories: int, chains: int, copies: int, device: Device) -> None:
        super().__init__(patterns, categories, chains, copies, device)
        groups = self.work.sums.shape[1]
        tables = aligned_zeros(math.prod(self.table_shape) + TABLE_PADDING, np.float32)
        self.buffers = Buffers(
            (0,) * self.states,
            self.codes,
            self.weights,
            tables[:-TABLE_PADDING].reshape(self.table_shape),
            aligned_zeros(self.message_shape, np.float32),
            aligned_zeros((chains, groups, max(self.states * TILE, 64)), np.float32),
        )
        shares = min(device.threads, groups)
        self._shares = list(pairwise(groups * share // shares for share in range(shares + 1)))

    def evaluate(self, spread: Callable[..., Any] = map) -> None:
        chains = (0, len(self.work.plans))
        follow_plans(self.buffers, self.work, chains, (0, 0), True)
        list(
            spread(lambda groups: follow_plans(self.buffers, self.work, chains, groups, False), self._shares)
        )


class GpuEngine(Engine):
    def __init__(self, patterns: Patterns, categories: int, chains: int, copies: int, device: Device) -> None:
        super().__init__(patterns, categories, chains, copies, device)
        xp, rows = device.xp, self.work.plans.shape[1]
        self._received = xp.empty(len(self._orders), np.uint8)
        self._sums = xp.zeros(self.work.sums.shape, np.float64)
        spectra, lengths, plans = self._views(self._received)
        tables, messages = xp.empty(self.table_shape, np.float32), xp.empty(self.message_shape, np.float32)
        entries = math.prod(self.table_shape[-2:])
        self._variant, self._shared_bytes = _VARIANTS[self.states], 4 * categories * entries
        self._table_launch: tuple[Any, ...] = (
            (min(_TABLE_BLOCKS, 2 * self.taxa - 3), categories, chains), entries,
            plans, lengths, spectra, tables, rows, 2 * self.taxa - 3,
        )  # fmt: skip
        self._plan_launch: tuple[Any, ...] = (
            (self.message_shape[2], chains), (_WARP, categories),
            plans, spectra, device.upload(self.codes), device.upload(self.weights), tables, messages,
            self._sums, rows, self.taxa, self.message_shape[1],
        )  # fmt: skip

    def evaluate(self, spread: Callable[..., Any] = map) -> None:
        self._received.set(self._orders)
        FILL_TABLES.launch(*self._table_launch, **self._variant)
        FOLLOW_PLANS.launch(*self._plan_launch, shared_bytes=self._shared_bytes, **self._variant)
        self._sums.get(out=self.work.sums)


def make_engine(patterns: Patterns, categories: int, chains: int, copies: int, device: Device) -> Engine:
    return (GpuEngine if device.is_gpu else CpuEngine)(patterns, categories, chains, copies, device)
