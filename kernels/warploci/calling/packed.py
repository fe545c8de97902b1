"""Groups of reads and haplotypes in flat arrays, as the Pair-HMM takes them."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel

Text = str | bytes
Group = tuple[Sequence[Sequence[Text]], Sequence[Text]]

# The columns of `PackedGroups.reads`.
BASE, BASE_QUALITY, INSERTION_QUALITY, DELETION_QUALITY, GAP_QUALITY = range(5)
_FIELDS = ("bases", "base_q", "ins_q", "del_q", "gcp")
_STARTS = ("read_starts", "haplotype_starts", "group_read_starts", "group_haplotype_starts")
_DTYPES = (np.uint8, np.int64, np.uint8, np.int64, np.int64, np.int64)


class PackedGroups(NamedTuple):
    """Each `*_starts` array rises from 0 and ends with the total, so item k spans starts[k]:starts[k + 1].

    Attributes
    ----------
    reads
        Bytes of shape (all read bases, 5): the letter, then its base, insertion, deletion and
        gap-continuation qualities in Phred+33.
    haplotypes
        The letters of all haplotypes.
    read_starts, haplotype_starts
        Where each read and haplotype begins.
    group_read_starts, group_haplotype_starts
        The first read and haplotype of each group.
    """

    reads: NDArray[np.uint8]
    read_starts: NDArray[np.int64]
    haplotypes: NDArray[np.uint8]
    haplotype_starts: NDArray[np.int64]
    group_read_starts: NDArray[np.int64]
    group_haplotype_starts: NDArray[np.int64]

    def result_starts(self) -> NDArray[np.int64]:
        """Where each group's [read, haplotype] matrix begins among the likelihoods."""
        return starts_of(np.diff(self.group_read_starts) * np.diff(self.group_haplotype_starts))

    def group_of_reads(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.group_read_starts) - 1), np.diff(self.group_read_starts))

    def part(self, first: int, stop: int) -> "PackedGroups":
        """The reads first:stop with the haplotypes of their groups. The letters are not copied."""
        first_group, last_group = np.searchsorted(self.group_read_starts, [first, stop - 1], "right") - 1
        groups = slice(first_group, last_group + 2)
        group_haplotypes = self.group_haplotype_starts[groups]
        read_starts = self.read_starts[first : stop + 1]
        haplotype_starts = self.haplotype_starts[group_haplotypes[0] : group_haplotypes[-1] + 1]
        arrays = (
            self.reads[read_starts[0] : read_starts[-1]],
            read_starts - read_starts[0],
            self.haplotypes[haplotype_starts[0] : haplotype_starts[-1]],
            haplotype_starts - haplotype_starts[0],
            self.group_read_starts[groups].clip(first, stop) - first,
            group_haplotypes - group_haplotypes[0],
        )
        return PackedGroups(*map(_contiguous, arrays, _DTYPES))

    def checked(self) -> "PackedGroups":
        """The same in the layout that the kernels assume. They check no index themselves."""
        packed = PackedGroups(*map(_contiguous, self, _DTYPES))
        if packed.reads.shape[1:] != (len(_FIELDS),) or any(array.ndim != 1 for array in packed[1:]):
            raise ValueError("reads must have the shape (bases, 5), and the other arrays one dimension")
        if len(packed.group_read_starts) != len(packed.group_haplotype_starts):
            raise ValueError("group_read_starts and group_haplotype_starts must be equally long")
        all_starts = (packed.read_starts, *packed[3:])
        totals = len(packed.reads), len(packed.haplotypes), len(all_starts[0]) - 1, len(all_starts[1]) - 1
        for name, starts, total, trend in zip(_STARTS, all_starts, totals, _trends(all_starts), strict=True):
            if not len(starts) or starts[0] or starts[-1] != total or trend < 0:
                raise ValueError(f"{name} must rise from 0 to {total}")
            if not trend and not name.startswith("group"):
                raise ValueError(f"{name.removesuffix('_starts')} {np.diff(starts).argmin()} is empty")
        return packed


@kernel
def _trends(arrays: Any) -> NDArray[np.int64]:
    """For each array, 1 if it always rises, -1 if it ever falls, and else 0."""
    trends = np.empty(len(arrays), np.int64)
    for n, values in enumerate(arrays):
        rises, falls = True, False
        for at in range(len(values) - 1):
            rises &= values[at + 1] > values[at]
            falls |= values[at + 1] < values[at]
        trends[n] = -1 if falls else int(rises)
    return trends


def _contiguous(array: object, dtype: type) -> NDArray:
    # Read-only throughout, or Numba would compile again for each mix of writable arrays.
    view: NDArray = np.asarray(array).astype(dtype, order="C", casting="safe", copy=False).view()
    view.flags.writeable = False
    return view


def starts_of(lengths: NDArray) -> NDArray[np.int64]:
    """Where items of these lengths begin when laid end to end, and their total."""
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def _lengths(items: Iterable[Sequence[object]]) -> NDArray[np.int64]:
    return np.fromiter(map(len, items), np.int64)


def _joined(texts: Sequence[Text]) -> NDArray[np.uint8]:
    is_text = bool(texts) and isinstance(texts[0], str)
    return np.frombuffer("".join(texts).encode("ascii") if is_text else b"".join(texts), np.uint8)  # type: ignore[arg-type]


def pack_groups(groups: Iterable[Group]) -> PackedGroups:
    """Pack (reads, haplotypes) pairs, where a read is (bases, base_q, ins_q, del_q, gcp)."""
    groups = list(groups)
    reads = list(chain.from_iterable(group[0] for group in groups))
    haplotypes = list(chain.from_iterable(group[1] for group in groups))
    if any(isinstance(group[1], Text) for group in groups):
        raise ValueError("a group's haplotypes must be a list of sequences, not one sequence")
    if (_lengths(reads) != len(_FIELDS)).any() or any(isinstance(read, Text) for read in reads[:1]):
        raise ValueError(f"a read must be ({', '.join(_FIELDS)})")
    texts = list(chain.from_iterable(reads))
    lengths = _lengths(texts).reshape(-1, len(_FIELDS))
    for read, field in np.argwhere(lengths != lengths[:, :1])[:1]:
        raise ValueError(
            f"read {read} has {lengths[read, 0]} bases but {lengths[read, field]} {_FIELDS[field]}"
        )
    return PackedGroups(
        np.stack([_joined(texts[field :: len(_FIELDS)]) for field in range(len(_FIELDS))], axis=1),
        starts_of(lengths[:, 0]),
        _joined(haplotypes),
        starts_of(_lengths(haplotypes)),
        starts_of(_lengths(group[0] for group in groups)),
        starts_of(_lengths(group[1] for group in groups)),
    )
