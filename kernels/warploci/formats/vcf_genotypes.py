"""Genotypes from a VCF or BCF file, a marker for each alternate allele."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.cohort import spool
from warploci.formats.genotypes import MARKER_COLUMNS, Genotypes, marker_table
from warploci.formats.output import StrPath
from warploci.formats.text import CUT_SHORT, read_errors

_BATCH_CALLS = 1 << 22
_MISSING, _PAST_PLOIDY = -1, -2  # in cyvcf2's arrays of alleles
_BGZF_END = bytes.fromhex(
    "1f8b08040000000000ff0600424302001b0003000000000000000000"
)  # SAM specification, 4.1.2
_NOT_ALLELES = ("*", "<*>", "<NON_REF>")


def _check_end(path: StrPath) -> None:
    """htslib only warns when a BGZF file stops between two blocks."""
    with read_errors(path), Path(path).open("rb") as file:
        is_bgzf = file.read(16)[12:14] == b"BC"
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        if is_bgzf and file.read() != _BGZF_END:
            raise EOFError("its end-of-file marker is missing")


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
    if "DS" in record.FORMAT:
        imputed = record.format("DS")
        if imputed is not None and imputed.dtype.kind == "f" and imputed.shape[1] == len(record.ALT):
            return np.clip(imputed.T, 0, 2)
    if "GT" not in record.FORMAT:
        raise InputError(
            path, "has neither GT nor DS", "Give a file with genotypes.", f"{record.CHROM}:{record.POS}"
        )
    alleles = np.ascontiguousarray(record.genotype.array()[:, :-1].T)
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
    markers = []

    def batches() -> Iterator[NDArray]:
        rows: list[NDArray] = []
        for record in _records(path, reader):
            for allele, dosages in zip(record.ALT, _dosages(path, record) if record.ALT else (), strict=True):
                if allele in _NOT_ALLELES:
                    continue
                name = record.ID or f"{record.CHROM}:{record.POS}:{record.REF}:{allele}"
                if record.ID and len(record.ALT) > 1:
                    name += f":{allele}"
                markers.append((name, record.CHROM, record.POS or np.nan, allele, record.REF, record.FILTER))
                rows.append(dosages)
            if len(rows) * len(reader.samples) >= _BATCH_CALLS:
                yield np.stack(rows)
                rows = []
        if rows:
            yield np.stack(rows)

    store = spool(batches(), len(reader.samples), spool_path)
    if not markers:
        raise InputError(path, "has no variants", "Give a file with genotypes.")
    *columns, filters = map(list, zip(*markers, strict=True))
    table = marker_table(len(markers), **dict(zip(MARKER_COLUMNS, columns, strict=True)))
    return Genotypes.whole(reader.samples, table.assign(flagged=list(map(bool, filters))), store, path)
