"""One entry of the workflow's `models` section, from files to files."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from functools import partial
from pathlib import Path
from typing import Any

from warploci.formats.grm import read_grm, read_grm_samples
from warploci.formats.output import StrPath
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.results import write_table
from warploci.mixed.designs.genomic import Genomic
from warploci.mixed.errors import blame
from warploci.mixed.fitting import ModelTables, fit_records
from warploci.mixed.settings import ModelSettings


def _genomic(
    grm: StrPath | None, cohort: StrPath | None, markers: StrPath | None, kind: str
) -> Genomic | None:
    found = None
    if grm:
        samples = read_grm_samples(grm)
        found = Genomic(samples, "the genotypes", partial(read_grm, grm, len(samples)))
    if not cohort:
        return found
    from warploci.formats.cohort import load_cohort
    from warploci.formats.genotype_files import only_listed

    genotypes = only_listed(load_cohort(cohort), markers)
    return (found or Genomic(genotypes.samples, "the genotypes")).with_genotypes(genotypes, kind)


def run_model(
    model: Mapping[str, Any],
    phenotypes: Mapping[str, Any],
    folder: StrPath,
    *,
    grm: StrPath | None = None,
    cohort: StrPath | None = None,
    markers: StrPath | None = None,
    kind: str = "centered",
    device: str = "auto",
    threads: int | None = None,
) -> None:
    """Fit `model` and write its tables to `folder`: the four that every model has, and the others that apply.

    `model` and `phenotypes` are those parts of the config. Genomic matrices of this `kind` are made from
    the `markers` of `cohort`, except for the additive one if its files have the prefix `grm`.
    """
    paths = {each.name: Path(folder) / f"{each.name}.tsv" for each in fields(ModelTables)}
    for stale in paths.values():
        stale.unlink(missing_ok=True)
    with blame("The model", None):
        settings, pedigree = ModelSettings.checked(model), None
    if settings.pedigree:
        from warploci.formats.pedigree import read_pedigree

        pedigree = read_pedigree(model["pedigree"], settings.selfing, settings.needs_sex)
    genomic = _genomic(grm, cohort, markers, kind)
    tables = fit_records(read_phenotypes(**phenotypes), settings, genomic, pedigree, device, threads)
    for each in reversed(fields(ModelTables)):  # the declared outputs last
        if len(table := getattr(tables, each.name)) or each.default_factory is MISSING:
            write_table(paths[each.name], table)
