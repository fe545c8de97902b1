"""Variety trials over years and locations: means, contrasts against a check, and stability."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special
from scipy.sparse.linalg import lsqr

from warploci.errors import suggest
from warploci.mixed.designs.formulas import FormulaDesign, crossed, omitting
from warploci.mixed.designs.relatives import Relatives
from warploci.mixed.errors import ModelError
from warploci.mixed.formula import Variable, parse_formula
from warploci.mixed.matrices import Functions, Matrices
from warploci.mixed.prediction import Estimates
from warploci.mixed.records import Records
from warploci.mixed.settings import ModelSettings
from warploci.mixed.structure import incidence
from warploci.mixed.uncertainty import TAIL

logger = logging.getLogger(__name__)


class RegionalDesign(FormulaDesign):
    """Varieties are fixed. Years, locations, blocks and all the interactions are random."""

    def __init__(self, settings: ModelSettings, records: Records, relatives: Relatives) -> None:
        self._design = design = dict(settings.design or {})
        formula, places = (
            parse_formula(settings.formula or "1", settings.pedigree),
            [design[key] for key in ("year", "location") if key in design],
        )

        def joined(columns: list[str]) -> str:
            return ":".join(formula.placeholder(Variable(name, name, True)) for name in columns)

        variety, each_place = design["variety"], [[name] for name in places] + [places] * (len(places) > 1)
        groups = [
            *each_place,
            *([variety, *each] for each in each_place),
            *[places + design["block"]] * bool(design["block"]),
        ]
        formula.fixed, formula.groups = (
            f"{joined([variety])} + {formula.fixed} - 1",
            [*map(joined, groups), *formula.groups],
        )
        by = places if settings.residual_by is None else settings.residual_by
        super().__init__(formula, replace(settings, residual_by=by), records, relatives)
        self._variety, self._places, self._cell = (
            self.factor(variety),
            [*map(self.factor, places)],
            ":".join([variety, *places]),
        )

    def jackknife_factors(self, name: str) -> list[pd.Categorical]:
        if name == "blocks" and self._design["block"]:
            return [*self._places, *map(self.factor, self._design["block"])]
        return [self._variety] if name == "entries" else super().jackknife_factors(name)

    def matrices(self, rows: NDArray[np.intp]) -> Matrices:
        matrices, (variety, names) = super().matrices(rows), crossed([self._variety[rows]])
        omitted = list(self._design["omit"])
        if any(
            each.name == self._cell and len(each.levels) == len(rows) for each in matrices.structure.random
        ):
            logger.info(
                "No variety is replicated within an environment, so %r is part of the residual", self._cell
            )
            omitted.append(self._cell)
        for check in self._design["check"]:
            if check not in names:
                raise ModelError(
                    f"the check {check!r} has no records", f"{suggest(check, names)} Put digits in quotes."
                )
        count, is_check = len(names), np.isin(names, self._design["check"])
        others = matrices.fixed.mean(axis=0)[None, count:]
        functions = sparse.hstack(
            [sparse.eye_array(count), sparse.kron(np.ones((count, 1)), others)], format="csr"
        )
        if is_check.any():
            checks = sparse.csr_array(is_check[None] / is_check.sum()) @ functions
            functions = sparse.vstack(
                [functions, functions - sparse.kron(np.ones((count, 1)), checks)], format="csr"
            )
        environment = crossed([each[rows] for each in self._places])[0]
        report = partial(_variety_table, names, is_check, variety, environment)
        return omitting(replace(matrices, functions=Functions(functions, {}, "varieties", report)), omitted)


def _interval(name: str, values: NDArray, errors: NDArray, freedom: NDArray) -> dict[str, NDArray]:
    reach = errors * special.stdtrit(np.minimum(freedom, 1e9), 1 - TAIL)
    return {
        name: values,
        f"{name}_standard_error": errors,
        f"{name}_low": values - reach,
        f"{name}_high": values + reach,
    }


def _holm(p_values: NDArray) -> NDArray:
    order = np.argsort(p_values, axis=1)
    left = np.isfinite(p_values).sum(axis=1, keepdims=True) - np.arange(p_values.shape[1])
    adjusted = np.maximum.accumulate(np.take_along_axis(p_values, order, 1) * left, axis=1)
    return np.take_along_axis(np.minimum(adjusted, 1), np.argsort(order, axis=1), 1)


def _stability(variety: NDArray, environment: NDArray, count: int, values: NDArray) -> dict[str, NDArray]:
    """Each variety's regression on the environments' effects (Finlay and Wilkinson 1963), and the variance
    about it (Eberhart and Russell 1966). The effects are those of an additive fit to the cells' means.
    """
    cells = pd.Series(values).groupby([variety, environment]).mean().dropna()
    own, places, means = *(cells.index.get_level_values(n).to_numpy() for n in range(2)), cells.to_numpy()
    both = sparse.hstack([incidence(own, count), incidence(places, places.max() + 1)])
    index = lsqr(both, means - means.mean(), atol=1e-13, btol=1e-13, iter_lim=100_000)[0][count:][places]

    def sums(each: NDArray) -> NDArray:
        return np.bincount(own, each, count)

    sizes = np.bincount(own, minlength=count)
    x, y = (each - (sums(each) / np.maximum(sizes, 1))[own] for each in (index, means))
    freedom = np.where(sizes > 2, sizes - 2, np.nan)
    squares = np.where(sizes > 2, sums(x * x), np.nan)
    slopes = sums(x * y) / squares
    rest = sums((y - slopes[own] * x) ** 2)
    return {
        "environments": sizes,
        **_interval("slope", slopes, np.sqrt(rest / freedom / squares), freedom),
        "deviation_variance": rest / freedom,
        "deviation_variance_low": rest / special.chdtri(freedom, TAIL),
        "deviation_variance_high": rest / special.chdtri(freedom, 1 - TAIL),
    }


def _variety_table(
    names: NDArray,
    is_check: NDArray,
    variety: NDArray,
    environment: NDArray,
    found: Estimates,
    values: NDArray,
) -> dict[str, Any]:
    stable = [_stability(variety, environment, len(names), each) for each in values.T]
    stability = {key: np.array([each[key] for each in stable]) for key in stable[0]}
    grown = np.where(stability["environments"] > 0, 1, np.nan)[:, None]
    means, errors, freedom = (
        (each.reshape(len(each), -1, len(names)) * grown).swapaxes(0, 1)
        for each in (found.values, np.sqrt(found.variances), found.freedom)
    )
    table = {"variety": names, **_interval("mean", means[0], errors[0], freedom[0])}
    if is_check.any():
        compared = np.where(is_check | np.isnan(grown[:, :, is_check]).any(axis=2), np.nan, 1)
        p_values = 2 * special.stdtr(np.minimum(freedom[1], 1e9), -np.abs(means[1] / (errors[1] * compared)))
        table |= _interval("difference", means[1] * compared, errors[1] * compared, freedom[1])
        table |= {"p_value": p_values, "p_adjusted": _holm(p_values)}
    return table | stability
