"""Variance components of some traits, from records and a formula to tables."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from warploci.device.select import Device, use
from warploci.errors import InputError, some
from warploci.mixed.design import FormulaDesign, Matrices, Relationship
from warploci.mixed.engine import Fit, Model
from warploci.mixed.errors import ModelError, blame
from warploci.mixed.expressions import parse_expression
from warploci.mixed.formula import GENOMIC, parse_formula
from warploci.mixed.model import RESIDUAL
from warploci.mixed.records import FrameRecords, ParsedOnce, Records, as_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelTables:
    """The results of a model, each with a `trait` column.

    Attributes
    ----------
    components
        `component`, `variance`, `standard_error`, `proportion` and `proportion_standard_error`.
    fixed
        BLUEs: `term`, `estimate`, `standard_error`, and `aliased` where a column has no estimate.
    random
        BLUPs: `component`, `level`, `estimate`, and the `standard_error` of prediction.
    fit
        `records` used, `reml_criterion` (-2 log likelihood) and `iterations`.
    """

    components: pd.DataFrame
    fixed: pd.DataFrame
    random: pd.DataFrame
    fit: pd.DataFrame


def _tables(trait: str, fit: Fit, matrices: Matrices) -> list[pd.DataFrame]:
    names, levels = [each.name for each in matrices.components], [each.levels for each in matrices.components]
    if zero := [
        name for name, variance in zip([*names, RESIDUAL], fit.variances, strict=True) if not variance
    ]:
        logger.warning("%s: the variance of %s is estimated as zero", trait, some(zero, 20))
    tables: list[dict] = [
        {
            "component": [*names, RESIDUAL],
            "variance": fit.variances,
            "standard_error": fit.variance_errors,
            "proportion": fit.proportions,
            "proportion_standard_error": fit.proportion_errors,
        },
        {
            "term": matrices.terms,
            "estimate": fit.fixed,
            "standard_error": fit.fixed_errors,
            "aliased": np.isnan(fit.fixed),
        },
        {
            "component": np.repeat(np.array(names, object), [len(each) for each in levels]),
            "level": np.concatenate([np.zeros(0, object), *levels]),
            "estimate": np.concatenate([[], *fit.random]),
            "standard_error": np.concatenate([[], *fit.random_errors]),
        },
        {"records": [matrices.fixed.shape[0]], "reml_criterion": fit.criterion, "iterations": fit.steps},
    ]
    return [pd.DataFrame({"trait": trait} | table) for table in tables]


def _usable(trait: str, values: NDArray, wanted: NDArray, design: FormulaDesign) -> NDArray[np.bool_]:
    """The wanted records that have all that the model needs. The rest are accounted for."""
    usable, lacking = wanted.copy(), []
    for what, gap in {"the trait": np.isnan(values), **design.gaps}.items():
        if count := int((usable & gap).sum()):
            lacking.append(f"{count} lack {what}")
        usable &= ~gap
    account = ", ".join([f"{usable.sum()} of {wanted.sum()} records are used", *lacking])
    if not usable.any():
        raise ModelError(account, "Check the missing values.")
    logger.info("%s: %s", trait, account)
    return usable


def fit_records(
    records: Records,
    traits: Sequence[str],
    formula: str,
    subset: str | None,
    relationship: Relationship | None,
    device: str | Device,
    threads: int | None,
) -> ModelTables:
    """Fit each trait on the records that have it. Traits with the same records share their matrices."""
    with blame(records.source, f"formula {formula!r}"):
        design = FormulaDesign(parse_formula(formula), records, relationship)
    wanted = np.ones(len(records), bool)
    if subset is not None:
        with blame(records.source, "subset"):
            wanted = parse_expression(subset, condition=True).holds(ParsedOnce(records))
            if not wanted.any():
                raise ModelError(f"no record meets {subset!r}", "Check the condition against the columns.")
        logger.info("%d of %d records meet %r", wanted.sum(), len(wanted), subset)
    values, alike = {trait: records.numbers(trait) for trait in traits}, defaultdict(list)
    for trait in values:
        with blame(records.source, f"trait {trait!r}"):
            alike[_usable(trait, values[trait], wanted, design).tobytes()].append(trait)

    results = {}
    for usable, group in alike.items():
        rows = np.flatnonzero(np.frombuffer(usable, bool))
        with blame(records.source, f"trait {some(group)}"):
            with use("cpu", threads):
                matrices = design.matrices(rows)
                model = Model(matrices.fixed, matrices.components)
            if aliased := [
                name for name, out in zip(matrices.terms, model.basis.aliased, strict=True) if out
            ]:
                logger.warning(
                    "%s: other fixed effects alias %s, which get no estimate", some(group), some(aliased)
                )
            with use(device, threads, cpu_seconds=len(group) * model.cpu_seconds) as chosen:
                form = model.form(chosen)
                for trait in group:
                    with blame(records.source, f"trait {trait!r}"):
                        results[trait] = _tables(trait, model.fit(form, values[trait][rows]), matrices)
                del form
    by_table = zip(*(results[trait] for trait in values), strict=True)
    return ModelTables(*(pd.concat(parts, ignore_index=True) for parts in by_table))


def _checked_relationship(matrix: ArrayLike, samples: Sequence[object] | None) -> Relationship:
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
    return Relationship(names, values, source)


def variance_components(
    data: pd.DataFrame,
    traits: str | Sequence[str],
    formula: str,
    *,
    subset: str | None = None,
    relationship: ArrayLike | None = None,
    samples: Sequence[object] | None = None,
    id: str | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
) -> ModelTables:
    """Variance components by REML, with BLUEs and BLUPs.

    Parameters
    ----------
    data
        One row for each record. Records with a missing value (NaN or None) that the model needs are left out.
    traits
        Numeric columns, each fitted on its own.
    formula
        The right side of a model, such as "0 + env + (1|gen) + (1|gen:loc)" or "1 + sex + (1|genomic)".
    subset
        A condition that records must meet, such as "lact == 1".
    relationship, samples
        The matrix of `(1|genomic)`, shape (samples, samples), and the IDs of its rows, which are by default
        a DataFrame's index. Samples that have no record are predicted too.
    id
        The column of `data` with each record's sample. By default IID, sample or id.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads: all by default.

    Raises
    ------
    InputError
        If the formula cannot be read, the records cannot identify a component, or REML does not converge.
    """
    traits = [traits] if isinstance(traits, str) else list(traits)
    if not traits:
        raise InputError("traits", "is empty", "Name at least one column.")
    with blame(f"The formula {formula!r}", None):
        if parse_formula(formula).genomic != (relationship is not None):
            raise ModelError(f"(1|{GENOMIC}) and `relationship` need each other", "Give both or neither.")
    related = None if relationship is None else _checked_relationship(relationship, samples)
    return fit_records(FrameRecords(data, id), traits, formula, subset, related, device, threads)
