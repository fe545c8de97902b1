"""The likelihood of reads given haplotypes, by GATK's Pair-HMM."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import Group, PackedGroups, pack_groups
from warploci.calling.pairhmm_cpu import forward_on_cpu
from warploci.calling.pairhmm_gpu import forward_on_gpu
from warploci.calling.pairhmm_wide import redo_in_float64
from warploci.device.jit import kernel
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.device.transfer import in_parallel

_CELLS_A_CORE_SECOND = 2.5e10
_CPU_BATCH_CELLS, _GPU_BATCH_CELLS = 5e8, 8e9
# A base or a result costs about this many cells. Counting them bounds a batch's memory and 32-bit indexes.
_CPU_CELLS_AN_ITEM, _GPU_CELLS_AN_ITEM = 100, 1000
# Threads that feed a card begin with smaller batches, so that it soon has work.
_GROWING_BATCHES = 8


@kernel
def _work_starts(packed: Any) -> NDArray[np.int64]:
    """Three rows: the cells, the bases and the results before each group."""
    work = np.zeros((3, len(packed.group_read_starts)), np.int64)
    for group in range(work.shape[1] - 1):
        first_read, read_stop = packed.group_read_starts[group], packed.group_read_starts[group + 1]
        first, stop = packed.group_haplotype_starts[group], packed.group_haplotype_starts[group + 1]
        bases = packed.read_starts[read_stop] - packed.read_starts[first_read]
        columns = packed.haplotype_starts[stop] - packed.haplotype_starts[first]
        for row, amount in enumerate(
            (bases * columns, bases + columns, (read_stop - first_read) * (stop - first))
        ):
            work[row, group + 1] = work[row, group] + amount
    return work


def _cut_batches(packed: PackedGroups, work: NDArray[np.int64], device: Device) -> list[tuple[int, int]]:
    """The read and the result at which each batch begins, and the end. A large group is cut between reads."""
    batch = _GPU_BATCH_CELLS if device.is_gpu else _CPU_BATCH_CELLS
    item = _GPU_CELLS_AN_ITEM if device.is_gpu else _CPU_CELLS_AN_ITEM
    growing = _GROWING_BATCHES if device.is_gpu and device.threads > 1 else 1
    cells, bases, results = work
    total, cuts = cells[-1] + item * (bases[-1] + results[-1]), []
    if total > batch / growing:
        places = (np.minimum(np.arange(1, total / batch + growing) / growing, 1) * batch).cumsum()
        costs, group_reads = cells + item * (bases + results), packed.group_read_starts
        reads = np.interp(places, costs, group_reads).astype(int)
        reads = reads[reads < group_reads[-1]]
        groups = np.searchsorted(group_reads, reads, "right") - 1
        skipped = (reads - group_reads[groups]) * np.diff(packed.group_haplotype_starts)[groups]
        cuts = list(zip(reads.tolist(), (results[groups] + skipped).tolist(), strict=True))
    return sorted({(0, 0), *cuts, (len(packed.read_starts) - 1, int(results[-1]))})


def packed_read_likelihoods(
    packed: PackedGroups, *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.float64]:
    """`read_likelihoods` from flat arrays to a flat array.

    The groups' [read, haplotype] matrices follow one another, from `packed.result_starts()`.
    """
    packed = packed.checked()
    work = _work_starts(packed)
    cells, _, results = work[:, -1]
    likelihoods = np.empty(results)

    def compute(span: tuple[tuple[int, int], tuple[int, int]]) -> None:
        (first_read, first_result), (read_stop, result_stop) = span
        if first_result == result_stop:
            return
        out = likelihoods[first_result:result_stop]
        if chosen.is_gpu and forward_on_gpu(packed, (first_read, read_stop), out, chosen):
            return
        batch = packed.part(first_read, read_stop)
        if not chosen.is_gpu:
            forward_on_cpu(batch, out)
        if (bad_read := redo_in_float64(batch, out)) >= 0:
            raise ValueError(f"read {first_read + bad_read} has a quality outside Phred+33, '!' to '~'")

    with use(device, threads, cpu_seconds=cells / _CELLS_A_CORE_SECOND) as chosen:
        spans = list(pairwise(_cut_batches(packed, work, chosen)))
        if not chosen.is_gpu:
            list(map_batches(compute, spans, chosen, label="Pair-HMM"))
        elif min(chosen.threads, len(spans)) > 1:
            in_parallel(compute, spans, chosen)  # starting threads would take as long as the card's work
        else:
            list(map(compute, spans))
    return likelihoods


def read_likelihoods(
    groups: Iterable[Group], *, device: str | Device = "auto", threads: int | None = None
) -> list[NDArray[np.float64]]:
    """The log10 likelihood of each read given each haplotype of its group.

    Parameters
    ----------
    groups
        Pairs of (reads, haplotypes). A read is (bases, base_q, ins_q, del_q, gcp), five equally long strings
        or bytes with the qualities in Phred+33. Case is ignored; a letter other than ACGT matches any base.

    Returns
    -------
    An array [read, haplotype] for each group.
    """
    packed = pack_groups(groups)
    likelihoods = packed_read_likelihoods(packed, device=device, threads=threads)
    shapes = zip(np.diff(packed.group_read_starts), np.diff(packed.group_haplotype_starts), strict=True)
    spans = pairwise(packed.result_starts().tolist())
    return [
        likelihoods[first:stop].reshape(shape) for (first, stop), shape in zip(spans, shapes, strict=True)
    ]
