"""Dealing reads to the warps of pairhmm.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import PackedGroups, starts_of
from warploci.calling.pairhmm_model import (
    BASE_CODES,
    ERROR_RATES,
    LONGEST_FLOAT32_READ,
    START,
    finish_likelihood,
    forward_cell,
    row_emissions,
    row_transitions,
)
from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.jit import kernel
from warploci.device.select import Device

_ROW_CHOICES = (13, 16, 19, 20)
_UNROLL = 4
_THREADS, _WARP = 128, 32
_FORWARD = CudaKernel(
    __file__,
    "pairhmm.cu",
    "forward",
    cells=[forward_cell, row_emissions, row_transitions, finish_likelihood],
    variants=[{"ROWS": rows, "UNROLL": _UNROLL} for rows in _ROW_CHOICES],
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
def _sort_tasks(batch: Any, group_order: Any, result_starts: Any, next_of_shape: Any, tasks: Any) -> None:
    _, read_starts, _, _, group_reads, group_haplotypes = batch
    for group in group_order:
        haplotypes = group_haplotypes[group + 1] - group_haplotypes[group]
        for read in range(group_reads[group], group_reads[group + 1]):
            length = read_starts[read + 1] - read_starts[read]
            if length <= LONGEST_FLOAT32_READ:
                task = next_of_shape[_SHAPE_OF_LENGTH[length]]
                next_of_shape[_SHAPE_OF_LENGTH[length]] += 1
                tasks[task, 0], tasks[task, 1] = read_starts[read], length
                tasks[task, 2], tasks[task, 3] = group_haplotypes[group], haplotypes
                tasks[task, 4] = result_starts[group] + (read - group_reads[group]) * haplotypes


class ResidentBatch(NamedTuple):
    """A batch on the card: the warps for each choice of rows, and the kernel's other inputs."""

    warps: dict[int, Any]
    inputs: list[Any]

    def launch(self, out: Any) -> None:
        for rows, warps in self.warps.items():
            _FORWARD.launch(
                blocks_for(len(warps) * _WARP, _THREADS),
                _THREADS,
                warps,
                len(warps),
                *self.inputs,
                START,
                out,
                shared_bytes=6 * blocks_for(rows, 4) * 16 * _THREADS,
                ROWS=rows,
                UNROLL=_UNROLL,
            )


def upload_batch(batch: PackedGroups, device: Device) -> ResidentBatch:
    """Sort the reads so that those of a warp have one shape and about as many columns to pass."""
    lengths = np.diff(batch.read_starts)
    shapes = _SHAPE_OF_LENGTH[lengths[lengths <= LONGEST_FLOAT32_READ]]
    task_starts = starts_of(np.bincount(shapes, minlength=len(_SHAPE_ROWS)))
    columns = np.diff(batch.haplotype_starts[batch.group_haplotype_starts])
    group_order = np.lexsort((-columns, -np.diff(batch.group_haplotype_starts)))
    tasks = np.empty((len(shapes), 5), np.int32)
    _sort_tasks(batch, group_order, batch.result_starts(), task_starts.copy(), tasks)

    warp_counts = -(-np.diff(task_starts) // _TEAMS_A_WARP)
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
        [device.upload(array) for array in (tasks, batch.reads, codes, starts, base_codes, ERROR_RATES)],
    )


def forward_on_gpu(batch: PackedGroups, out: NDArray[np.float64], device: Device) -> None:
    """Fill `out` with log10 likelihoods, which are not finite where float32 will not do."""
    likelihoods = device.xp.full(len(out), np.nan)
    upload_batch(batch, device).launch(likelihoods)
    staged = device.host_buffer(len(out), np.float64)
    likelihoods.get(out=staged)
    out[:] = staged
