"""The likelihood of reads given haplotypes, by GATK's Pair-HMM."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from warploci.calling.packed import Group, PackedGroups, pack_groups, starts_of
from warploci.calling.pairhmm_cpu import forward_on_cpu
from warploci.calling.pairhmm_gpu import forward_on_gpu
from warploci.calling.pairhmm_wide import redo_in_float64
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.device.transfer import in_parallel

_CELLS_A_CORE_SECOND = 2.5e10
_CPU_BATCH_CELLS, _GPU_BATCH_CELLS = 5e8, 8e9
# A base or a result costs about this many cells. Counting them bounds a batch's memory and 32-bit indexes.
_CPU_CELLS_AN_ITEM, _GPU_CELLS_AN_ITEM = 100, 1000
# Threads that feed a card begin with smaller batches, so that it soon has work.
_GROWING_BATCHES = 8


def _work_starts(packed: PackedGroups, result_starts: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """The cells before each group, and the bases and results."""
    bases = packed.read_starts[packed.group_read_starts]
    columns = packed.haplotype_starts[packed.group_haplotype_starts]
    return starts_of(np.diff(bases) * np.diff(columns)), bases + columns + result_starts


def _cut_reads(packed: PackedGroups, cells: NDArray, items: NDArray, device: Device) -> list[int]:
    """Where batches of about equal work begin. A large group is cut between its reads."""
    if device.is_gpu:
        batch, costs = _GPU_BATCH_CELLS, cells + _GPU_CELLS_AN_ITEM * items
    else:
        batch, costs = _CPU_BATCH_CELLS, cells + _CPU_CELLS_AN_ITEM * items
    cuts = []
    if costs[-1] > batch:
        growing = _GROWING_BATCHES if device.is_gpu and device.threads > 1 else 1
        sizes = np.minimum(np.arange(1, costs[-1] / batch + growing) / growing, 1) * batch
        cuts = np.interp(sizes.cumsum(), costs, packed.group_read_starts).astype(int).tolist()
    return sorted({0, *cuts, len(packed.read_starts) - 1})


def packed_read_likelihoods(
    packed: PackedGroups, *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.float64]:
    """`read_likelihoods` from flat arrays to a flat array.

    The groups' [read, haplotype] matrices follow one another, from `packed.result_starts()`.
    """
    packed = packed.checked()
    result_starts, group_haplotypes = packed.result_starts(), np.diff(packed.group_haplotype_starts)
    cells, items = _work_starts(packed, result_starts)
    likelihoods = np.empty(result_starts[-1])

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

    with use(device, threads, cpu_seconds=cells[-1] / _CELLS_A_CORE_SECOND) as chosen:
        reads = _cut_reads(packed, cells, items, chosen)
        groups = np.searchsorted(packed.group_read_starts, reads[:-1], "right") - 1
        results = (
            result_starts[groups] + (reads[:-1] - packed.group_read_starts[groups]) * group_haplotypes[groups]
        )
        spans = list(pairwise(zip(reads, [*results.tolist(), len(likelihoods)], strict=True)))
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
