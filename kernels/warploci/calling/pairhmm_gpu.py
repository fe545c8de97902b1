"""Dealing reads to the warps of pairhmm.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import PackedGroups, starts_of
from warploci.calling.pairhmm_model import (
    BASE_CODES,
    ERROR_RATES,
    LEAST_TRUSTED_SUM,
    LONGEST_FLOAT32_READ,
    START,
    finish_likelihood,
    forward_cell,
    row_emissions,
    row_transitions,
)
from warploci.device.cuda import CudaKernel, Variant, blocks_for
from warploci.device.jit import kernel
from warploci.device.select import Device, download

_ROW_CHOICES = (13, 16, 19, 20)
_WIDE_ROWS = 8
_HAPLOTYPES_A_TASK = 8  # a launch lasts as long as its longest task
_THREADS, _WARP, _CODES = 128, 32, 6
_NARROW: dict[int, Variant] = {rows: {"REAL": "float", "ROWS": rows, "UNROLL": 4} for rows in _ROW_CHOICES}
_WIDE: Variant = {"REAL": "double", "ROWS": _WIDE_ROWS, "UNROLL": 1}
# Bytes, the value of row 0 and the least trusted sum.
_RANGES = {"float": (4, START, LEAST_TRUSTED_SUM), "double": (8, 2.0**1000, 1e-280)}
_FORWARD = CudaKernel(
    __file__,
    "pairhmm.cu",
    "forward",
    cells=[forward_cell, row_emissions, row_transitions, finish_likelihood],
    variants=[*_NARROW.values(), _WIDE],
)
# A shape is rows a thread and threads a team.
_SHAPE_ROWS = np.repeat(_ROW_CHOICES, _WARP)
_SHAPE_TEAMS = np.tile(np.arange(1, _WARP + 1), len(_ROW_CHOICES))
_TEAMS_A_WARP = _WARP // _SHAPE_TEAMS


def _cheapest_shapes() -> NDArray[np.intp]:
    """The shape for each read length, by instructions issued on a typical haplotype."""
    cost = (5.25 * _SHAPE_ROWS + 10) * (200 + _SHAPE_TEAMS) / _TEAMS_A_WARP
    fits = np.arange(LONGEST_FLOAT32_READ + 1)[:, None] <= _SHAPE_ROWS * _SHAPE_TEAMS
    return np.where(fits, cost, np.inf).argmin(axis=1)


_SHAPE_OF_LENGTH = _cheapest_shapes()


@kernel(_nrt=False)
def _deal_tasks(batch: Any, parts: Any, next_of_shape: Any, tasks: Any) -> None:
    """A counting sort by shape. With no room in `tasks`, it only counts."""
    read_starts, group_reads = batch.read_starts, batch.group_read_starts
    for part in range(len(parts)):
        group, first_haplotype, haplotypes = parts[part, 0], parts[part, 1], parts[part, 2]
        result, stride = parts[part, 3], parts[part, 4]
        for read in range(group_reads[group], group_reads[group + 1]):
            length = read_starts[read + 1] - read_starts[read]
            if length <= LONGEST_FLOAT32_READ:
                task = next_of_shape[_SHAPE_OF_LENGTH[length]]
                next_of_shape[_SHAPE_OF_LENGTH[length]] += 1
                if len(tasks):
                    tasks[task, 0], tasks[task, 1] = read_starts[read], length
                    tasks[task, 2], tasks[task, 3], tasks[task, 4] = first_haplotype, haplotypes, result
            result += stride


def _parts(batch: PackedGroups) -> NDArray[np.int64]:
    """Each group's haplotypes, a few at a time, with the most columns first.

    A row is (group, first haplotype, haplotypes, first result, results a read).
    """
    sizes = np.diff(batch.group_haplotype_starts)
    counts = -(-sizes // _HAPLOTYPES_A_TASK)
    groups = np.repeat(np.arange(len(sizes)), counts)
    skipped = (np.arange(len(groups)) - starts_of(counts)[groups]) * _HAPLOTYPES_A_TASK
    first, taken = (
        batch.group_haplotype_starts[groups] + skipped,
        np.minimum(sizes[groups] - skipped, _HAPLOTYPES_A_TASK),
    )
    columns = batch.haplotype_starts[first + taken] - batch.haplotype_starts[first]
    parts = np.stack([groups, first, taken, batch.result_starts()[groups] + skipped, sizes[groups]], axis=1)
    return parts[np.lexsort((-columns, -taken))]


def _launch(variant: Variant, warps: Any, tasks: Any, inputs: list[Any], out: Any) -> None:
    size, start, least_trusted = _RANGES[str(variant["REAL"])]
    blocks = blocks_for(len(warps) * _WARP, _THREADS)
    shared_bytes = _CODES * blocks_for(int(variant["ROWS"]), 4) * 4 * size * _THREADS
    arguments = (warps, len(warps), tasks, *inputs, start, least_trusted, out)
    _FORWARD.launch(blocks, _THREADS, *arguments, shared_bytes=shared_bytes, **variant)


class ResidentBatch(NamedTuple):
    """A batch on the card: the warps for each choice of rows, and the kernel's other inputs."""

    warps: dict[int, Any]
    tasks: Any
    inputs: list[Any]

    def launch(self, out: Any) -> None:
        for rows, warps in self.warps.items():
            _launch(_NARROW[rows], warps, self.tasks, self.inputs, out)


def upload_batch(batch: PackedGroups, device: Device) -> ResidentBatch:
    """Sort the reads so that those of a warp have one shape and about as many columns to pass."""
    parts, task_counts = _parts(batch), np.zeros(len(_SHAPE_ROWS), np.int64)
    _deal_tasks(batch, parts, task_counts, np.empty((0, 5), np.int32))
    task_starts = starts_of(task_counts)
    tasks = np.empty((task_starts[-1], 5), np.int32)
    _deal_tasks(batch, parts, task_starts.copy(), tasks)

    warp_counts = -(-task_counts // _TEAMS_A_WARP)
    warp_starts, shape = starts_of(warp_counts), np.repeat(np.arange(len(warp_counts)), warp_counts)
    first = task_starts[shape] + (np.arange(len(shape)) - warp_starts[shape]) * _TEAMS_A_WARP[shape]
    taken = np.minimum(_TEAMS_A_WARP[shape], task_starts[shape + 1] - first)
    warps = np.stack([first, taken, _SHAPE_TEAMS[shape]], axis=1, dtype=np.int32)
    haplotypes = tasks[first, 3]
    heaviest_first = device.upload(warps[np.lexsort((-haplotypes, _SHAPE_ROWS[shape]))])
    bounds = warp_starts[::_WARP]
    base_codes, starts = device.upload(BASE_CODES), batch.haplotype_starts.astype(np.int32)
    codes = base_codes.take(device.upload(batch.haplotypes))
    return ResidentBatch(
        {rows: heaviest_first[bounds[n] : bounds[n + 1]] for n, rows in enumerate(_ROW_CHOICES)},
        device.upload(tasks),
        [device.upload(array) for array in (batch.reads, codes, starts, base_codes, ERROR_RATES)],
    )


def _redo_wider(batch: PackedGroups, inputs: list[Any], out: NDArray[np.float64], device: Device) -> None:
    """Give a warp to each pair that float32 could not hold, if its read fits one in float64."""
    pairs, result_starts = np.flatnonzero(~np.isfinite(out)), batch.result_starts()
    groups = np.searchsorted(result_starts, pairs, "right") - 1
    rows, columns = np.divmod(pairs - result_starts[groups], np.diff(batch.group_haplotype_starts)[groups])
    reads, haplotypes = batch.group_read_starts[groups] + rows, batch.group_haplotype_starts[groups] + columns
    lengths = batch.read_starts[reads + 1] - batch.read_starts[reads]
    fit = np.flatnonzero(lengths <= _WIDE_ROWS * _WARP)
    if not len(fit):
        return
    numbers, ones = np.arange(len(fit)), np.ones_like(fit)
    tasks = np.stack([batch.read_starts[reads[fit]], lengths[fit], haplotypes[fit], ones, numbers], axis=1)
    warps = np.stack([numbers, ones, -(-lengths[fit] // _WIDE_ROWS)], axis=1)
    redone = device.xp.empty(len(fit))
    _launch(_WIDE, device.upload(warps, np.int32), device.upload(tasks, np.int32), inputs, redone)
    out[pairs[fit]] = download(redone)


def forward_on_gpu(batch: PackedGroups, out: NDArray[np.float64], device: Device) -> None:
    """Fill `out` with log10 likelihoods, which are not finite where rows must be rescaled."""
    resident, likelihoods = upload_batch(batch, device), device.xp.full(len(out), np.nan)
    resident.launch(likelihoods)
    staged = device.host_buffer(len(out), np.float64)
    likelihoods.get(out=staged)
    out[:] = staged
    _redo_wider(batch, resident.inputs, out, device)
