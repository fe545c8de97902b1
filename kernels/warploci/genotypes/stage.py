"""The genotype stage, from files to files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from warploci.formats.cohort import load_cohort, save_cohort
from warploci.formats.genotype_files import only_listed, read_genotypes
from warploci.formats.genotypes import Genotypes
from warploci.formats.joining import joined
from warploci.formats.output import StrPath
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.results import write_table
from warploci.genotypes.kinship import related_pairs
from warploci.genotypes.pca import principal_components
from warploci.genotypes.qc import TOO_RARE, quality_control
from warploci.genotypes.relationship import write_relationship_matrix
from warploci.genotypes.sex import sex_from_records


def _read_parts(paths: str | Sequence[StrPath], sample_file: StrPath | None) -> Genotypes:
    return joined(
        [
            load_cohort(path)
            if Path(path).suffix == ".parquet"
            else read_genotypes(path, sample_file=sample_file)
            for path in ([paths] if isinstance(paths, str) else paths)
        ]
    )


def with_rare_markers(
    cohort: StrPath, paths: str | Sequence[StrPath], variants: StrPath, sample_file: StrPath | None
) -> Genotypes:
    """The checked cohort, with the markers that were removed for their frequency put back."""
    reasons = pd.read_table(variants, usecols=["kept", "reason"], dtype={"reason": "string"})
    is_wanted = reasons["kept"] | reasons["reason"].str.startswith(TOO_RARE, na=False)
    wanted = _read_parts(paths, sample_file).subset(markers=is_wanted.to_numpy(bool))
    return replace(load_cohort(cohort), markers=wanted.markers, rows=wanted.rows)


def run_quality_control(
    paths: str | Sequence[StrPath],
    cohort: StrPath,
    variants: StrPath,
    samples: StrPath,
    *,
    sample_file: StrPath | None = None,
    sex: str | None = None,
    sheet_sexes: Mapping[str, int] | None = None,
    phenotypes: Mapping[str, Any] | None = None,
    **settings: Any,
) -> None:
    """Each path is a file that streams as it is, or the output of `convert_genotypes`.

    `sex` is a column of the `phenotypes`. It holds over `sheet_sexes`, which come with the reads.
    """
    genotypes = _read_parts(paths, sample_file)
    if sheet_sexes:
        genotypes = genotypes.with_sex(np.array([sheet_sexes[name] for name in genotypes.samples], np.int8))
    if sex is not None:
        genotypes = sex_from_records(genotypes, read_phenotypes(**phenotypes or {}), sex)
    checked = quality_control(genotypes, **settings)
    write_table(variants, checked.variants)
    write_table(samples, checked.samples)
    save_cohort(cohort, checked.genotypes)


def run_pca(cohort: StrPath, vectors: StrPath, values: StrPath, **settings: Any) -> None:
    genotypes = load_cohort(cohort)
    found = principal_components(genotypes, **settings)
    names = [f"PC{n + 1}" for n in range(len(found.values))]
    write_table(vectors, {"sample": genotypes.samples} | dict(zip(names, found.vectors.T, strict=True)))
    write_table(values, {"component": names, "eigenvalue": found.values})


def run_kinship(cohort: StrPath, output: StrPath, **settings: Any) -> None:
    write_table(output, related_pairs(load_cohort(cohort), **settings))


def run_relationship(cohort: StrPath, markers: StrPath | None, prefix: StrPath, **settings: Any) -> None:
    write_relationship_matrix(only_listed(load_cohort(cohort), markers), prefix, **settings)
