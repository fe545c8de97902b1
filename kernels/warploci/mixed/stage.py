"""One entry of the workflow's `models` section, from files to files."""

from collections.abc import Collection, Mapping
from typing import Any

from warploci.formats.grm import read_grm
from warploci.formats.output import StrPath
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.results import write_table
from warploci.mixed.components import fit_records
from warploci.mixed.design import Relationship


def _genomic_relationship(grm: StrPath, cohort: StrPath | None) -> Relationship:
    removed: Collection[str] = ()
    if cohort is not None:
        from warploci.formats.cohort import load_cohort

        removed = set(load_cohort(cohort).removed_samples)
    return Relationship(*read_grm(grm), "the genotypes", removed)


def run_model(
    model: Mapping[str, Any],
    phenotypes: Mapping[str, Any],
    outputs: Mapping[str, StrPath],
    *,
    grm: StrPath | None = None,
    cohort: StrPath | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> None:
    """Fit `model` and write the tables that `outputs` names.

    `model` and `phenotypes` are those parts of the config. `grm` is the prefix of the files for
    `(1|genomic)`, and `cohort` tells which samples quality control removed from them.
    """
    records = read_phenotypes(**phenotypes)
    related = None if grm is None else _genomic_relationship(grm, cohort)
    tables = fit_records(
        records, model["traits"], model["formula"], model.get("subset"), related, device, threads
    )
    for name, path in outputs.items():
        write_table(path, getattr(tables, name))
