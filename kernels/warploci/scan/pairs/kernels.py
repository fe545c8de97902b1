"""The screen's schedules for hard calls: popcounts over bit planes, then the bound on each pair."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import popcount, where
from warploci.device.select import Device, download
from warploci.device.simd import INSTRUCTION_SET, aligned_zeros, has, lanes_of
from warploci.device.vectors import any_lane, load, load_as, reinterpret, splat, store
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.packed import call_masks
from warploci.scan.pairs.bound import IS_PRODUCT, screen_calls, screen_genotypic, screen_product
from warploci.scan.pairs.tensor_cores import launch_screen

MARKER_STEP = 384  # blocks of markers are padded to a multiple of this, which suits every schedule
_LANES = lanes_of(np.uint32)
_STRIP = 6  # planes of the markers b whose counts stay in registers
_CACHED_ROWS = 16 * _STRIP
# Without a vector popcount, a byte holds four samples, which one table look-up counts.
_BY_NIBBLES = INSTRUCTION_SET != "neon" and not has("avx512vpopcntdq")
_NIBBLES, _NIBBLES_A_BYTE_SUM = 0x0F0F0F0F, 63


class Planes(NamedTuple):
    """Of one group of samples, or of two. The second starts at `split`, in the schedule's units."""

    bits: Any
    split: int


def _bits(block: CallBlock, planes: int, markers: int) -> Any:
    device = block.device
    missing, one, two = call_masks(block.packed.view(np.uint32), np.uint32(0x55555555))
    half = one.shape[1] // 2
    bits = device.xp.zeros((markers, planes, half + -half % (16 if device.is_gpu else 1)), np.uint32)
    for plane, mask in enumerate((one, two, missing)[:planes]):
        bits[: len(block), plane, :half] = mask[:, :half] | mask[:, half:] << np.uint32(1)
    if _BY_NIBBLES and not device.is_gpu:
        return np.concatenate([bits, bits >> np.uint32(4)], axis=2)
    return bits


def bit_planes(groups: list[CallBlock], planes: int, markers: int, first: bool) -> Planes:
    """A bit for each sample with one copy, with two, and (third) with no call.

    The `first` markers of the pairs are laid out across lanes.
    """
    device, parts = groups[0].device, [_bits(block, planes, markers) for block in groups]
    bits, split = parts[0] if len(parts) == 1 else device.xp.concatenate(parts, axis=2), parts[0].shape[2]
    if device.is_gpu:
        by_chunk = bits.reshape(markers // 8, 8, planes, -1, 4, 4).transpose(3, 0, 2, 4, 1, 5)
        return Planes(device.xp.ascontiguousarray(by_chunk), split // 16)
    if not first:
        return Planes(bits.reshape(markers * planes, -1), split)
    by_lane = bits.reshape(markers // _LANES, _LANES, planes, -1).transpose(0, 2, 3, 1)
    out = aligned_zeros(by_lane.shape, np.uint32)
    out[...] = by_lane
    return Planes(out, split)


if _BY_NIBBLES:

    @cell
    def _shared(bits: Any, word: Any) -> Any:
        return reinterpret(popcount(reinterpret(bits & _NIBBLES & word, np.uint8)), np.uint32)

    @cell
    def _total(sums: Any) -> Any:
        halves = (sums & 0x00FF00FF) + (sums >> 8 & 0x00FF00FF)
        return (halves & 0xFFFF) + (halves >> 16)

else:

    @cell
    def _shared(bits: Any, word: Any) -> Any:
        return popcount(bits & word)

    @cell
    def _total(sums: Any) -> Any:
        return sums


_RUN = _NIBBLES_A_BYTE_SUM if _BY_NIBBLES else 1 << 30


@subroutine
def _count_strip(
    planes_a: NDArray, group: int, planes_b: NDArray, first: int, start: int, stop: int, shared: NDArray
) -> None:
    """The bits that each plane of a vector of markers a shares with six rows of `planes_b`, in some words."""
    _, planes, words, _ = planes_a.shape
    r0, r1, r2 = planes_b[first], planes_b[first + 1], planes_b[first + 2]
    r3, r4, r5 = planes_b[first + 3], planes_b[first + 4], planes_b[first + 5]
    for plane in range(planes):
        base, at = (group * planes + plane) * words * _LANES, plane * _STRIP * _LANES
        for run in range(start, stop, _RUN):
            s0 = s1 = s2 = s3 = s4 = s5 = splat(np.uint32(0))
            for word in range(np.uint64(run), np.uint64(min(run + _RUN, stop))):
                bits = load(planes_a, base + np.int64(word) * _LANES)
                s0, s1 = s0 + _shared(bits, r0[word]), s1 + _shared(bits, r1[word])
                s2, s3 = s2 + _shared(bits, r2[word]), s3 + _shared(bits, r3[word])
                s4, s5 = s4 + _shared(bits, r4[word]), s5 + _shared(bits, r5[word])
            for n, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                place = at + n * _LANES
                store(shared, place, _total(sums) if run == start else _total(sums) + load(shared, place))


@cell
def _count(shared: NDArray, planes: int, marker: int, plane: int, other: int) -> Any:
    """One of the nine counts of a strip's marker. Without missing calls, those of the third plane are 0."""
    at = (plane * _STRIP + marker * planes + other) * _LANES
    return load_as(shared, at, np.float32) if max(plane, other) < planes else splat(np.float32(0))


@cell
def _counts(shared: NDArray, planes: int, n: int) -> tuple[Any, ...]:
    return (
        _count(shared, planes, n, 0, 0), _count(shared, planes, n, 0, 1), _count(shared, planes, n, 0, 2),
        _count(shared, planes, n, 1, 0), _count(shared, planes, n, 1, 1), _count(shared, planes, n, 1, 2),
        _count(shared, planes, n, 2, 0), _count(shared, planes, n, 2, 1), _count(shared, planes, n, 2, 2),
    )  # fmt: skip


@cell
def _nine(array: NDArray, start: int, step: int) -> tuple[Any, ...]:
    """Vectors at equal steps."""
    first = (load(array, start), load(array, start + step), load(array, start + 2 * step))
    second = (load(array, start + 3 * step), load(array, start + 4 * step), load(array, start + 5 * step))
    return (
        first
        + second
        + (load(array, start + 6 * step), load(array, start + 7 * step), load(array, start + 8 * step))
    )


@cell
def _nine_splats(x: NDArray) -> tuple[Any, ...]:
    return (
        splat(x[0]),
        splat(x[1]),
        splat(x[2]),
        splat(x[3]),
        splat(x[4]),
        splat(x[5]),
        splat(x[6]),
        splat(x[7]),
        splat(x[8]),
    )


@subroutine
def _note(may: Any, at: int, flags: NDArray, found: NDArray) -> None:
    store(flags, 0, where(may, splat(np.int32(1)), 0))
    for lane in range(_LANES):
        if flags[lane]:
            found[0] += 1
            if found[0] < len(found):
                found[found[0]] = at + lane


@kernel(_nrt=False)
def _screen_products(
    planes_a: NDArray, planes_b: NDArray, weighted: NDArray, fields_a: NDArray, fields_b: NDArray,
    limits: NDArray, work: NDArray, found: NDArray,
) -> None:  # fmt: skip
    groups, planes, words, _ = planes_a.shape
    columns, wide_limits, shared = groups * _LANES, _nine_splats(limits), work[0]
    for top in range(0, len(planes_b), _CACHED_ROWS):
        for group in range(groups):
            a = _nine(fields_a, group * _LANES, columns)
            for first in range(top, top + _CACHED_ROWS, _STRIP):
                _count_strip(planes_a, group, planes_b, first, np.int64(0), words, shared)
                for n in range(_STRIP // planes):
                    row = first // planes + n
                    at, b = row * columns + group * _LANES, _nine_splats(fields_b[:, row])
                    product = load_as(weighted, at, np.float32)
                    may = screen_calls(product, _counts(shared, planes, n), a, b, wide_limits)
                    if any_lane(may):
                        _note(may, at, work[2], found)


@kernel(_nrt=False)
def _screen_case_control(
    planes_a: NDArray, planes_b: NDArray, split: int, fields_a: NDArray, fields_b: NDArray,
    limits: NDArray, work: NDArray, found: NDArray,
) -> None:  # fmt: skip
    groups, planes, words, _ = planes_a.shape
    columns, wide_limits, cases, controls = groups * _LANES, _nine_splats(limits), work[0], work[1]
    for top in range(0, len(planes_b), _CACHED_ROWS):
        for group in range(groups):
            a = _nine(fields_a, group * _LANES, columns)
            for first in range(top, top + _CACHED_ROWS, _STRIP):
                _count_strip(planes_a, group, planes_b, first, np.int64(0), split, cases)
                _count_strip(planes_a, group, planes_b, first, split, words, controls)
                for n in range(_STRIP // planes):
                    row = first // planes + n
                    b, among_cases = _nine_splats(fields_b[:, row]), _counts(cases, planes, n)
                    among_controls = _counts(controls, planes, n)
                    if limits[IS_PRODUCT]:
                        may = screen_product(among_cases, among_controls, a, b, wide_limits)
                    else:
                        may = screen_genotypic(among_cases, among_controls, a, b, wide_limits)
                    if any_lane(may):
                        _note(may, row * columns + group * _LANES, work[2], found)


class Side(NamedTuple):
    """A block of markers as a screen multiplies it. `fields` has a padded row for each figure."""

    fields: Any
    factor: Any
    planes: Any


def screen_tile(a: Side, b: Side, limits: NDArray, device: Device) -> tuple[NDArray, NDArray]:
    """The pairs that may be reported, as places in `a` and in `b`, padding included.

    Sides without a `factor` are of cases and controls.
    """
    (bits_a, split), bits_b, columns = a.planes, b.planes.bits, a.fields.shape[1]
    weighted = None if a.factor is None else a.factor.products(b.factor, trim=False)
    capacity, arguments = 1 << 16, (a.fields, b.fields, device.upload(limits, np.float32))
    while True:
        found = device.xp.zeros(1 + capacity, np.int32)
        if device.is_gpu:
            launch_screen(bits_a, bits_b, split, weighted, *arguments, found, limits[IS_PRODUCT] > 0, device)
        else:
            work = aligned_zeros((3, 3 * _STRIP * _LANES), np.uint32)
            if weighted is None:
                _screen_case_control(bits_a, bits_b, split, *arguments, work, found)
            else:
                _screen_products(bits_a, bits_b, weighted, *arguments, work, found)
        places = download(found)
        if places[0] <= capacity:
            in_b, in_a = np.divmod(np.sort(places[1 : 1 + places[0]]), columns)
            return in_a, in_b
        capacity = int(places[0])
