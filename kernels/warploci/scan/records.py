"""From a phenotype table to groups of traits that share their records."""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.genotypes import Genotypes
from warploci.formats.levels import REMEDY, spelling_problem
from warploci.formats.phenotypes import match_samples
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

MOST_LEVELS = 2000  # of a categorical covariate
MOST_ENVIRONMENTS = 200
_FEWEST_RECORDS = 4
_FEW_RECORDS = 2000  # with no more, threads that parse columns would mostly wait for the interpreter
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
    rows: Any = None  # of the records, in the table that they came from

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
    if mistyped := spelling_problem(levels):
        raise InputError(records.source, mistyped, REMEDY, f"column {name!r}")
    return codes, codes >= 0


def _two_valued(values: NDArray, case: object) -> NDArray[np.float64] | None:
    """1 for a case and 0 for a control, if there are two values.

    Of numbers, the larger is the case by default.
    """
    known = pd.notna(values)
    if values.dtype == object:
        spelled = np.array([str(value).lower() for value in values])
        is_case = spelled == str(case).lower()
        return np.where(known, is_case, np.nan) if len(set(spelled[known])) == 2 and is_case.any() else None
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    if not lowest < highest or ((values > lowest) & (values < highest)).any():
        return None
    return np.where(
        known, values == (lowest if str(case) in (f"{lowest:g}", str(lowest)) else highest), np.nan
    )


def _traits(records: Any, settings: ScanSettings) -> tuple[dict[str, NDArray[np.float64]], set[str]]:
    """Each trait's values, and the names of the binary ones."""
    names, traits, binary, text = settings.traits, {}, set(), []
    if names == "all":
        roles = (records.id_column, settings.environment, *settings.covariates, *settings.factors)
        used = {str(name).upper() for name in roles} | _NOT_TRAITS
        names = [name for name in records.names if name.upper() not in used]
    with ThreadPoolExecutor(pa.cpu_count() if len(records) > _FEW_RECORDS else 1) as pool:
        columns = list(pool.map(records.values, names))
    for name, values in zip(names, columns, strict=True):
        if (cases := _two_valued(values, settings.case)) is not None:
            traits[name] = cases
            binary.add(name)
        elif values.dtype != object:
            traits[name] = values
        elif settings.traits == "all":
            text.append(name)
        else:
            problem = f"holds text ({some(pd.unique(values[pd.notna(values)]))})"
            remedy = "A trait is numbers, or two labels of which `case` names one."
            raise InputError(records.source, problem, remedy, f"column {name!r}")
    if text:
        logger.info("Not scanned, because they hold text: %s", some(text))
    if binary:
        logger.info("Binary, because they have two values: %s", some(sorted(binary)))
    if not traits:
        raise InputError(records.source, "has no numeric column left to scan", "List the `traits`.")
    return traits, binary


def _informative(rows: NDArray, cases: NDArray, variables: list[NDArray], trait: str) -> NDArray:
    """A level with only cases or only controls has infinite log odds, and adds nothing to any test."""
    kept, factors = (
        rows,
        [each for each in variables if each.dtype.kind != "f" or len(np.unique(each[rows])) == 2],
    )
    while True:
        before = len(kept)
        for factor in factors:
            mixed = np.intersect1d(*(factor[kept][cases[kept] == outcome] for outcome in (0, 1)))
            kept = kept[np.isin(factor[kept], mixed)]
        if len(kept) == before:
            break
    if len(kept) < _FEWEST_RECORDS:
        return rows  # the null model then says that the covariates separate them
    if len(kept) < len(rows):
        logger.warning(
            "%s: %d records are left out, in levels with only cases or only controls",
            trait,
            len(rows) - len(kept),
        )
    return kept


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

    (traits, binary), by_pattern, groups, flat = _traits(records, settings), defaultdict(list), [], []
    for name, values in traits.items():
        if settings.missing_traits == "mean" and name not in binary and not np.isnan(values[order]).all():
            values = traits[name] = np.where(np.isnan(values), np.nanmean(values[order]), values)
        known = values[order][~np.isnan(values[order])]
        if len(known) < _FEWEST_RECORDS or not np.ptp(known):
            flat.append(name)
            continue
        by_pattern[name if name in binary else np.packbits(np.isnan(values[order])).tobytes()].append(name)
    if flat and (settings.traits != "all" or not by_pattern):
        problem = "is constant or all but empty in the records that have a genotype and the covariates"
        raise InputError(records.source, problem, "Leave the trait out.", f"column {flat[0]!r}")
    if flat:
        logger.warning("Not scanned, because they are constant or all but empty: %s", some(flat, 20))
    for names in by_pattern.values():
        rows = order[~np.isnan(traits[names[0]][order])]
        if names[0] in binary:
            rows = _informative(rows, traits[names[0]], [values for values, _ in variables], names[0])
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
            1, _TRAIT_VALUES_A_GROUP // (len(rows) * (1 + by_environment * columns[len(variables)].shape[1]))
        )
        fixed = covariates, environment, records.source
        for part in (names[start : start + step] for start in range(0, len(names), step)):
            values = np.array([traits[name][rows] for name in part]).T
            groups.append(TraitGroup(part, samples, owner, values, *fixed, part[0] in binary, rows))
    return groups
