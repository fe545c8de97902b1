"""A model's settings and records to its tables: which traits are fitted together, and on which records."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device, available_threads, use
from warploci.errors import some
from warploci.mixed.analysis import Problem
from warploci.mixed.designs.formulas import FormulaDesign, crossed
from warploci.mixed.designs.genomic import Genomic
from warploci.mixed.designs.relatives import Relatives
from warploci.mixed.errors import ModelError, blame
from warploci.mixed.expressions import parse_expression
from warploci.mixed.records import ParsedOnce, Records
from warploci.mixed.results import Results
from warploci.mixed.settings import REGIONAL, ModelSettings

if TYPE_CHECKING:
    from warploci.formats.pedigree import Pedigree

logger = logging.getLogger(__name__)

_MOST_JACKKNIFE_GROUPS = 2000


@dataclass(frozen=True)
class ModelTables:
    """The results of a model. docs/models.md lists the columns. A table that does not apply is empty.

    Attributes
    ----------
    components, heritability, covariances
        The variances, their genetic shares, and the covariances of traits or of direct and maternal effects.
    fixed, tests, random
        BLUEs, Wald tests of the fixed terms, and the predicted effects.
    fit
        The records used, the likelihood and the solver.
    heterosis, varieties, inbreeding
        Of a mating design, a regional trial, and a pedigree.
    """

    components: pd.DataFrame
    fixed: pd.DataFrame
    random: pd.DataFrame
    fit: pd.DataFrame
    tests: pd.DataFrame = field(default_factory=pd.DataFrame)
    heritability: pd.DataFrame = field(default_factory=pd.DataFrame)
    covariances: pd.DataFrame = field(default_factory=pd.DataFrame)
    heterosis: pd.DataFrame = field(default_factory=pd.DataFrame)
    varieties: pd.DataFrame = field(default_factory=pd.DataFrame)
    inbreeding: pd.DataFrame = field(default_factory=pd.DataFrame)


def _design(settings: ModelSettings, records: Records, relatives: Relatives) -> FormulaDesign:
    if settings.design is None:
        return FormulaDesign(settings.parsed, settings, records, relatives)
    if settings.design["model"] == REGIONAL:
        from warploci.mixed.designs.regional import RegionalDesign

        return RegionalDesign(settings, records, relatives)
    from warploci.mixed.designs.mating import MatingDesign

    return MatingDesign(settings, records, relatives)


def _wanted(records: Records, subset: str | None) -> NDArray[np.bool_]:
    if subset is None:
        return np.ones(len(records), bool)
    with blame(records.source, "subset"):
        wanted = parse_expression(subset, condition=True).holds(ParsedOnce(records))
        if not wanted.any():
            raise ModelError(f"no record meets {subset!r}", "Check the condition against the columns.")
    logger.info("%d of %d records meet %r", wanted.sum(), len(wanted), subset)
    return wanted


class _Fitter:
    def __init__(
        self,
        records: Records,
        settings: ModelSettings,
        relatives: Relatives,
        device: str | Device,
        threads: int | None,
    ) -> None:
        self._source, self._settings, self._device, self._threads = records.source, settings, device, threads
        with blame(records.source, "design" if settings.design else f"formula {settings.formula!r}"):
            self._design = _design(settings, records, relatives)
            self._groups = [
                each for name in settings.jackknife for each in self._design.jackknife_factors(name)
            ]
        self._wanted = _wanted(records, settings.subset)
        given = (name for trait, others in settings.conditional.items() for name in (trait, *others))
        self._values = {name: records.numbers(name) for name in dict.fromkeys([*settings.traits, *given])}

    def _usable(self, traits: list[str], present: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The wanted records that have all that the model needs. The rest are accounted for."""
        usable, lacking = self._wanted.copy(), []
        gaps: dict[str, Any] = {"the trait": ~present[:, 0]}
        if present.shape[1] > 1:  # the quadratic estimators need the same design for each
            is_reml = self._settings.method == "reml"
            gaps = {"all the traits": ~present.any(axis=1)} if is_reml else {"a trait": ~present.all(axis=1)}
        for what, gap in (gaps | self._design.gaps).items():
            if count := int((usable & gap).sum()):
                lacking.append(f"{count} lack {what}")
            usable &= ~gap
        account = ", ".join([f"{usable.sum()} of {self._wanted.sum()} records are used", *lacking])
        if not present[usable].any(axis=0).all():
            raise ModelError(
                f"{account}, and a trait has none" if usable.any() else account, "Check the missing values."
            )
        logger.info("%s: %s", some(traits), account)
        return usable

    def _jackknife_groups(self, rows: NDArray[np.intp]) -> tuple[NDArray, NDArray] | None:
        if not self._groups:
            return None
        codes, labels = crossed([each[rows] for each in self._groups])
        if not 2 <= len(labels) <= _MOST_JACKKNIFE_GROUPS:
            problem = f"the jackknife needs 2 to {_MOST_JACKKNIFE_GROUPS:,} groups, not {len(labels):,}"
            raise ModelError(problem, "Name another column as `jackknife`.")
        return codes, labels

    def _problem(self, rows: NDArray[np.intp], present: NDArray[np.bool_], sets: int) -> Problem:
        try:
            return Problem(self._design.matrices(rows), present, self._settings, sets)
        except ModelError as error:
            if self._settings.design and error.args[1].startswith("Drop"):
                remedy = "Name the components to leave out in the design's `omit`, or take out their column."
                raise ModelError(error.args[0], remedy) from None
            raise

    def results(self, sets: list[list[str]]) -> Iterator[Results]:
        """Of sets of equally many traits that have the same gaps, and so share their matrices."""
        traits, settings = np.array(sets, object), self._settings
        values = np.array([[self._values[name] for name in each] for each in sets]).transpose(2, 0, 1)
        with blame(self._source, f"trait {some(traits.ravel())}"):
            rows = np.flatnonzero(self._usable(traits.ravel().tolist(), ~np.isnan(values[:, 0])))
            values, groups = values[rows], self._jackknife_groups(rows)
            with use("cpu", self._threads):
                problem = self._problem(rows, ~np.isnan(values[:, 0]), len(sets))
                seconds = (
                    problem.model.cpu_seconds * len(sets) * (1 + (0 if groups is None else len(groups[1])))
                )
        columns = np.array(problem.matrices.columns * traits.shape[1], object)
        if len(aliased := columns[problem.model.basis.aliased]):
            logger.warning(
                "%s: other fixed effects alias %s, which get no estimate", some(traits.ravel()), some(aliased)
            )
        one_by_one = settings.method == "reml"
        with use(self._device, self._threads, cpu_seconds=seconds) as problem.device:
            for own in [slice(n, n + 1) for n in range(len(sets))] if one_by_one else [slice(None)]:
                with blame(self._source, f"trait {some(traits[own].ravel())}"):
                    yield Results(problem, traits[own], values[:, own], groups)

    def tables(self) -> Iterator[Mapping[str, pd.DataFrame]]:
        settings, alike = self._settings, defaultdict(list)
        for each in (
            [list(settings.traits)] if settings.multivariate else [[name] for name in settings.traits]
        ):
            alike[np.isnan(self._values[each[0]]).tobytes()].append(each)
        for sets in alike.values():
            for results in self.results(sets):
                with blame(self._source, f"trait {some(results.traits.ravel())}"):
                    yield results.tables()
        for trait, given in settings.conditional.items():
            for results in self.results([[trait, *given]]):
                with blame(self._source, f"trait {trait!r}"):
                    yield results.conditional_tables(f"{trait}|{','.join(given)}")


def _in_order(parts: list[pd.DataFrame], traits: list[str]) -> pd.DataFrame:
    if len(parts) == 1:
        return parts[0]
    table = pd.concat(parts, ignore_index=True)
    places = pd.Index(traits).get_indexer(table["trait"]) % (len(traits) + 1)
    return table.take(np.argsort(places, kind="stable")).reset_index(drop=True)


def fit_records(
    records: Records,
    settings: ModelSettings,
    genomic: Genomic | None,
    pedigree: "Pedigree | None",
    device: str | Device,
    threads: int | None,
) -> ModelTables:
    """Genomic matrices stay on the device throughout. Other models take one only for their dense algebra."""
    seconds = 0 if genomic is None else genomic.cpu_seconds * len(settings.traits)
    with nullcontext(device) if genomic is None else use(device, threads, cpu_seconds=seconds) as held:
        with blame(records.source, f"formula {settings.formula!r}"):
            relatives = Relatives(
                records,
                settings,
                genomic,
                pedigree,
                held if isinstance(held, Device) else Device(threads or available_threads()),
            )
        parts = defaultdict(list)
        for tables in _Fitter(records, settings, relatives, held, threads).tables():
            for name, table in tables.items():
                parts[name].append(table)
    found = {name: _in_order(each, list(settings.traits)) for name, each in parts.items()}
    if pedigree is not None:
        found["inbreeding"] = pd.DataFrame(
            {"id": relatives.pedigree.ids, "inbreeding": relatives.autosomal.diagonal - 1}
        )
    return ModelTables(**found)
