"""Engines hold the messages of many chains, and carry out the chains' plans."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, Recording, blocks_for
from warploci.device.lookup import TABLE_PADDING
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros
from warploci.errors import DeviceError
from warploci.phylo import cells, layout
from warploci.phylo.costs import MESSAGES, message_operations
from warploci.phylo.layout import Work
from warploci.phylo.problem import Problem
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

Chains = tuple[int, int]  # the first and the stop
Spread = Callable[..., Any]  # `map`, or that of a thread pool


class Room(NamedTuple):
    """How many chains have messages at a time, and whether each has a spare copy to undo a proposal with."""

    chains: int
    copies: int


def message_seconds(problem: Problem) -> float:
    """Roughly how long one core takes over one message."""
    return (
        message_operations(problem.pattern_count, problem.categories, problem.alphabet.states) / MESSAGES.core
    )


class Engine:
    """What both devices share: the shapes, and one block of memory with all that a launch must be told."""

    def __init__(
        self, problem: Problem, runs: int, rungs: int, devices: Sequence[Device], budget: float
    ) -> None:
        """It keeps to `budget` bytes of the host's memory if it can."""
        self.device, self.states, self.taxa = devices[0], problem.alphabet.states, len(problem.taxa)
        tile, group = (_WARP, _WARP) if self.device.is_gpu else (TILE, GROUP)
        padded = [part.patterns.padded(tile) for part in problem.partitions]
        self.codes, self.weights = (np.concatenate(arrays, axis=1) for arrays in zip(*padded, strict=True))
        # A group's partition, and its first and stop column.
        bounds = pairwise(np.cumsum([0, *(codes.shape[1] for codes, _ in padded)]).tolist())
        self.groups = np.array(
            [
                (n, at, min(at + group, stop))
                for n, (first, stop) in enumerate(bounds)
                for at in range(first, stop, group)
            ]
        )
        chains, partitions, code_count = runs * rungs, len(padded), len(problem.alphabet.allows)
        self.table_shape = (partitions, 2 * (2 * self.taxa - 3), problem.categories, self.states, code_count)
        self.tile_shape = (problem.categories, self.states + 1, tile)
        self.room = self._fit(runs, rungs, devices, budget)
        self._parts: list[tuple[tuple[int, ...], Any]] = [
            ((chains, partitions, layout.VECTORS + 2 * self.states, code_count), np.float64),
            ((chains, 2 * self.taxa - 3), np.float64),
            ((chains, partitions), np.int32),
            ((chains, layout.FIRST_STEP + 2 * self.taxa, layout.PLAN_COLUMNS), np.int32),
        ]
        size = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self._parts)
        self._orders = (
            self.device.host_buffer(size, np.uint8) if self.device.is_gpu else aligned_zeros(size, np.uint8)
        )
        self._orders[:] = 0
        spectra, lengths, flips, plans = self._views(self._orders)
        starts = np.searchsorted(self.groups[:, 0], np.arange(partitions + 1))
        self.work = Work(plans, flips, lengths, spectra, np.zeros((chains, len(self.groups), 2)), starts)

    def _fit(self, runs: int, rungs: int, devices: Sequence[Device], budget: float) -> Room:
        """The quickest that fits. Runs take turns at little cost on a CPU, but would leave a GPU idle."""
        chains, columns = runs * rungs, self.codes.shape[1]
        messages = (self.taxa - 2) * columns * math.prod(self.tile_shape[:2]) / len(devices)
        free = min(device.free_bytes() for device in devices)
        middle = Room(chains, 1) if self.device.is_gpu else Room(rungs, 2)
        for room in (Room(chains, 2), middle, Room(rungs, 1)) if chains > 1 or budget else (Room(1, 1),):
            needed = 4 * room.chains * (math.prod(self.table_shape) + room.copies * messages)
            if needed <= min(0.9 * free, math.inf if self.device.is_gpu else budget):
                return room
        if needed > free:
            raise DeviceError(
                f"{rungs} chain(s) on {self.taxa} taxa and {columns} patterns need {needed / 1e9:.1f} GB, "
                f"but the {self.device.name} has {free / 1e9:.1f} GB free. "
                "Use fewer chains or sites, or a machine with more memory."
            )
        return room

    def _views(self, block: Any) -> Iterator[Any]:
        for shape, dtype in self._parts:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            yield block[:size].view(dtype).reshape(shape)
            block = block[size:]

    def _message_shape(self, columns: int) -> tuple[int, ...]:
        return (
            self.room.chains,
            self.room.copies * (self.taxa - 2),
            columns // self.tile_shape[-1],
            *self.tile_shape,
        )

    def _shares(self, count: int) -> list[tuple[int, int]]:
        """Ranges of groups with about equally many columns."""
        cuts = np.searchsorted(self.groups[:, 1], np.arange(count + 1) * self.codes.shape[1] / count)
        return list(pairwise(np.unique(cuts).tolist()))

    def evaluate(self, chains: Chains, spread: Spread = map) -> None:
        """Follow the plans of as many chains as there is room for, and fill their `work.sums`."""
        raise NotImplementedError


class CpuEngine(Engine):
    def __init__(
        self, problem: Problem, runs: int, rungs: int, devices: Sequence[Device], budget: float
    ) -> None:
        super().__init__(problem, runs, rungs, devices, budget)
        tables = aligned_zeros(self.room.chains * math.prod(self.table_shape) + TABLE_PADDING, np.float32)
        self.buffers = Buffers(
            (0,) * self.states,
            self.codes,
            self.weights,
            self.groups,
            tables[:-TABLE_PADDING].reshape(-1, *self.table_shape),
            aligned_zeros(self._message_shape(self.codes.shape[1]), np.float32),
            aligned_zeros((self.room.chains, len(self.groups), max(self.states * TILE, 64)), np.float32),
        )
        # Threads take whole chains first, as each can then fill its own tables.
        self._by_chain = math.gcd(self.device.threads, self.room.chains)
        self._by_group = self._shares(self.device.threads // self._by_chain)

    def evaluate(self, chains: Chains, spread: Spread = map) -> None:
        is_split, size = len(self._by_group) > 1, self.room.chains // self._by_chain
        if is_split:
            follow_plans(self.buffers, self.work, chains, (0, 0), True)
        tasks = [
            ((first, first + size), groups) for first in range(*chains, size) for groups in self._by_group
        ]
        list(spread(lambda task: follow_plans(self.buffers, self.work, *task, not is_split), tasks))


class _Card(NamedTuple):
    """One card's share of the patterns. It has a recording for the first chain of each turn."""

    groups: slice
    recordings: dict[int, Recording]
    sums: NDArray
    arrays: tuple[Any, ...]  # a recording does not keep them alive


class GpuEngine(Engine):
    def __init__(
        self, problem: Problem, runs: int, rungs: int, devices: Sequence[Device], budget: float
    ) -> None:
        super().__init__(problem, runs, rungs, devices, budget)
        self._variant, self._shared_bytes = _VARIANTS[self.states], 4 * math.prod(self.table_shape[2:])
        self._cards = []
        for device, groups in zip(devices, self._shares(len(devices)), strict=False):
            with device.xp.cuda.Device(device.card):
                self._cards.append(self._set_up(device, slice(*groups)))

    def _set_up(self, device: Device, groups: slice) -> _Card:
        xp, columns, tiles = (
            device.xp,
            slice(_WARP * groups.start, _WARP * groups.stop),
            groups.stop - groups.start,
        )
        (partitions, _, categories, *entries), chains = self.table_shape, self.room.chains
        orders, sums = xp.zeros(len(self._orders), np.uint8), xp.zeros((chains, tiles, 2), np.float64)
        spectra, lengths, flips, plans = self._views(orders)
        tables = xp.empty((chains, *self.table_shape), np.float32)
        messages = xp.empty(self._message_shape(_WARP * tiles), np.float32)
        shared = (plans, flips, spectra, tables, plans.shape[1], self.taxa, partitions)
        table_grid = (
            min(blocks_for(_TABLE_BLOCKS, partitions), 2 * self.taxa - 3),
            categories * partitions,
            chains,
        )
        data = (self.codes[:, columns], self.weights[:, columns], self.groups[groups, 0].astype(np.int32))
        own, host_sums = (
            (*map(device.upload, data), messages, sums),
            device.host_buffer(sums.shape, np.float64),
        )

        def launch(first: int) -> None:
            FILL_TABLES.launch(table_grid, math.prod(entries), *shared, lengths, first, **self._variant)
            FOLLOW_PLANS.launch(
                (tiles, chains), (_WARP, categories), *shared, *own, self.room.copies, first,
                shared_bytes=self._shared_bytes, **self._variant,
            )  # fmt: skip

        launch(0)  # on empty plans, as nothing can be compiled while recording
        recordings = {
            first: Recording((self._orders, orders), partial(launch, first), (sums, host_sums))
            for first in range(0, len(plans), chains)
        }
        return _Card(groups, recordings, host_sums, (*shared, *own))

    def evaluate(self, chains: Chains, spread: Spread = map) -> None:
        for card in self._cards:
            card.recordings[chains[0]].start()
        for card in self._cards:
            card.recordings[chains[0]].wait()
            self.work.sums[chains[0] : chains[1], card.groups] = card.sums


def make_engine(
    problem: Problem, runs: int, rungs: int, devices: Sequence[Device], budget: float = 0
) -> Engine:
    """With no `budget`, one chain has no spare messages."""
    return (GpuEngine if devices[0].is_gpu else CpuEngine)(problem, runs, rungs, devices, budget)
