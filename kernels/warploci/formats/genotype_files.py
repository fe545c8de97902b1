"""Opening genotypes in whichever format their file name says."""

import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from warploci.errors import InputError
from warploci.formats.cohort import save_cohort, spool
from warploci.formats.genotype_table import read_genotype_table
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.plink import read_plink
from warploci.formats.text import read_names

_VCF = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")


def read_genotypes(
    path: StrPath, *, coding: str | None = None, map: StrPath | None = None, spool_path: StrPath | None = None
) -> Genotypes:
    """Open a PLINK .bed, a VCF or BCF, or a table with a row for each sample.

    Parameters
    ----------
    coding, map
        For a table: dosage, inbred, centered or letters, and a table of the markers' positions.
    spool_path
        Where to keep a copy that can be streamed, of all but a .bed. By default a temporary file or memory.
    """
    name = str(path).lower()
    if name.endswith((".bed", *_VCF)) and map:
        raise InputError(path, "holds its own positions", "Remove `map`, which is for tables.")
    if name.endswith(".bed"):
        return read_plink(path)
    if name.endswith(_VCF):
        from warploci.formats.vcf_genotypes import read_vcf

        if spool_path is not None:
            return read_vcf(path, spool_path)
        folder = tempfile.TemporaryDirectory(prefix="warploci-")
        genotypes = read_vcf(path, Path(folder.name) / "genotypes")
        weakref.finalize(genotypes.stores[0], folder.cleanup)
        return genotypes
    if name.endswith((".bim", ".fam", ".ped", ".pgen", ".bgen")):
        raise InputError(path, "is not a format that is read", "Give a .bed, which plink2 --make-bed writes.")
    genotypes = read_genotype_table(path, coding, map)
    if spool_path is None:
        return genotypes
    batches = (genotypes.dosages(start, start + 1024) for start in range(0, genotypes.shape[0], 1024))
    return replace(genotypes, stores=[spool(batches, genotypes.shape[1], spool_path)])


def convert_genotypes(path: StrPath, output: StrPath, spool_path: StrPath, **reading: Any) -> None:
    """Make a VCF or a table streamable, once for all filter settings."""
    save_cohort(output, read_genotypes(path, spool_path=spool_path, **reading))


def only_listed(genotypes: Genotypes, path: StrPath | None) -> Genotypes:
    """The markers that a file names, if one is given."""
    return genotypes.named(read_names(path), path) if path else genotypes
