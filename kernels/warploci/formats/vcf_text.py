"""A shortcut for the commonest large VCF: text with haploid or diploid GT, and DS only at two alleles.

It only recognises. Whatever else it meets, faults included, is left to htslib.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xopen import xopen

from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lanes import popcount, where
from warploci.device.masks import first_lane, lane_bits, lowest_bit
from warploci.device.vectors import any_lane, lane_count, load, reinterpret, splat, store
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.packing import fill_padding, padded_width
from warploci.formats.plink_text import DS_SLACK, split_sites
from warploci.formats.repacking import pack_counts
from warploci.formats.spool import spool
from warploci.formats.text import read_errors

_TAB, _NEWLINE, _RETURN, _COLON, _COMMA, _DOT, _SLASH, _BAR, _ZERO, _G, _T, _D, _S = b"\t\n\r:,./|0GTDS"
_E, _MINUS = b"e-"
_HIGH_BITS = 0x8080808080808080 - 2**64
_POWERS = 10.0 ** np.arange(22)
_CHUNK, _SLACK, _MISSING = 1 << 19, 128, -9  # registers are loaded up to _SLACK bytes past the text
_SITE_COLUMNS = {"CHROM": 0, "POS": 1, "ID": 2, "REF": 3, "ALT": 4, "FILTER": 6}


class UnusualError(Exception):
    """The shortcut does not apply."""


@subroutine
def _cell_end(text: NDArray, at: int) -> int:
    """The next tab or newline."""
    while True:
        found = first_lane(load(text, at) <= _NEWLINE)
        at += found
        if found < lane_count(text):
            return at


@subroutine
def _dosage(text: NDArray, at: int, end: int, field: int) -> float:
    """The number after `field` colons: NaN if it is missing, and -1 if it is not plain."""
    for _ in range(field):
        while at < end and text[at] != _COLON:
            at += first_lane(load(text, at) == _COLON)
        if at >= end:
            return np.nan
        at += 1
    digits, point, start = 0, -1, at
    while _ZERO <= text[at] <= _ZERO + 9 or (text[at] == _DOT and point < 0):
        digits, point = (digits, at) if text[at] == _DOT else (10 * digits + text[at] - _ZERO, point)
        at += 1
    length, decimals = at - start, at - point - 1 if point >= 0 else 0
    if text[at] == _E and text[at + 1] == _MINUS and text[at + 2] == _ZERO and 0 <= text[at + 3] - _ZERO <= 9:
        decimals, at = decimals + text[at + 3] - _ZERO, at + 4
    if not 0 < length <= 12 or (at < end and text[at] != _COLON and text[at] != _RETURN):
        return -1.0
    return np.nan if length == 1 and point >= 0 else digits / _POWERS[decimals]


@subroutine
def _find_ends(text: NDArray, at: int, samples: int, ends: NDArray) -> bool:
    """Where a line's cells end, if it has enough. No cell then waits for the one before it to be read."""
    found = np.intp(0)
    while found < samples:
        register = load(text, at)
        bits = lane_bits(register <= _NEWLINE)
        place, found = found, found + np.intp(popcount(bits))
        while place < found:
            for n in range(6):
                ends[np.uintp(place + n)], bits = at + np.intp(lowest_bit(bits)), bits & (bits - np.uint64(1))
            place += 6
        if any_lane(register == _NEWLINE):
            break
        at += lane_count(text)
    return bool(found >= samples)


@cell
def _word(text: NDArray, at: int) -> Any:
    word = np.int64(0)
    for n in range(8):
        word |= np.int64(text[np.uintp(at) + np.uintp(n)]) << 8 * n
    return word


@cell
def _plain_dosage(text: NDArray, at: int, end: int, field: int) -> float:
    """Without a branch, as the digits cannot be foreseen: DS of a cell such as 0/1:0.98, or else -1."""
    call = _word(text, at)
    a, mark, b, colon = call & 255, call >> 8 & 255, call >> 16 & 255, call >> 24 & 255
    plain = ((a | 1 == _ZERO + 1) | (a == _DOT)) & ((b | 1 == _ZERO + 1) | (b == _DOT))
    plain &= ((mark == _SLASH) | (mark == _BAR)) & (colon == _COLON)
    at += 4
    for _ in range(field - 1):
        at = min(at + first_lane(load(text, at) == _COLON), end) + 1
        plain &= text[np.uintp(at - 1)] == _COLON
    length = min(first_lane(load(text, at) == _COLON), end - at)
    beyond = -256 << 8 * ((length - 1) & 7)
    # Eight digits at once: a units digit, a point that becomes 0, and six decimals.
    digits = (_word(text, at) ^ 0x3030303030302E30) & ~beyond
    plain &= (length > 0) & (length <= 8) & ((digits | digits + 0x7676767676767676) & _HIGH_BITS == 0)
    units, digits, plain = digits & 255, digits & ~255, plain & (digits & 0xFF00 == 0)
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
    millionths = units * 1_000_000 + ((digits * 10_000 + (digits >> 32)) & 0xFFFFFFFF)
    return millionths / 1e6 if plain & (millionths <= 2_000_000) else -1.0


@subroutine
def _read_cells(
    text: NDArray,
    at: int,
    allele: int,
    alleles: int,
    field: int,
    counts: NDArray,
    dosages: NDArray,
    ends: NDArray,
) -> int:
    """Count one allele in a line, and read DS if it is a `field`. Returns the next line's start or -1."""
    samples, step, dot = len(dosages), lane_count(text) // 4, splat(np.uint32(_DOT))
    zero, one, wanted = splat(np.uint32(0)), splat(np.uint32(1)), splat(np.uint32(allele))
    sample, retry = 0, samples if field or alleles > 9 else 0
    if field and not _find_ends(text, at, samples, ends):
        return -1
    while sample < samples:
        while field and sample + 1 < samples:
            end = ends[np.uintp(sample)]
            dosage = _plain_dosage(text, at, end, field)
            if dosage < 0 or text[np.uintp(end)] != _TAB:
                break
            dosages[np.uintp(sample)], sample, at = dosage, sample + 1, end + 1
        if sample >= retry and sample + step < samples:
            cells = reinterpret(load(text, at), np.uint32)  # such as "0/1\t"
            a, b, marks = cells & 255, cells >> 16 & 255, cells >> 8 & 0xFF00FF
            odd = (marks != _SLASH | _TAB << 16) & (marks != _BAR | _TAB << 16)
            if not any_lane(odd | (a != dot) & (a - _ZERO > alleles) | (b != dot) & (b - _ZERO > alleles)):
                copies = where(a - _ZERO == wanted, one, zero) + where(b - _ZERO == wanted, one, zero)
                store(
                    counts, sample, where((a == dot) | (b == dot), splat(np.uint32(256 + _MISSING)), copies)
                )
                sample, at = sample + step, at + 4 * step
                continue
            retry = sample + 64
        ploidy, count, missing, end = 0, 0, False, _cell_end(text, at)
        while ploidy == 0 or text[at - 1] == _SLASH or text[at - 1] == _BAR:
            number, start = 0, at
            while _ZERO <= text[at] <= _ZERO + 9 and at < start + 4:
                number, at = 10 * number + text[at] - _ZERO, at + 1
            if at == start and text[at] == _DOT:
                missing, at = True, at + 1
            if at == start or number > alleles:
                return -1
            ploidy, count, at = ploidy + 1, count + (number == allele), at + 1
        is_whole = at > end or text[at - 1] == _COLON or text[at - 1] == _RETURN
        if ploidy > 2 or not is_whole or text[end] != (_TAB if sample + 1 < samples else _NEWLINE):
            return -1
        if field:
            dosage = _dosage(text, at - 1, end, field) * (2 if ploidy == 1 and not missing else 1)
            if dosage < 0 or dosage > 2 + DS_SLACK:
                return -1
            dosages[sample] = 2.0 if dosage > 2 else dosage
        counts[sample], sample, at = _MISSING if missing else count * (3 - ploidy), sample + 1, end + 1
    return at


@subroutine
def _is_key(text: NDArray, at: int, first: int, second: int) -> bool:
    return bool(
        text[at] == first and text[at + 1] == second and (text[at + 2] == _COLON or text[at + 2] == _TAB)
    )


@kernel(_nrt=False)
def _read_lines(
    text: NDArray, at: int, end: int, counts: NDArray, dosages: NDArray, sites: NDArray, ends: NDArray
) -> tuple:
    """Fill `counts` or `dosages`, a row an ALT, and copy each line to `sites` up to its INFO.

    Returns where it stopped or -1, how much it filled of both, and whether the rows are dosages.
    """
    rows, written, are_dosages = 0, 0, False
    while at < end:
        start, tabs, alleles, copied, colons, field, has_alt = at, 0, 1, 0, 0, 0, True
        while tabs < 9:
            byte, at = text[at], at + 1
            if byte == _NEWLINE:
                return -1, 0, 0, False
            alleles += tabs == 4 and byte == _COMMA
            if tabs == 8 and byte == _COLON:
                colons += 1
                field = colons if _is_key(text, at, _D, _S) else field
            if byte == _TAB:
                tabs += 1
                if tabs == 4:
                    has_alt = text[at] != _DOT or text[at + 1] != _TAB
                if tabs == 7:
                    copied = at - start
                if tabs == 8 and not _is_key(text, at, _G, _T):
                    return -1, 0, 0, False
        if rows + alleles > len(counts) or (field and alleles > 1) or (rows and are_dosages != (field > 0)):
            return start if rows else -1, rows, written, are_dosages
        cells, are_dosages = at, field > 0
        for n in range(alleles):
            at = _read_cells(text, cells, n + 1, alleles, field, counts[rows + n], dosages[rows + n], ends)
        if at < 0:
            return -1, 0, 0, False
        if has_alt:
            for n in range(copied):
                sites[written + n] = text[start + n]
            rows, written = rows + alleles, written + copied
    return at, rows, written, are_dosages


def _whole_lines(file: IO[bytes], size: int) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """One buffer again and again, with where the last whole line in it ends."""
    buffer, kept = bytearray(size + _SLACK), 0
    while read := file.readinto(memoryview(buffer)[kept:-_SLACK]):  # type: ignore[attr-defined]
        end, kept = buffer.rfind(b"\n", 0, kept + read) + 1, kept + read
        yield np.frombuffer(buffer, np.uint8), end
        buffer[: kept - end], kept = buffer[end:kept], kept - end
        if 2 * kept > len(buffer):
            buffer = buffer + bytes(len(buffer))
    if kept:
        yield np.frombuffer(buffer[:kept] + b"\n" + bytes(_SLACK), np.uint8), kept + 1


def read_plain_vcf(path: StrPath, samples: list[str], spool_path: StrPath) -> Genotypes:
    """As `read_vcf`, which has checked the header. May raise `UnusualError`."""
    count, written = len(samples), bytearray()
    counts = np.zeros((max(16, _CHUNK // count), 4 * padded_width(count)), np.int8)
    dosages, ends = np.empty((len(counts), count), np.float32), np.empty(count + _SLACK, np.intp)

    def batches(file: IO[bytes]) -> Iterator[NDArray]:
        if not any(line.startswith(b"#CHROM") for line in iter(file.readline, b"")):
            raise UnusualError
        for text, end in _whole_lines(file, _CHUNK + 8 * count):
            at, sites = 0, np.empty(end, np.uint8)
            while at < end:
                at, rows, length, are_dosages = _read_lines(text, at, end, counts, dosages, sites, ends)
                if at < 0:
                    raise UnusualError
                written.extend(sites[:length].data)
                if are_dosages:
                    yield dosages[:rows]
                    continue
                pack_counts(
                    counts[:rows].view(np.uint32), packed := np.empty((rows, padded_width(count)), "u1")
                )
                fill_padding(packed, count)
                yield packed

    with read_errors(path), xopen(path, "rb", threads=0) as file:
        stores = spool(batches(file), count, spool_path)
    try:
        fields = pc.split_pattern(pa.array([bytes(written)], pa.large_string()), "\t").flatten()
        sites = {name: fields.take(np.arange(n, len(fields) - 1, 7)) for name, n in _SITE_COLUMNS.items()}
        markers, _, real = split_sites(sites, pc.cast(sites["POS"], pa.int64()).to_numpy())
    except pa.ArrowInvalid:
        raise UnusualError from None
    return replace(Genotypes.whole(samples, markers, stores, path), rows=real)
