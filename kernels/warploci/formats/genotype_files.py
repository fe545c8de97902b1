"""Opening genotypes in whichever format their file name says."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from warploci.formats.cohort import save_cohort
from warploci.formats.file_sets import check_options, format_of, genotype_paths
from warploci.formats.genotype_table import read_genotype_table
from warploci.formats.genotypes import Genotypes
from warploci.formats.joining import joined
from warploci.formats.output import StrPath
from warploci.formats.pgen import read_pgen
from warploci.formats.plink import read_plink
from warploci.formats.spool import spool
from warploci.formats.text import read_names


def read_genotypes(
    path: StrPath | Sequence[StrPath],
    *,
    coding: str | None = None,
    map: StrPath | None = None,
    sample_file: StrPath | None = None,
    spool_path: StrPath | None = None,
) -> Genotypes:
    """Open a PLINK .bed or .pgen, a BGEN, a VCF or BCF, or a table with a row for each sample.

    Parameters
    ----------
    path
        One file, or several with the same samples: a list, or a pattern with `{chromosome}` or `*`.
    coding, map
        For a table: dosage, inbred, centered or letters, and a table of the markers' positions.
    sample_file
        A .sample, .psam or .fam, in place of the one beside each file.
    spool_path
        Where to keep a copy that can be streamed, of all but a .bed or .pgen. By default a temporary file or
        memory. Several files get a number after it.
    """
    paths = genotype_paths(path)
    spools = [spool_path and f"{spool_path}{f'.{n + 1}' * (len(paths) > 1)}" for n in range(len(paths))]
    return joined(
        [_read_one(each, coding, map, sample_file, to) for each, to in zip(paths, spools, strict=True)]
    )


def _read_one(
    path: Path,
    coding: str | None,
    map: StrPath | None,
    sample_file: StrPath | None,
    spool_path: StrPath | None,
) -> Genotypes:
    check_options(path, coding, map, sample_file)
    kind = format_of(path)
    if kind in ("bed", "pgen"):
        return (read_plink if kind == "bed" else read_pgen)(path, sample_file)
    if kind == "table":
        genotypes = read_genotype_table(path, coding, map)
        if spool_path is None:
            return genotypes
        batches = (genotypes.dosages(start, start + 1024) for start in range(0, genotypes.shape[0], 1024))
        return replace(genotypes, stores=spool(batches, genotypes.shape[1], spool_path))
    if spool_path is None:
        folder = tempfile.TemporaryDirectory(prefix="warploci-")
        genotypes = _read_one(path, coding, map, sample_file, Path(folder.name) / "genotypes")
        weakref.finalize(genotypes.stores[0], folder.cleanup)
        return genotypes
    # Their libraries take a while to import.
    if kind == "bgen":
        from warploci.formats.bgen import read_bgen

        return read_bgen(path, spool_path, sample_file)
    from warploci.formats.vcf_genotypes import read_vcf

    return read_vcf(path, spool_path)


def convert_genotypes(path: StrPath, output: StrPath, spool_path: StrPath, **reading: Any) -> None:
    """Make a file streamable, once for all filter settings."""
    save_cohort(output, read_genotypes(path, spool_path=spool_path, **reading))


def only_listed(genotypes: Genotypes, path: StrPath | None) -> Genotypes:
    """The markers that a file names, if one is given."""
    return genotypes.named(read_names(path), path) if path else genotypes
