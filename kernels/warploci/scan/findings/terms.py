"""The terms of a joint model, and their columns for a trait's records."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import DosageBlock
from warploci.scan.records import TraitGroup
from warploci.scan.settings import ScanSettings

# In the order in which they are credited with variance. The last five are named after their tests.
KINDS = {
    "mean": "mean",
    "environment": "environment",
    "covariates": "covariates",
    "gwas": "additive",
    "dominance": "dominance",
    "epistasis": "epistasis",
    "gxe": "additive_x_environment",
    "epistasis_gxe": "epistasis_x_environment",
}


class Term(NamedTuple):
    """What a test tests, for one marker or two in rising order."""

    test: str
    markers: tuple[int, ...]

    def requires(self, genotypic: bool) -> list["Term"]:
        """The simpler terms without which it would depend on how alleles and environments are coded."""
        if self.test == "gwas":
            return []
        singles = ["gwas", *["dominance"] * (genotypic and len(self.markers) == 2)]
        singles += ["gxe"] * (self.test == "epistasis_gxe")
        pair = [Term("epistasis", self.markers)] * (self.test == "epistasis_gxe")
        return [Term(test, (marker,)) for test in singles for marker in self.markers] + pair


class Variable(NamedTuple):
    """Centred `columns` by record. Their coefficients times `contrasts` give the effects of the `levels`."""

    name: str | None
    columns: NDArray[np.float64]
    levels: list[str | None]
    contrasts: NDArray[np.float64]


def _variable(records: Any, name: str, rows: NDArray, settings: ScanSettings) -> Variable:
    """A number has a slope. A level's effect is its distance from the mean over all records."""
    values = (records.labels(name) if name in settings.factors else records.values(name))[rows]
    if values.dtype != object:
        return Variable(name, (values - values.mean())[:, None], [None], np.ones((1, 1)))
    codes, levels = pd.factorize(values, sort=True)
    contrasts = np.eye(len(levels))[:, 1:] - np.bincount(codes)[1:] / len(codes)
    return Variable(name, contrasts[codes], list(levels), contrasts)


def fixed_variables(
    records: Any, components: NDArray | None, group: TraitGroup, settings: ScanSettings
) -> list[tuple[str, Variable]]:
    """The mean, the environment and the covariates, each with its kind."""
    one = np.ones((1, 1))
    fixed = [("mean", Variable(None, np.ones((len(group.owner), 1)), [None], one))]
    names = [*[settings.environment] * (group.environment is not None), *settings.covariates]
    for name in dict.fromkeys(filter(None, names)):
        kind = "environment" if name == settings.environment else "covariates"
        fixed.append((kind, _variable(records, name, group.rows, settings)))
    for n, column in enumerate([] if components is None else components[group.samples[group.owner]].T):
        fixed.append(("covariates", Variable(f"PC{n + 1}", (column - column.mean())[:, None], [None], one)))
    return fixed


class TermColumns:
    """Markers are centred, so that a main effect is the one at the mean of what it interacts with."""

    def __init__(
        self, genotypes: Genotypes, group: TraitGroup, environment: Variable | None, genotypic: bool
    ) -> None:
        self._genotypes, self._group, self.environment, self.genotypic = (
            genotypes,
            group,
            environment,
            genotypic,
        )

    def codings(self, term: Term) -> list[tuple[str, ...]]:
        """How the term's markers are coded in each of its effects."""
        if term.test == "epistasis" and self.genotypic:
            return list(product(("additive", "dominance"), repeat=2))
        return [("dominance" if term.test == "dominance" else "additive",) * len(term.markers)]

    def of(self, term: Term) -> NDArray[np.float64]:
        """Shape (records, columns)."""
        dosages = self._genotypes.dosages
        copies = np.vstack([dosages(marker, marker + 1) for marker in term.markers])[:, self._group.samples]
        coded = {
            name: DosageBlock(values.astype(float), Device()).dense()[:, self._group.owner]
            for name, values in (
                ("additive", copies * self._genotypes.unit),
                ("dominance", 1 - abs(copies - 1)),
            )
        }
        columns = np.column_stack(
            [np.prod([coded[name][n] for n, name in enumerate(each)], axis=0) for each in self.codings(term)]
        )
        if term.test.endswith("gxe"):
            assert self.environment is not None
            columns = columns * self.environment.columns
        return columns
