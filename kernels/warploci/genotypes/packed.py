"""Kernels on packed calls (see `formats.packing`): counting, decoding, and finding the missing ones."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.jit import cell, kernel
from warploci.device.lanes import popcount
from warploci.device.select import Device
from warploci.device.vectors import lane_count, lane_sum, load, load_as, splat, store

LOW_BITS = np.uint64(0x5555555555555555)


class Coding(NamedTuple):
    """The value that each call decodes to. No copy of the effect allele, and so the padding, is always 0."""

    missing: int
    one: int
    two: int


COPIES, SQUARES, IS_MISSING, IS_HETEROZYGOUS = (
    Coding(0, 1, 2),
    Coding(0, 1, 4),
    Coding(1, 0, 0),
    Coding(0, 1, 0),
)


@cell
def call_masks(codes: Any, low_bits: Any) -> tuple[Any, Any, Any]:
    """Of the 2-bit codes that start at `low_bits`: which are missing, have one copy, and have two."""
    low, high = codes & low_bits, codes >> 1 & low_bits
    both = low & high
    return low ^ both, high ^ both, (low | high) ^ low_bits


@cell
def decode_byte(byte: Any, if_missing: Any, if_one: Any, if_two: Any, low_bits: Any) -> Any:
    """Four codes, spread over the bytes of a word and replaced by their values."""
    missing, one, two = call_masks(byte | byte << 6 | byte << 12 | byte << 18, low_bits)
    return missing * if_missing + one * if_one + two * if_two


COUNT = CudaKernel(__file__, "packed.cu", "count_calls", cells=[call_masks, decode_byte])
DECODE = CudaKernel(__file__, "packed.cu", "decode", cells=[call_masks, decode_byte])


@kernel(_nrt=False)
def _count_calls(words: NDArray, counts: NDArray) -> None:
    low_bits, width = splat(LOW_BITS), words.shape[1]
    for marker in range(len(words)):
        missing = ones = twos = splat(np.uint64(0))
        for at in range(marker * width, (marker + 1) * width, lane_count(words)):
            absent, one, two = call_masks(load(words, at), low_bits)
            missing, ones, twos = missing + popcount(absent), ones + popcount(one), twos + popcount(two)
        counts[marker, 0], counts[marker, 1], counts[marker, 2] = (
            lane_sum(missing),
            lane_sum(ones),
            lane_sum(twos),
        )


def count_calls(packed: Any, device: Device) -> Any:
    """For each marker, the calls that are missing, have one copy and have two. Shape (markers, 3)."""
    counts = device.xp.empty((len(packed), 3), np.int32)
    if device.is_gpu:
        COUNT.launch(
            blocks_for(len(packed), 8), 256, packed.view(np.uint32), len(packed), packed.shape[1] // 4, counts
        )
    else:
        _count_calls(packed.view(np.uint64), counts)
    return counts


@kernel(_nrt=False)
def _decode(packed: NDArray, if_missing: int, if_one: int, if_two: int, out: NDArray) -> None:
    for at in range(0, packed.size, lane_count(out)):
        store(out, at, decode_byte(load_as(packed, at, np.uint32), if_missing, if_one, if_two, 0x01010101))


def decode(packed: Any, coding: Coding, device: Device, rows: int | None = None) -> Any:
    """An int8 for each call, padding included. `rows` pads the markers with zeros too."""
    out = device.xp.empty((rows or len(packed), packed.shape[1]), np.uint32)
    out[len(packed) :] = 0
    if device.is_gpu:
        DECODE.launch(
            blocks_for(packed.size // 4, 256), 256, packed.view(np.uint32), packed.size // 4, *coding, out
        )
    else:
        _decode(packed, *coding, out)
    return out.view(np.int8)


@kernel(_nrt=False)
def _find_missing(words: NDArray, markers: NDArray, samples: NDArray) -> None:
    found, one = 0, np.uint64(1)
    for marker in range(len(words)):
        for column in range(words.shape[1]):
            missing = call_masks(words[marker, column], LOW_BITS)[0]
            while missing:
                markers[found], samples[found] = (
                    marker,
                    32 * column + popcount((missing ^ (missing - one)) >> one) // 2,
                )
                missing &= missing - one
                found += 1


def find_missing(packed: NDArray[np.uint8], total: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The marker and the sample of each of the `total` missing calls, marker by marker."""
    markers, samples = np.empty((2, total), np.int32)
    _find_missing(packed.view(np.uint64), markers, samples)
    return markers, samples


@kernel(_nrt=False)
def add_rows(targets: NDArray, sources: NDArray, values: NDArray, out: NDArray) -> None:
    """out[targets] += values[sources], where targets may repeat."""
    for n in range(len(targets)):
        target, source = out[targets[n]], values[sources[n]]
        for column in range(len(source)):
            target[column] += source[column]
