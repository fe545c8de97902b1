"""What a scan reads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from warploci.formats.cohort import load_cohort
from warploci.formats.genotype_files import only_listed
from warploci.formats.genotypes import Genotypes
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.predictors import aligned, as_predictors
from warploci.formats.text import read_names
from warploci.scan.settings import ScanSettings


@dataclass(frozen=True)
class Inputs:
    """`tested` markers or measurements, and the `background` that gives relatedness, on the same samples.

    Attributes
    ----------
    records
        `Phenotypes` or the like.
    components
        Further covariates, a row for each sample.
    pair_with
        Names of tested markers. If given, only pairs that hold one of them are tested.
    """

    tested: Genotypes
    background: Genotypes
    records: Any
    components: NDArray | None = None
    pair_with: frozenset[str] | None = None

    def with_predictors(self, predictors: Genotypes) -> "Inputs":
        """Test these in place of the genotypes."""
        tested, background, shared = aligned(predictors, self.background)
        components = None if self.components is None else self.components[shared]
        return replace(self, tested=tested, background=background, components=components)


def input_paths(files: Mapping[str, Any], phenotypes: Mapping[str, Any]) -> list[Any]:
    """All the files that `load_inputs` is given."""
    named = [*files.values(), phenotypes["path"]]
    return [path for each in named for path in (each if isinstance(each, list) else [each]) if path]


def load_inputs(
    files: Mapping[str, Any], phenotypes: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Inputs, ScanSettings]:
    """From a job's input files by name, and its settings.

    `files` may hold `cohort`, `predictors`, `markers`, `grm_markers`, `pair_with` and `pca`.
    """
    count = settings.get("pcs", 0)
    components = pd.read_table(files["pca"]).iloc[:, 1 : count + 1].to_numpy(float) if count else None
    predictors = None
    if path := files.get("predictors"):
        predictors = as_predictors(
            read_phenotypes(
                path, missing=phenotypes.get("missing", ()), id=phenotypes.get("id"), else_first=True
            ),
            path,
        )
    cohort = load_cohort(files["cohort"]) if files.get("cohort") else predictors
    assert cohort is not None
    pair_with = read_names(files["pair_with"]) if files.get("pair_with") else None
    inputs = Inputs(
        cohort,
        only_listed(cohort, files.get("grm_markers")).autosomal(),
        read_phenotypes(**phenotypes),
        components,
        pair_with,
    )
    if predictors is not None and predictors is not cohort:
        inputs = inputs.with_predictors(predictors)
    chosen = ScanSettings(**{key: value for key, value in settings.items() if key != "pcs"})
    return replace(inputs, tested=only_listed(inputs.tested, files.get("markers"))), chosen
