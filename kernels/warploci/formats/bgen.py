"""Dosages from a BGEN file: a marker for each allele but the first, which is taken as REF."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
from bgen import BgenReader
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.file_sets import companions
from warploci.formats.fractions import snap_to_calls
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.plink_text import NOT_ALLELES, read_oxford_samples, sites_as_markers
from warploci.formats.spool import in_batches, spool
from warploci.formats.text import CUT_SHORT

_FLOAT32_NOISE = np.float32(1e-6)


@cache
def _copies(alleles: int, ploidy: int) -> NDArray[np.float32]:
    """[genotype, allele], with unphased genotypes in the specification's colexicographic order."""
    genotypes = sorted(combinations_with_replacement(range(alleles), ploidy), key=lambda each: each[::-1])
    return np.array([np.bincount(each, minlength=alleles) for each in genotypes], np.float32)


def _dosages(variant: Any) -> NDArray[np.float32]:
    """Shape (alternate alleles, samples), scaled so that any ploidy spans 0 to 2."""
    alleles, ploidy = len(variant.alleles), variant.ploidy
    are_pairs = alleles == 2 and ploidy.min() == 2 == ploidy.max()
    if are_pairs and variant.is_phased:
        chances = variant.probabilities
        dosages = (chances[:, 1] + chances[:, 3])[None]
    elif are_pairs:
        dosages = variant.alt_dosage[None]
    else:
        chances, dosages = variant.probabilities, np.full((alleles - 1, len(ploidy)), np.nan, np.float32)
        for count in np.unique(ploidy[ploidy > 0]).tolist():
            copies = np.tile(np.eye(alleles), (count, 1)) if variant.is_phased else _copies(alleles, count)
            dosages[:, ploidy == count] = (
                (chances[ploidy == count, : len(copies)] @ copies[:, 1:]).T * 2 / count
            )
    snap_to_calls(dosages.reshape(-1), _FLOAT32_NOISE)
    return dosages


def _samples(path: StrPath, reader: Any, sample_file: StrPath | None) -> tuple[list[str], NDArray | None]:
    own = reader.samples if reader.header.has_sample_ids else None
    if not (beside := companions(path, sample_file)):
        if own is None:
            remedy = (
                f"Put {Path(path).with_suffix('.sample').name} beside it, or set `genotypes: sample_file`."
            )
            raise InputError(path, "does not name its samples", remedy)
        return own, None
    ids, sex = read_oxford_samples(beside[0])
    if len(ids) != reader.header.nsamples:
        problem = f"lists {len(ids)} samples, but {path} has {reader.header.nsamples}"
        raise InputError(beside[0], problem, "Give the .sample file that came with it.")
    if own is not None and own != ids and set(own) == set(ids):
        raise InputError(
            beside[0], f"lists the samples in another order than {path}", "Use that file's order."
        )
    return ids, sex


def read_bgen(path: StrPath, spool_path: StrPath, sample_file: StrPath | None = None) -> Genotypes:
    """Convert to a file at `spool_path`. The library holds the GIL, so reading in place would not scale."""
    sites = []

    def rows(reader: Any) -> Iterator[NDArray]:
        for variant in reader:
            first, *others = variant.alleles
            name = next((name for name in (variant.rsid, variant.varid) if name not in ("", ".")), None)
            chromosome = variant.chrom.removeprefix("0") or "0"  # UK Biobank writes 01 and 0X
            if others:
                sites.append((chromosome, variant.pos, name, first, ",".join(others), None))
                pairs = zip(others, _dosages(variant), strict=True)
                yield from (row for allele, row in pairs if allele not in NOT_ALLELES)

    try:
        with BgenReader(str(path), delay_parsing=True) as reader:
            samples, sex = _samples(path, reader, sample_file)
            stores = spool(in_batches(rows(reader)), len(samples), spool_path)
    except InputError:
        raise
    except (ValueError, RuntimeError, IndexError) as error:
        raise InputError(path, f"is truncated or not a BGEN file ({error})", CUT_SHORT) from None
    return Genotypes.whole(samples, sites_as_markers(sites), stores, path, sex=sex)
