"""From a phenotype table to groups of traits that share their records."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.formats.phenotypes import match_samples
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

MOST_LEVELS = 2000  # of a categorical covariate
MOST_ENVIRONMENTS = 200
_TRAIT_VALUES_A_GROUP = 1 << 25
_NOT_TRAITS = {"FID", "IID", "PAT", "MAT", "SID", "(ROW NAMES)"}


@dataclass(frozen=True)
class TraitGroup:
    """Traits that are measured on the same records, which are sorted by sample.

    Attributes
    ----------
    samples, owner
        The samples that have records, as indexes into the genotypes, and each record's place among them.
    values, covariates
        Shapes (records, traits) and (records, columns). The covariates span the intercept and the
        environment.
    environment
        For a test by environment, each record's number, or its level as an integer.
    """

    traits: list[str]
    samples: NDArray[np.intp]
    owner: NDArray[np.intp]
    values: NDArray[np.float64]
    covariates: NDArray[np.float64]
    environment: NDArray | None
    source: str
    is_binary: bool = False  # then there is one trait, with 1 for a case and 0 for a control

    @property
    def has_repeats(self) -> bool:
        return len(self.owner) > len(self.samples)

    def one_by_one(self) -> list["TraitGroup"]:
        return [
            replace(self, traits=[trait], values=self.values[:, [n]]) for n, trait in enumerate(self.traits)
        ]

    def as_independent(self) -> "TraitGroup":
        """With each record as a sample of its own."""
        return replace(self, samples=self.samples[self.owner], owner=np.arange(len(self.owner)))

    def environment_columns(self) -> NDArray[np.float64]:
        """What a marker is multiplied by for its interaction, shape (records, columns)."""
        return np.empty((len(self.owner), 0)) if self.environment is None else _columns(self.environment)


def _columns(variable: NDArray) -> NDArray[np.float64]:
    """Centred: a number as it is, or an indicator for each level but the first."""
    columns = (
        variable[:, None] if variable.dtype.kind == "f" else variable[:, None] == np.unique(variable)[1:]
    )
    return columns - columns.mean(axis=0)


def _variable(
    records: Any, name: str, settings: ScanSettings, most_levels: int
) -> tuple[NDArray, NDArray[np.bool_]]:
    """Floats, or levels as integers in sorted order; and where it is known."""
    values = records.labels(name) if name in settings.factors else records.values(name)
    if values.dtype != object:
        return values, ~np.isnan(values)
    codes, levels = pd.factorize(values, sort=True)
    if len(levels) > most_levels:
        problem = f"has {len(levels):,} different labels, and at most {most_levels:,} can be fitted"
        raise InputError(records.source, problem, "Group them, or leave the column out.", f"column {name!r}")
    return codes, codes >= 0


def _traits(records: Any, settings: ScanSettings) -> dict[str, NDArray[np.float64]]:
    if settings.traits != "all":
        return {name: records.numbers(name) for name in settings.traits}
    used = {
        str(name).upper()
        for name in (records.id_column, settings.environment, *settings.covariates, *settings.factors)
    }
    columns = {name: records.values(name) for name in records.names if name.upper() not in used | _NOT_TRAITS}
    if text := [name for name, values in columns.items() if values.dtype == object]:
        logger.info("Not scanned, because they hold text: %s", ", ".join(map(repr, text)))
    if len(text) == len(columns):
        raise InputError(records.source, "has no numeric column left to scan", "List the `traits`.")
    return {name: values for name, values in columns.items() if values.dtype != object}


def group_traits(
    records: Any,
    genotypes: Genotypes,
    settings: ScanSettings,
    by_environment: bool,
    components: NDArray | None = None,
) -> list[TraitGroup]:
    """Each trait keeps every record that has its value, the covariates and a genotype.

    `records` are `Phenotypes` or the like. `components` are further covariates, a row for each genotyped
    sample.
    """
    sample_of = match_samples(
        records.ids, genotypes.samples, records.source, genotypes.source, removed=genotypes.removed_samples
    )
    variables = [_variable(records, name, settings, MOST_LEVELS) for name in settings.covariates]
    if by_environment:
        if settings.environment is None:
            raise InputError("The scan", "a test by environment needs one", "Name its column.", "environment")
        variables.append(_variable(records, settings.environment, settings, MOST_ENVIRONMENTS))
    usable = np.logical_and.reduce([sample_of >= 0, *(known for _, known in variables)])
    if lacking := np.count_nonzero((sample_of >= 0) & ~usable):
        logger.warning("%d records lack a covariate or the environment and are left out", lacking)
    order = np.flatnonzero(usable)[np.argsort(sample_of[usable], kind="stable")]

    traits, by_pattern, groups = _traits(records, settings), defaultdict(list), []
    for name, values in traits.items():
        by_pattern[np.packbits(np.isnan(values[order])).tobytes()].append(name)
    for names in by_pattern.values():
        rows = order[~np.isnan(traits[names[0]][order])]
        if len(rows) < 4:
            problem = f"has only {len(rows)} records with a value, the covariates and a genotype"
            raise InputError(records.source, problem, "Leave the trait out.", f"column {names[0]!r}")
        samples, owner = np.unique(sample_of[rows], return_inverse=True)
        columns = [np.ones((len(rows), 1)), *(_columns(values[rows]) for values, _ in variables)]
        covariates = np.hstack(columns if components is None else [*columns, components[sample_of[rows]]])
        environment = variables[-1][0][rows] if by_environment else None
        if environment is not None and not np.ptp(environment):
            problem = f"is the same in every record of {names[0]!r}"
            raise InputError(
                records.source,
                problem,
                "Leave the trait or the test out.",
                f"column {settings.environment!r}",
            )
        step = max(
            1, _TRAIT_VALUES_A_GROUP // (len(rows) * columns[-1].shape[1] if by_environment else len(rows))
        )
        for some in (names[start : start + step] for start in range(0, len(names), step)):
            values = np.array([traits[name][rows] for name in some]).T
            groups.append(TraitGroup(some, samples, owner, values, covariates, environment, records.source))
    return groups
