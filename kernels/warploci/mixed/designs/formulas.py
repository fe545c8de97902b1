"""The design that a formula describes: it turns records into coefficient matrices for the engine."""

import logging
import re
from collections.abc import Sequence
from functools import reduce

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from numpy.typing import NDArray
from scipy import sparse

from warploci.errors import suggest
from warploci.formats.levels import REMEDY, spelling_problem
from warploci.mixed.designs.relatives import Relatives, heritabilities
from warploci.mixed.errors import ModelError
from warploci.mixed.formula import PEDIGREE_TERMS, Formula, Variable
from warploci.mixed.matrices import INTERCEPT, FixedTerm, Matrices
from warploci.mixed.records import Records
from warploci.mixed.settings import ModelSettings
from warploci.mixed.structure import RESIDUAL, Component, Term, incidence, residual_term

logger = logging.getLogger(__name__)

MOST_FIXED_COLUMNS, _MOST_RESIDUAL_GROUPS = 200_000, 1000
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")  # 3.0 is the level 3
_ENCODED = re.compile(r"(v\d+)(?:\[(T\.)?(\d+)\])?")


def as_factor(labels: NDArray[np.object_]) -> pd.Categorical:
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


def crossed(factors: Sequence[pd.Categorical]) -> tuple[NDArray[np.int64], NDArray[np.object_]]:
    """Each record's combination of levels, and the names of those that occur."""
    codes: NDArray = np.zeros(len(factors[0]), np.int64)
    for factor in factors:
        _, firsts, codes = np.unique(
            codes * len(factor.categories) + factor.codes, return_index=True, return_inverse=True
        )
    return codes, reduce(lambda a, b: a + ":" + b, (np.asarray(each[firsts], object) for each in factors))


def grouping(name: str, factors: Sequence[pd.Categorical]) -> Component:
    if name.partition(":")[0] == RESIDUAL:
        raise ModelError(f"a random term is called {RESIDUAL!r}", "Rename the column.")
    codes, levels = crossed(factors)
    return Component(name, incidence(codes, len(levels)), levels)


def omitting(matrices: Matrices, names: Sequence[str]) -> Matrices:
    """Without some of a design's components."""
    known = [each.name for each in matrices.structure.random]
    for name in names:
        if name not in known:
            raise ModelError(f"`omit` names {name!r}, which is no component", suggest(name, known))
    return reduce(Matrices.without, names, matrices)


def _same_groups(a: NDArray, b: NDArray) -> bool:
    pairs = a.astype(np.int64) * (int(b.max()) + 1) + b
    return len(pd.unique(a)) == len(pd.unique(b)) == len(pd.unique(pairs))


class FormulaDesign:
    """A formula bound to records. `gaps` gives, for each reason, the records that cannot be used."""

    def __init__(
        self, formula: Formula, settings: ModelSettings, records: Records, relatives: Relatives
    ) -> None:
        self._formula, self._settings, self._records, self._relatives = formula, settings, records, relatives
        self._fixed_terms = _terms(formula.fixed, intercept=True)
        groups: dict[frozenset[str], list[str]] = {}
        for keys in (keys for group in formula.groups for keys in _terms(group, intercept=False)):
            groups.setdefault(frozenset(keys), keys)
        self._groups = list(groups.values())
        crossings = (keys for _, keys in formula.related)
        used = dict.fromkeys(key for keys in (*self._fixed_terms, *self._groups, *crossings) for key in keys)
        self.gaps: dict[str, NDArray[np.bool_]] = {}
        self._columns = {key: self._read(formula.variables[key]) for key in used}
        self._residual_by = [self.factor(name) for name in settings.residual_by or ()]
        self.gaps |= relatives.gaps

    def factor(self, column: str) -> pd.Categorical:
        """A column whose gaps rule records out."""
        return self._read(Variable(column, column, True))

    def jackknife_factors(self, name: str) -> list[pd.Categorical]:
        """Those that an entry of `jackknife` stands for."""
        return [self.factor(name)]

    def _read(self, variable: Variable) -> NDArray | pd.Categorical:
        records = self._records
        if variable.expression:
            for name in variable.expression.columns:
                self.gaps[repr(name)] = np.isnan(records.numbers(name))
            return variable.expression.numbers(records)
        if variable.column in PEDIGREE_TERMS and variable.column.lower() not in map(str.lower, records.names):
            raise ModelError(f"(1|{variable.column}) needs a pedigree", "Give one as `pedigree`.")
        column = (records.labels if variable.is_factor else records.values)(variable.column)
        self.gaps[repr(variable.column)] = pd.isna(column)
        return as_factor(column) if column.dtype == object else column

    def matrices(self, rows: NDArray[np.intp]) -> Matrices:
        """The matrices for some records, none of which has a gap. Levels that they lack are left out."""
        columns = {
            key: column[rows].remove_unused_categories()
            if isinstance(column, pd.Categorical)
            else column[rows]
            for key, column in self._columns.items()
        }
        plain = [grouping(self._name(keys), [columns[key] for key in keys]) for keys in self._groups]
        related, permanent = self._related(columns, rows, plain)
        terms = [*related, *((each,) for each in plain)]
        genetics = heritabilities([each.name for term in related for each in term], permanent)
        return Matrices(*self._fixed(columns, rows), terms, self._residuals(rows), genetics)

    def _name(self, keys: Sequence[str]) -> str:
        return ":".join(self._formula.variables[key].label for key in keys)

    def _residuals(self, rows: NDArray[np.intp]) -> list[Term]:
        if not self._residual_by:
            return [residual_term(RESIDUAL, np.ones(len(rows), bool))]
        codes, levels = crossed([each[rows] for each in self._residual_by])
        if len(levels) > _MOST_RESIDUAL_GROUPS:
            problem = (
                f"there are {len(levels):,} residual variances, and the limit is {_MOST_RESIDUAL_GROUPS:,}"
            )
            raise ModelError(problem, "Set `residual_by` to a column with fewer levels, or to [].")
        return [residual_term(f"{RESIDUAL}:{level}", codes == n) for n, level in enumerate(levels)]

    def _related(
        self, columns: dict, rows: NDArray[np.intp], plain: list[Component]
    ) -> tuple[list[Term], str | None]:
        """The terms with relationships, and the name of the one for a sample's repeated records.

        That is added to `plain` if need be, as all that those records share would else count as genetic.
        """
        terms, permanent = [], None
        for keys in dict.fromkeys(keys for _, keys in self._formula.related):
            names = [name for name, own in self._formula.related if own == keys]
            factors, suffix = [columns[key] for key in keys], f":{self._name(keys)}" * bool(keys)
            terms += self._relatives.terms(names, rows, crossed(factors) if keys else None, suffix)
            samples = self._relatives.samples(rows)
            if self._settings.repeats == "independent" or len(samples.categories) == len(rows):
                continue
            own = grouping(f"{self._records.id_column}{suffix}", [samples, *factors])
            if len(own.levels) < len(rows):
                codes = own.coefficients.indices
                if not (same := [each for each in plain if _same_groups(codes, each.coefficients.indices)]):
                    logger.info("Samples have repeated records, so the model gets the term (1|%s)", own.name)
                    plain.append(own)
                permanent = permanent if keys else [*same, own][0].name
        return terms, permanent

    def _fixed(
        self, columns: dict, rows: NDArray[np.intp]
    ) -> tuple[sparse.csc_array, list[str], list[FixedTerm]]:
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
        fixed = sparse.csc_array(matrix.__wrapped__ if names else (len(rows), 0), dtype=float)
        terms: list[FixedTerm] = []
        for term, own in matrix.model_spec.term_indices.items():
            keys = [factor.expr for factor in term.factors if factor.expr != "1"]
            are_means = not any(each.are_means for each in terms) and (fixed[:, own].sum(axis=1) == 1).all()
            terms.append(
                FixedTerm(self._name(keys) or INTERCEPT, frozenset(keys), np.array(own, np.intp), are_means)
            )
        return fixed, names, terms
