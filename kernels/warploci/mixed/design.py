"""The design that a formula describes: it turns records into coefficient matrices for the engine."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from numpy.typing import NDArray
from scipy import sparse

from warploci.errors import some
from warploci.formats.levels import REMEDY, spelling_problem
from warploci.formats.phenotypes import match_samples
from warploci.mixed.errors import ModelError
from warploci.mixed.formula import GENOMIC, Formula, Variable
from warploci.mixed.model import RESIDUAL, Component
from warploci.mixed.records import Records

logger = logging.getLogger(__name__)

MOST_FIXED_COLUMNS = 10_000
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")  # 3.0 is the level 3
_ENCODED = re.compile(r"(v\d+)(?:\[(T\.)?(\d+)\])?")


@dataclass(frozen=True)
class Relationship:
    """A genomic matrix and its samples. `removed` are those that quality control left out of it."""

    samples: NDArray[np.object_]
    matrix: NDArray[np.float64]
    source: str
    removed: Collection[str] = ()


@dataclass(frozen=True)
class Matrices:
    """X with the names of its columns, and the random terms."""

    fixed: sparse.csc_array
    terms: list[str]
    components: list[Component]


def _factor(labels: NDArray[np.object_]) -> pd.Categorical:
    """Levels in numerical order if they are all numbers, and otherwise alphabetical."""
    codes, written = pd.factorize(labels)
    whole = np.array([_WHOLE_NUMBER.sub(r"\1", level) for level in written], object)
    merged, levels = pd.factorize(whole, sort=True)
    if mistyped := spelling_problem(levels):
        raise ModelError(mistyped, REMEDY)
    codes = np.append(merged, -1)[codes]
    numbers = pd.to_numeric(levels, errors="coerce").astype(float)
    factor = pd.Categorical.from_codes(codes, pd.Index(levels, object))
    return (
        factor if np.isnan(numbers).any() else factor.reorder_categories(levels[numbers.argsort(stable=True)])
    )


def _terms(text: str, intercept: bool) -> list[list[str]]:
    """Each term's placeholders, with `*`, `/` and brackets expanded."""
    try:
        terms = formulaic.Formula(text if intercept else f"0 + ({text})")
    except FormulaicError:
        remedy = "Check that each of + - * / : stands between two terms, and that brackets pair up."
        raise ModelError("the formula's terms and operators do not fit together", remedy) from None
    factors = [[factor.expr for factor in term.factors] for term in terms]
    if any(not key.startswith("v") for keys in factors if keys != ["1"] for key in keys):
        raise ModelError("the formula multiplies a term by a number", "Write it like 'I(2 * x)'.")
    return [keys for keys in factors if keys != ["1"]]


def _incidence(codes: NDArray, levels: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), levels))


def _same_groups(a: NDArray, b: NDArray) -> bool:
    pairs = a.astype(np.int64) * (int(b.max()) + 1) + b
    return len(pd.unique(a)) == len(pd.unique(b)) == len(pd.unique(pairs))


class FormulaDesign:
    """A formula bound to records. `gaps` gives, for each reason, the records that cannot be used."""

    def __init__(self, formula: Formula, records: Records, relationship: Relationship | None) -> None:
        self._formula, self._records, self._relationship = formula, records, relationship
        self._fixed_terms = _terms(formula.fixed, intercept=True)
        groups: dict[frozenset[str], list[str]] = {}
        for keys in (keys for group in formula.groups for keys in _terms(group, intercept=False)):
            groups.setdefault(frozenset(keys), keys)
        self._groups = list(groups.values())
        used = dict.fromkeys(key for keys in (*self._fixed_terms, *self._groups) for key in keys)
        self.gaps: dict[str, NDArray[np.bool_]] = {}
        self._columns = {key: self._read(formula.variables[key]) for key in used}
        if relationship is not None:
            self._samples = match_samples(
                records.ids,
                relationship.samples,
                records.source,
                relationship.source,
                removed=relationship.removed,
            )
            self.gaps["genotypes"] = self._samples < 0

    def _read(self, variable: Variable) -> NDArray | pd.Categorical:
        records = self._records
        if variable.expression:
            for name in variable.expression.columns:
                self.gaps[repr(name)] = np.isnan(records.numbers(name))
            return variable.expression.numbers(records)
        column = (records.labels if variable.is_factor else records.values)(variable.column)
        self.gaps[repr(variable.column)] = pd.isna(column)
        return _factor(column) if column.dtype == object else column

    def matrices(self, rows: NDArray[np.intp]) -> Matrices:
        """The matrices for some records, none of which has a gap. Levels that they lack are left out."""
        columns = {
            key: column[rows].remove_unused_categories()
            if isinstance(column, pd.Categorical)
            else column[rows]
            for key, column in self._columns.items()
        }
        components = [self._grouping(keys, columns) for keys in self._groups]
        if self._relationship is not None:
            components = self._with_genomic(components, self._relationship, self._samples[rows])
        return Matrices(*self._fixed(columns, rows), components)

    def _fixed(self, columns: dict, rows: NDArray[np.intp]) -> tuple[sparse.csc_array, list[str]]:
        variables, frame = self._formula.variables, pd.DataFrame(index=range(len(rows)))
        levels = {key: column.categories for key, column in columns.items() if hasattr(column, "categories")}
        for key in dict.fromkeys(key for keys in self._fixed_terms for key in keys):
            if key in levels:  # numbered, so that a level's text cannot be mistaken for part of a name
                frame[key] = columns[key].rename_categories(range(len(levels[key])))
            elif np.isfinite(columns[key]).all():
                frame[key] = columns[key]
            else:
                record = rows[np.isfinite(columns[key]).argmin()] + 1
                problem = f"{variables[key].label!r} is infinite or undefined for record {record}"
                raise ModelError(problem, "Correct the value, or leave such records out with `subset`.")
        widths = [
            np.prod([len(levels.get(key, [0])) for key in keys], dtype=float) for keys in self._fixed_terms
        ]
        if sum(widths) > MOST_FIXED_COLUMNS:
            widest = ":".join(variables[key].label for key in self._fixed_terms[int(np.argmax(widths))])
            problem = f"the fixed terms have {sum(widths):.0f} columns, and the limit is {MOST_FIXED_COLUMNS}"
            raise ModelError(problem, f"Make {widest!r} a random term, or check that it should be a factor.")
        matrix = formulaic.model_matrix(self._formula.fixed, frame, context={}, output="sparse")

        def as_written(match: re.Match[str]) -> str:
            key, contrast, level = match.groups("")
            return variables[key].label + (f"[{contrast}{levels[key][int(level)]}]" if level else "")

        names = [_ENCODED.sub(as_written, name) for name in matrix.model_spec.column_names]
        return sparse.csc_array(matrix.__wrapped__ if names else (len(rows), 0), dtype=float), names

    def _grouping(self, keys: list[str], columns: dict) -> Component:
        name = ":".join(self._formula.variables[key].label for key in keys)
        if name == RESIDUAL:
            raise ModelError(f"a random term is called {RESIDUAL!r}", "Rename the column.")
        codes: NDArray = np.zeros(len(columns[keys[0]]), np.int64)
        for key in keys:
            crossed = codes * len(columns[key].categories) + columns[key].codes
            _, firsts, codes = np.unique(crossed, return_index=True, return_inverse=True)
        levels = reduce(lambda a, b: a + ":" + b, (np.asarray(columns[key][firsts], object) for key in keys))
        if len(levels) < 2:
            raise ModelError(f"the component {name!r} has only the level {some(levels)}", "Drop it.")
        return Component(name, _incidence(codes, len(levels)), levels)

    def _with_genomic(
        self, others: list[Component], related: Relationship, samples: NDArray
    ) -> list[Component]:
        genomic = Component(
            GENOMIC, _incidence(samples, len(related.samples)), related.samples, related.matrix
        )
        recorded, codes = np.unique(samples, return_inverse=True)
        if len(recorded) == len(samples) or any(_same_groups(codes, z.coefficients.indices) for z in others):
            return [genomic, *others]
        # Without this, all that a sample's records share would be counted as genetic.
        name = str(self._records.id_column)
        logger.info("Samples have repeated records, so the model gets the term (1|%s)", name)
        return [
            genomic,
            *others,
            Component(name, _incidence(codes, len(recorded)), related.samples[recorded]),
        ]
