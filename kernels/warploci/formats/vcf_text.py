"""A shortcut for the commonest large VCF: text with haploid or diploid GT and no DS.

It only recognises. Whatever else it meets, faults included, is left to htslib.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xopen import xopen

from warploci.device.jit import kernel, subroutine
from warploci.device.lanes import where
from warploci.device.vectors import any_lane, lane_count, load, reinterpret, splat, store
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.packing import fill_padding, padded_width
from warploci.formats.plink_text import split_sites
from warploci.formats.repacking import pack_counts
from warploci.formats.spool import spool
from warploci.formats.text import read_errors

_TAB, _NEWLINE, _RETURN, _COLON, _COMMA, _DOT, _SLASH, _BAR, _ZERO, _G, _T, _D, _S = b"\t\n\r:,./|0GTDS"
_CHUNK, _SLACK, _MISSING = 1 << 19, 64, -9  # a register may be loaded up to _SLACK bytes past the text
_SITE_COLUMNS = {"CHROM": 0, "POS": 1, "ID": 2, "REF": 3, "ALT": 4, "FILTER": 6}


class UnusualError(Exception):
    """The shortcut does not apply."""


@subroutine
def _read_calls(text: NDArray, at: int, allele: int, alleles: int, samples: int, counts: NDArray) -> int:
    """Count one allele in a line's calls. Returns where the next line starts, or -1."""
    sample, step, retry, dot = 0, lane_count(text) // 4, 0, splat(np.uint32(_DOT))
    zero, one, wanted = splat(np.uint32(0)), splat(np.uint32(1)), splat(np.uint32(allele))
    while sample < samples:
        if sample >= retry and sample + step < samples and alleles < 10:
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
            retry = sample + step
        ploidy, count, missing = 0, 0, False
        while ploidy == 0 or text[at - 1] == _SLASH or text[at - 1] == _BAR:
            number, start = 0, at
            while _ZERO <= text[at] <= _ZERO + 9 and number <= alleles:
                number, at = 10 * number + text[at] - _ZERO, at + 1
            if at == start:
                if text[at] != _DOT:
                    return -1
                missing, at = True, at + 1
            if number > alleles:
                return -1
            ploidy, count, at = ploidy + 1, count + (number == allele), at + 1
        if text[at - 1] == _COLON or text[at - 1] == _RETURN:
            at += 1
            while text[at - 1] > _NEWLINE:
                at += 1
        if ploidy > 2 or text[at - 1] != (_TAB if sample + 1 < samples else _NEWLINE):
            return -1
        counts[sample], sample = _MISSING if missing else count * (3 - ploidy), sample + 1
    return at


@kernel(_nrt=False)
def _read_lines(text: NDArray, at: int, end: int, samples: int, counts: NDArray, sites: NDArray) -> tuple:
    """Fill `counts`, a row an ALT, and copy each line to `sites` up to its INFO. `text[end - 1]` ends a line.

    Returns where it stopped or -1, and how much it filled of both.
    """
    rows = written = 0
    while at < end:
        start, tabs, alleles, copied, has_alt = at, 0, 1, 0, True
        while tabs < 9:
            byte = text[at]
            if byte == _NEWLINE or (tabs == 8 and byte == _D and text[at + 1] == _S):
                return -1, 0, 0
            alleles, at = alleles + (tabs == 4 and byte == _COMMA), at + 1
            if byte == _TAB:
                tabs += 1
                if tabs == 4:
                    has_alt = text[at] != _DOT or text[at + 1] != _TAB
                if tabs == 7:
                    copied = at - start
                if tabs == 8 and (text[at] != _G or text[at + 1] != _T or text[at + 2] > _COLON):
                    return -1, 0, 0
        if rows + alleles > len(counts):
            return start if rows else -1, rows, written
        calls = at
        for allele in range(alleles):
            at = _read_calls(text, calls, allele + 1, alleles, samples, counts[rows + allele])
        if at < 0:
            return -1, 0, 0
        if has_alt:
            for n in range(copied):
                sites[written + n] = text[start + n]
            rows, written = rows + alleles, written + copied
    return at, rows, written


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

    def batches(file: IO[bytes]) -> Iterator[NDArray]:
        if not any(line.startswith(b"#CHROM") for line in iter(file.readline, b"")):
            raise UnusualError
        for text, end in _whole_lines(file, _CHUNK + 8 * count):
            at, sites = 0, np.empty(end, np.uint8)
            while at < end:
                at, rows, length = _read_lines(text, at, end, count, counts, sites)
                if at < 0:
                    raise UnusualError
                written.extend(sites[:length].data)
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
