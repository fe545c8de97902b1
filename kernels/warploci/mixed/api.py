"""Mixed models from Python."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from warploci.device.select import Device
from warploci.errors import InputError, suggest
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.pedigree import Pedigree, pedigree_of, read_pedigree
from warploci.formats.tables import Header
from warploci.mixed.designs.genomic import Genomic
from warploci.mixed.errors import blame
from warploci.mixed.fitting import ModelTables, fit_records
from warploci.mixed.records import FrameRecords, as_labels
from warploci.mixed.settings import ModelSettings


def _checked_relationship(matrix: ArrayLike, samples: Sequence[object] | None) -> Genomic:
    source = "the relationship matrix"
    if samples is None:
        if not isinstance(matrix, pd.DataFrame):
            raise InputError(source, "has no sample IDs", "Pass `samples`, or a DataFrame indexed by them.")
        samples = matrix.index
    names, values = as_labels(list(samples)), np.ascontiguousarray(matrix, float)
    if values.shape != (len(names), len(names)) or not pd.Index(names).is_unique or pd.isna(names).any():
        problem = f"has shape {values.shape} for {len(set(names) - {None})} different samples"
        raise InputError(source, problem, "Give it one row and one column for each sample.")
    if not np.isfinite(values).all() or np.abs(values - values.T).max() > 1e-6 * np.abs(values).max():
        raise InputError(source, "is not finite and symmetric", "Give both triangles, with no NaN.")
    return Genomic(names, source, lambda _: values)


def _genomic(
    matrix: ArrayLike | None, samples: Sequence[object] | None, genotypes: Genotypes | None, grm: str
) -> Genomic | None:
    if grm not in (kinds := ("centered", "scaled")):
        raise InputError("grm", f"{grm!r} is not a choice", suggest(grm, kinds))
    found = None if matrix is None else _checked_relationship(matrix, samples)
    if genotypes is None:
        return found
    if found is not None and not np.array_equal(found.samples, genotypes.samples):
        raise InputError(found.source, "has other samples than `genotypes`", "Give the same, in one order.")
    return (found or Genomic(genotypes.samples, genotypes.source)).with_genotypes(genotypes, grm)


def _pedigree(given: pd.DataFrame | StrPath, settings: ModelSettings) -> Pedigree:
    if isinstance(given, str | os.PathLike):
        return read_pedigree(given, settings.selfing, settings.needs_sex)
    source, rows = "The pedigree", FrameRecords(given, None)

    def refuse(row: int, column: str, problem: str, remedy: str) -> InputError:
        return InputError(source, problem, remedy, f"row {given.index[row]}, column {column!r}")

    return pedigree_of(
        Header(source, rows.names, ""), rows.labels, refuse, settings.selfing, settings.needs_sex
    )


def variance_components(
    data: pd.DataFrame,
    traits: str | Sequence[str],
    formula: str | None = None,
    *,
    relationship: ArrayLike | None = None,
    samples: Sequence[object] | None = None,
    genotypes: Genotypes | None = None,
    grm: str = "centered",
    pedigree: pd.DataFrame | StrPath | None = None,
    id: str | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
    **settings: Any,
) -> ModelTables:
    """Variance components, with fixed and predicted effects.

    Parameters
    ----------
    data
        One row for each record. Records with a missing value (NaN or None) that the model needs are left out.
    traits
        Numeric columns, each fitted on its own unless `multivariate`.
    formula
        The right side of a model, such as "0 + env + (1|gen) + (1|gen:loc)" or "1 + sex + (1|genomic)".
    relationship, samples
        The matrix of `(1|genomic)`, shape (samples, samples), and the IDs of its rows, which are by default
        a DataFrame's index. Samples that have no record are predicted too.
    genotypes, grm
        What the genomic matrices are made from instead, and whether they are "centered" or "scaled".
    pedigree
        A table or a file with the columns id, sire and dam.
    id
        The column of `data` with each record's sample. By default IID, sample or id.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads: all by default.
    settings
        The other keys of a model in the config, such as `design`, `method` and `subset`; and `seed`.

    Raises
    ------
    InputError
        If the model cannot be read, the records cannot identify a component, or REML does not converge.
    """
    with blame("The model", None):
        checked = ModelSettings.checked(
            settings | {"traits": traits, "formula": formula, "pedigree": pedigree}
        )
    genomic = _genomic(relationship, samples, genotypes, grm)
    if checked.parsed.needs_genotypes != (genomic is not None):
        problem = "a genomic term and `relationship` or `genotypes` need each other"
        raise InputError(f"The formula {formula!r}", problem, "Give both or neither.")
    known = None if pedigree is None else _pedigree(pedigree, checked)
    return fit_records(FrameRecords(data, id), checked, genomic, known, device, threads)
