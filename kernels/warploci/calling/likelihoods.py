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

_CELLS_A_CORE_SECOND = 1e10
_CPU_BATCH_CELLS, _GPU_BATCH_CELLS = 5e8, 8e9
# A base or a result costs about this many cells. Counting them bounds a batch's memory and 32-bit indexes.
_CELLS_AN_ITEM = 100


def _cost_starts(packed: PackedGroups) -> NDArray[np.int64]:
    """The work before each group, in cells."""
    bases = np.diff(packed.read_starts[packed.group_read_starts])
    columns = np.diff(packed.haplotype_starts[packed.group_haplotype_starts])
    return starts_of(bases * columns + _CELLS_AN_ITEM * (bases + columns + np.diff(packed.result_starts())))


def _cut_reads(packed: PackedGroups, costs: NDArray[np.int64], batch_cells: float) -> list[int]:
    """Where batches of about equal work begin. A large group is cut between its reads."""
    cuts = np.interp(np.arange(batch_cells, costs[-1], batch_cells), costs, packed.group_read_starts)
    return sorted({0, *cuts.astype(int).tolist(), len(packed.read_starts) - 1})


def packed_read_likelihoods(
    packed: PackedGroups, *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.float64]:
    """`read_likelihoods` from flat arrays to a flat array.

    The groups' [read, haplotype] matrices follow one another, from `packed.result_starts()`.
    """
    packed = packed.checked()
    result_starts, costs = packed.result_starts(), _cost_starts(packed)
    likelihoods = np.empty(result_starts[-1])

    def compute(reads: tuple[int, int]) -> None:
        batch = packed.part(*reads)
        group = np.searchsorted(packed.group_read_starts, reads[0], "right") - 1
        skipped = (reads[0] - packed.group_read_starts[group]) * batch.group_haplotype_starts[1]
        out = likelihoods[result_starts[group] + skipped :][: batch.result_starts()[-1]]
        if not len(out):
            return
        if chosen.is_gpu:
            forward_on_gpu(batch, out, chosen)
        else:
            forward_on_cpu(batch, out)
        if (bad_read := redo_in_float64(batch, out)) >= 0:
            raise ValueError(f"read {reads[0] + bad_read} has a quality outside Phred+33, '!' to '~'")

    with use(device, threads, cpu_seconds=costs[-1] / _CELLS_A_CORE_SECOND) as chosen:
        cuts = _cut_reads(packed, costs, _GPU_BATCH_CELLS if chosen.is_gpu else _CPU_BATCH_CELLS)
        for _ in map_batches(compute, list(pairwise(cuts)), chosen, label="Pair-HMM"):
            pass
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
