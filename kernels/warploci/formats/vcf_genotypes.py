"""Genotypes from a VCF or BCF file, a marker for each alternate allele."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.plink_text import DS_SLACK, NOT_ALLELES, sites_as_markers
from warploci.formats.spool import in_batches, spool
from warploci.formats.text import CUT_SHORT, read_errors

_MISSING, _PAST_PLOIDY = -1, -2  # in cyvcf2's arrays of alleles
_SHORTCUT_BYTES = 1 << 20  # a smaller file is read before the shortcut is compiled
_BGZF_END = bytes.fromhex(
    "1f8b08040000000000ff0600424302001b0003000000000000000000"
)  # SAM specification, 4.1.2


def _check_end(path: StrPath) -> None:
    """htslib only warns when a BGZF file stops between two blocks."""
    with read_errors(path), Path(path).open("rb") as file:
        is_bgzf = file.read(16)[12:14] == b"BC"
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        if is_bgzf and file.read() != _BGZF_END:
            raise EOFError("its end-of-file marker is missing")


def _check_width(path: StrPath, samples: int) -> None:
    """htslib ignores cells beyond the header's, which would hide a lost sample name."""
    with read_errors(path), xopen(path, "rb", threads=0) as file:
        cells = next((line for line in file if not line.startswith(b"#")), b"").rstrip().count(b"\t") - 8
    if cells > samples:
        problem = f"has calls for {cells} samples, but its header names {samples}"
        raise InputError(path, problem, "Name every sample.", "its first record")


def _records(path: StrPath, reader: Any) -> Iterator[Any]:
    place = "its first record"
    try:
        for record in reader:
            yield record
            place = f"after {record.CHROM}:{record.POS}"
    except Exception as error:  # cyvcf2 raises nothing narrower
        raise InputError(
            path, f"is truncated or malformed ({error})", f"Correct it. Or: {CUT_SHORT}", place
        ) from None


def _dosages(path: StrPath, record: Any) -> NDArray:
    """Shape (alternate alleles, samples), scaled so that any ploidy spans 0 to 2.

    Imputed dosages come first.
    """
    place, has_calls = f"{record.CHROM}:{record.POS}", "GT" in record.FORMAT
    alleles = np.ascontiguousarray(record.genotype.array()[:, :-1].T) if has_calls else np.zeros((2, 1))
    imputed = record.format("DS") if "DS" in record.FORMAT else None
    if imputed is not None and imputed.dtype.kind != "f":
        remedy = 'Add ##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage"> to the header.'
        raise InputError(path, "does not declare DS as a Float", remedy, place)
    if imputed is not None and imputed.shape[1] == len(record.ALT):
        # A lone "." says nothing about the ploidy.
        ploidy = (alleles != _PAST_PLOIDY).sum(axis=0, dtype=np.float32)
        ploidy[(ploidy <= 1) & (alleles[0] < 0)] = max(2, len(alleles))
        dosages = imputed.T * (2 / ploidy)
        if ((dosages < -DS_SLACK) | (dosages > 2 + DS_SLACK)).any():
            raise InputError(
                path, "has a DS outside 0 to the ploidy of GT", "Correct it, or remove DS.", place
            )
        return np.clip(dosages, 0, 2)
    if not has_calls:
        raise InputError(path, "has neither GT nor DS", "Give a file with genotypes.", place)
    if alleles.max() > len(record.ALT):
        raise InputError(path, "has a GT with an allele that ALT does not list", "Correct the record.", place)
    copies = (alleles == np.arange(1, len(record.ALT) + 1, dtype=np.int16)[:, None, None]).sum(
        axis=1, dtype=np.float32
    )
    lowest = alleles.min()
    if lowest == _PAST_PLOIDY or len(alleles) != 2:
        copies = 2 * copies / np.maximum((alleles != _PAST_PLOIDY).sum(axis=0), 1)
    if lowest < 0:
        copies[:, (alleles == _MISSING).any(axis=0)] = np.nan
    return copies


def read_vcf(path: StrPath, spool_path: StrPath) -> Genotypes:
    """Convert to a file at `spool_path` that can be streamed. The marker table gains a column `flagged`."""
    _check_end(path)
    try:
        reader = cyvcf2.VCF(str(path))
    except Exception:
        raise InputError(
            path, "is not a VCF or BCF file with a valid header", "Check it with bcftools view."
        ) from None
    if not reader.samples:
        raise InputError(path, "has no samples", "Give a file with genotypes.")
    if is_text := not str(path).lower().endswith(".bcf"):
        _check_width(path, len(reader.samples))
    if is_text and Path(path).stat().st_size >= _SHORTCUT_BYTES:
        from warploci.formats.vcf_text import UnusualError, read_plain_vcf

        with suppress(UnusualError):
            return read_plain_vcf(path, reader.samples, spool_path)
    sites = []

    def rows() -> Iterator[NDArray]:
        for record in _records(path, reader):
            if alternates := record.ALT:
                sites.append(
                    (record.CHROM, record.POS, record.ID, record.REF, ",".join(alternates), record.FILTER)
                )
                yield from (
                    row
                    for allele, row in zip(alternates, _dosages(path, record), strict=True)
                    if allele not in NOT_ALLELES
                )

    stores = spool(in_batches(rows()), len(reader.samples), spool_path)
    return Genotypes.whole(reader.samples, sites_as_markers(sites), stores, path)
