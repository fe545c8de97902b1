"""The screen's schedules for hard calls: popcounts over bit planes, then the bound on each pair."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import popcount, where
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros, lanes_of
from warploci.device.vectors import load, load_as, splat, store
from warploci.genotypes.blocks import CallBlock
from warploci.genotypes.packed import call_masks
from warploci.scan.pair_bound import FIELDS, LIMITS, screen_calls

MARKER_STEP = 384  # blocks of markers are padded to a multiple of this, which suits every schedule
_LANES = lanes_of(np.uint32)
_STRIP = 6  # planes of the markers b whose counts stay in registers

SCREEN = CudaKernel(
    __file__,
    "pair_screen.cu",
    "screen_pairs",
    cells=[screen_calls],
    variants=[
        {"PLANES": planes, "PORTABLE": portable, "FIELDS": FIELDS, "LIMITS": LIMITS}
        for planes in (2, 3)
        for portable in (0, 1)
    ],
)


def bit_planes(block: CallBlock, planes: int, markers: int, across_lanes: bool) -> Any:
    """A bit for each sample with one copy of the minor allele, with two, and (third) with no call."""
    xp, words = block.device.xp, block.packed.view(np.uint32)
    missing, one, two = call_masks(words, np.uint32(0x55555555))
    present = np.zeros(16 * words.shape[1], np.uint8)
    present[: block.samples] = 1
    real = block.device.upload(
        np.packbits(np.column_stack([present, 0 * present]), bitorder="little").view(np.uint32)
    )
    two = xp.where((block.mean > 1)[:, None], real ^ (missing | one | two), two)
    half = words.shape[1] // 2
    bits = xp.zeros((markers, planes, half + -half % (16 if block.device.is_gpu else 1)), np.uint32)
    for plane, mask in enumerate((one, two, missing)[:planes]):
        bits[: len(block), plane, :half] = mask[:, :half] | mask[:, half:] << np.uint32(1)
    if block.device.is_gpu:
        return xp.ascontiguousarray(bits.reshape(markers // 8, 8, planes, -1, 16).transpose(0, 3, 2, 1, 4))
    if not across_lanes:
        return bits
    by_lane = bits.reshape(markers // _LANES, _LANES, planes, half).transpose(0, 2, 3, 1)
    out = aligned_zeros(by_lane.shape, np.uint32)
    out[...] = by_lane
    return out


@subroutine
def count_strip(lanes: NDArray, start: int, strip: NDArray, first: int, counts: NDArray, at: int) -> None:
    """The bits that one plane of a vector of markers, from `start` on, shares with each of six "
    "rows of `strip`."""
    s0 = s1 = s2 = s3 = s4 = s5 = splat(np.uint32(0))
    for word in range(strip.shape[1]):
        bits = load(lanes, start + word * _LANES)
        s0, s1 = s0 + popcount(bits & strip[first, word]), s1 + popcount(bits & strip[first + 1, word])
        s2, s3 = s2 + popcount(bits & strip[first + 2, word]), s3 + popcount(bits & strip[first + 3, word])
        s4, s5 = s4 + popcount(bits & strip[first + 4, word]), s5 + popcount(bits & strip[first + 5, word])
    for n, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(counts, at + n * _LANES, sums)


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


@kernel(_nrt=False)
def _screen(
    planes_a: NDArray, planes_b: NDArray, weighted: NDArray, fields_a: NDArray, fields_b: NDArray,
    limits: NDArray, shared: NDArray, counts: NDArray, passed: NDArray,
) -> None:  # fmt: skip
    groups, planes, words, _ = planes_a.shape
    columns, per_strip, wide_limits = groups * _LANES, _STRIP // planes, _nine_splats(limits)
    for top in range(0, len(planes_b), 16 * _STRIP):  # these rows stay in cache
        for group in range(groups):
            a = _nine(fields_a, group * _LANES, columns)
            for first in range(top, top + 16 * _STRIP, _STRIP):
                for plane in range(planes):
                    count_strip(
                        planes_a,
                        (group * planes + plane) * words * _LANES,
                        planes_b,
                        first,
                        shared,
                        plane * _STRIP * _LANES,
                    )
                for n in range(per_strip):
                    for plane in range(planes):
                        for other in range(planes):
                            store(
                                counts,
                                (3 * plane + other) * _LANES,
                                load(shared, (plane * _STRIP + n * planes + other) * _LANES),
                            )
                    row = first // planes + n
                    at = row * columns + group * _LANES
                    may = screen_calls(
                        load_as(weighted, at, np.float32),
                        _nine(counts, 0, _LANES),
                        a,
                        _nine_splats(fields_b[:, row]),
                        wide_limits,
                    )
                    store(passed, at, where(may, splat(np.int32(1)), 0))


def screen_tile(
    planes_a: Any,
    planes_b: Any,
    weighted: Any,
    fields_a: Any,
    fields_b: Any,
    limits: NDArray,
    device: Device,
    portable: bool = False,
) -> Any:
    """Which pairs may be reported, shape (markers b, markers a), padding included."""
    passed, limits = device.xp.empty(weighted.shape, bool), device.upload(limits, np.float32)
    (rows, columns), arguments = weighted.shape, (weighted, fields_a, fields_b, limits)
    if device.is_gpu:
        _, chunks, planes = planes_a.shape[:3]
        variant = {"PLANES": planes, "PORTABLE": int(portable), "FIELDS": FIELDS, "LIMITS": LIMITS}
        grid = (columns // 64, rows // (128 if planes == 2 else 64))
        SCREEN.launch(grid, 256, planes_a, planes_b, chunks, *arguments, columns, rows, passed, **variant)
    else:
        shared, counts = aligned_zeros(3 * _STRIP * _LANES, np.int32), aligned_zeros(9 * _LANES, np.float32)
        _screen(
            planes_a,
            planes_b.reshape(-1, planes_b.shape[2]),
            *arguments,
            shared,
            counts,
            passed.view(np.uint8),
        )
    return passed
