"""Dosages as their nearest calls and a list of the fractions, which are those that differ from their call."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warploci.device.jit import cell, kernel
from warploci.device.lanes import where
from warploci.device.masks import lowest_bit
from warploci.device.vectors import lane_count, load, splat, store
from warploci.formats.packing import padded_width
from warploci.formats.repacking import pack_counts

_SLOTS = 1 << 16
_SHIFTS = np.arange(0, 32, 2, dtype=np.uint32)
_HEADER = struct.Struct("<I?3x")  # the bytes of the LZ4 block, and whether the fractions are float32
_MISSING = -9
_ONE = np.uint64(1)
_NAN, _NONE, _SINGLE, _DOUBLE = np.array([np.nan, 0, 1, 2], np.float32)


@kernel(_nrt=False, fastmath={"reassoc"})
def _round(dosages: NDArray, counts: NDArray, differs: NDArray, sums: NDArray) -> None:
    for marker in range(len(dosages)):
        row, own, flags, total = dosages[marker], counts[marker], differs[marker], 0.0
        for sample in range(len(row)):
            value = row[sample]
            nearest = _DOUBLE if value >= 1.5 else _SINGLE if value > 0.5 else _NONE
            known = value == value
            own[sample] = np.int32(nearest) if known else np.int32(_MISSING)
            flags[sample] = known & (value != nearest)
            total += value if known else _NONE
        sums[marker] = total


def nearest_calls(dosages: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray]:
    """The packed calls; where the dosages differ from them, as far as the padding; and each marker's sum."""
    markers, samples = dosages.shape
    packed, sums = np.empty((markers, padded_width(samples)), np.uint8), np.empty(markers)
    both = np.empty((2, markers, 4 * packed.shape[1]), np.int8)
    both[:, :, samples:] = 0
    _round(np.ascontiguousarray(dosages), both[0], both[1], sums)
    pack_counts(both[0].view(np.uint32), packed)
    return packed, both[1].view(bool), sums


@kernel(_nrt=False)
def _list_fractions(
    row: NDArray, masks: NDArray, numbers: NDArray, dictionary: NDArray, listed: NDArray
) -> Any:
    """List the places in `dictionary` of the values that `masks` picks. Returns how many, or -1.

    `numbers` is a hash table of those places, with their count first. It fails if two values share a slot.
    """
    found = np.uintp(0)
    for column in range(len(masks)):
        word, values = masks[column], row[64 * column :]
        while word:
            value, word = values[lowest_bit(word)], word & (word - _ONE)
            slot = np.uint16(np.int64(value * np.float32(_SLOTS // 2 - 1)) + 1) or np.uint16(1)
            if not numbers[slot]:
                numbers[0] += 1
                numbers[slot], dictionary[numbers[0]] = numbers[0], value
            if dictionary[numbers[slot]] != value:
                return -1
            listed[found], found = numbers[slot], found + _ONE
    return np.intp(found)


@cell
def _dosage_of(code: Any, none: Any) -> Any:
    return where(code == 3, none, where(code == 2, none + _SINGLE, where(code == 0, none + _DOUBLE, _NAN)))


@kernel(_nrt=False)
def _restore(planes: NDArray, shifts: NDArray, listed: NDArray, dictionary: NDArray, row: NDArray) -> bool:
    """Returns whether the parts fit together. With no `listed`, the `dictionary` is the list."""
    calls, masks = planes[: len(planes) * 2 // 3].view(np.uint32), planes[len(planes) * 2 // 3 :]
    whole, found = len(row) - len(row) % 16, np.uintp(0)
    for word in range(whole // 16):
        for lane in range(0, 16, lane_count(row)):
            codes = splat(calls[word]) >> load(shifts, lane) & 3
            store(row, 16 * word + lane, _dosage_of(codes, splat(_NONE)))
    for sample in range(whole, len(row)):
        row[sample] = _dosage_of(calls[sample // 16] >> shifts[sample % 16] & 3, _NONE)
    count = np.uintp(len(listed) or len(dictionary))
    for column in range(len(masks)):
        word, values = masks[column], row[64 * column :]
        while word:
            sample = lowest_bit(word)
            if found >= count or sample >= np.uintp(len(values)):
                return False
            entry = np.uintp(listed[found]) if len(listed) else found
            if entry >= np.uintp(len(dictionary)):
                return False
            values[sample], word, found = dictionary[entry], word & (word - _ONE), found + _ONE
    return bool(found == count)


class Encoder:
    """A row is a header, the fractions, and an LZ4 block of the padded calls and a bit for each fraction.

    Imputed dosages have few digits, so they are uint16 places in one dictionary, where it can hold them.
    """

    def __init__(self) -> None:
        self._numbers, self._values = np.zeros(_SLOTS, np.uint16), np.zeros(_SLOTS, np.float32)

    @property
    def dictionary(self) -> NDArray[np.float32]:
        return self._values[: int(self._numbers[0]) + 1]

    def encode(self, dosages: NDArray) -> Iterator[list[Any]]:
        """The parts of each row, valid until the next."""
        dosages, codec = np.ascontiguousarray(dosages, np.float32), pa.Codec("lz4_raw")
        (calls, differs, _), listed = nearest_calls(dosages), np.empty(dosages.shape[1], np.uint16)
        masks = np.packbits(differs, axis=1, bitorder="little")
        for n, (planes, mask) in enumerate(
            zip(np.hstack([calls, masks]), masks.view(np.uint64), strict=True)
        ):
            count = _list_fractions(dosages[n], mask, self._numbers, self._values, listed)
            fractions = listed[:count] if count > 0 else dosages[n][differs[n, : len(listed)]]
            block = codec.compress(planes, asbytes=True)
            yield [_HEADER.pack(len(block), count <= 0), fractions, block]


def decode_rows(rows: Iterable[bytes], dictionary: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Undo `Encoder.encode`."""
    codec, size = pa.Codec("lz4_raw"), padded_width(out.shape[1]) * 3 // 2
    unlisted, dictionary = (
        np.frombuffer(b"", np.uint16),
        np.frombuffer(dictionary.data.toreadonly(), np.float32),
    )
    for text, row in zip(rows, out, strict=True):
        stored = memoryview(text)
        length, are_floats = _HEADER.unpack_from(stored)
        planes = np.frombuffer(codec.decompress(stored[-length:], size, asbytes=True), np.uint64)
        fractions = np.frombuffer(stored[_HEADER.size : -length], np.float32 if are_floats else np.uint16)
        listed, values = (unlisted, fractions) if are_floats else (fractions, dictionary)
        if not _restore(planes, _SHIFTS, listed, values, row):
            raise ValueError("a row's parts do not fit together")


@kernel(_nrt=False)
def mark_missing(dosages: NDArray, code: np.float32) -> None:
    """NaN in place of `code`."""
    for n in range(len(dosages)):
        dosages[n] = _NAN if dosages[n] == code else dosages[n]


@kernel(_nrt=False)
def snap_to_calls(dosages: NDArray, noise: np.float32) -> None:
    """Make whole what is whole but for `noise`, and clip to 0 and 2."""
    for n in range(len(dosages)):
        value = dosages[n]
        value = _SINGLE if abs(value - _SINGLE) < noise else value
        dosages[n] = _NONE if value < noise else _DOUBLE if _DOUBLE - value < noise else value
