"""The genotype stage, from files to files."""

from pathlib import Path
from typing import Any

from warploci.formats.cohort import load_cohort, save_cohort
from warploci.formats.genotype_files import only_listed, read_genotypes
from warploci.formats.grm import write_grm
from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.genotypes.kinship import related_pairs
from warploci.genotypes.pca import principal_components
from warploci.genotypes.qc import quality_control
from warploci.genotypes.relationship import relationship_matrix


def run_quality_control(
    path: StrPath, cohort: StrPath, variants: StrPath, samples: StrPath, **settings: Any
) -> None:
    """`path` is a file that streams as it is, or the output of `convert_genotypes`."""
    checked = quality_control(
        load_cohort(path) if Path(path).suffix == ".parquet" else read_genotypes(path), **settings
    )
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
    genotypes = only_listed(load_cohort(cohort), markers)
    write_grm(prefix, genotypes.samples, relationship_matrix(genotypes, **settings), genotypes.shape[0])
