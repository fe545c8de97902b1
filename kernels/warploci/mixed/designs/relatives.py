"""Random terms with relationships: from genotypes, from a pedigree, or from both."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.errors import InputError, some
from warploci.formats.chromosomes import FEMALE, MALE, UNKNOWN
from warploci.formats.phenotypes import match_samples
from warploci.mixed.designs.genomic import Genomic
from warploci.mixed.errors import ModelError
from warploci.mixed.formula import (
    DOMINANCE,
    EPISTASIS,
    GENOMIC,
    GENOMIC_TERMS,
    MATERNAL,
    MATERNAL_ENVIRONMENT,
    PEDIGREE,
    SEX_LINKED,
    SINGLE_STEP,
)
from warploci.mixed.matrices import Genetics
from warploci.mixed.records import Records
from warploci.mixed.relationships import Relationship, repeated
from warploci.mixed.settings import ModelSettings
from warploci.mixed.structure import Component, Term, incidence

if TYPE_CHECKING:
    from warploci.formats.pedigree import Pedigree

logger = logging.getLogger(__name__)

_ADDITIVE = (GENOMIC, PEDIGREE, SINGLE_STEP, SEX_LINKED)
_MOST_LEVELS = 20_000_000


def heritabilities(names: Sequence[str], permanent: str | None) -> Genetics:
    """Of a model with these related components, and perhaps one for a sample's repeated records."""

    def among(kinds: Sequence[str], is_crossed: bool) -> dict[str, float]:
        return {name: 1 for name in names if name.partition(":")[0] in kinds and (":" in name) == is_crossed}

    kinds = {}
    for suffix in ("", "_interaction"):
        kinds[f"narrow{suffix}"] = among(_ADDITIVE, bool(suffix))
        if others := among((DOMINANCE, EPISTASIS), bool(suffix)):
            kinds[f"broad{suffix}"] = kinds[f"narrow{suffix}"] | others
    if MATERNAL in names:
        shared = {f"{name}.{MATERNAL}": 1.5 for name in (PEDIGREE, SINGLE_STEP)}
        kinds |= {MATERNAL: {MATERNAL: 1}, "total": kinds["narrow"] | {MATERNAL: 0.5} | shared}
    if permanent is not None:
        lasting = [name for name in names if ":" not in name] + [f"{name}.{MATERNAL}" for name in _ADDITIVE]
        kinds["repeatability"] = dict.fromkeys([*lasting, permanent], 1)
    return Genetics({kind: parts for kind, parts in kinds.items() if parts})


class Relatives:
    """Links the records to the genotyped samples and to the `pedigree`, which gains those that it lacks."""

    def __init__(
        self,
        records: Records,
        settings: ModelSettings,
        genomic: Genomic | None,
        pedigree: "Pedigree | None",
        device: Device,
    ) -> None:
        self._records, self._settings, self._genomic, self._device = records, settings, genomic, device
        self._names = {name for name, _ in settings.parsed.related}
        self._relationships: dict[str, Relationship] = {}
        self.gaps: dict[str, NDArray[np.bool_]] = {}
        if {PEDIGREE, SINGLE_STEP} <= self._names:
            raise ModelError(f"{SINGLE_STEP!r} already holds the pedigree", f"Drop (1|{PEDIGREE}).")
        if genomic is not None and self._names.intersection(GENOMIC_TERMS):
            self._samples = match_samples(
                records.ids, genomic.samples, records.source, genomic.source, removed=genomic.removed
            )
            self.gaps["genotypes"] = self._samples < 0
        if pedigree is not None:
            from warploci.mixed.designs.descent import Descent  # late, as it loads Numba

            self.pedigree, ids = pedigree, records.ids
            self.gaps["an ID"] = pd.isna(ids)
            self._animals = np.full(len(ids), -1)
            self._animals[~self.gaps["an ID"]] = self._enter(ids[~self.gaps["an ID"]], records.source)
            if genomic is not None and SINGLE_STEP in self._names:
                self._genotyped = self._enter(genomic.samples, genomic.source)
            if self._names & {MATERNAL, MATERNAL_ENVIRONMENT}:
                self._add_unknown_dams()
            self._descent = Descent(self.pedigree, device.threads)

    def _enter(self, ids: NDArray, source: str) -> NDArray[np.intp]:
        places = match_samples(ids, self.pedigree.ids, source, self.pedigree.source)
        codes, absent = pd.factorize(ids[places < 0])
        if len(absent):
            logger.warning("Those %d are taken as founders", len(absent))
        places[places < 0] = len(self.pedigree.ids) + codes
        self.pedigree = self.pedigree.with_founders(absent)
        return places

    def _add_unknown_dams(self) -> None:
        """A dam acts on her offspring whether or not she is known."""
        animals = np.unique(self._animals[self._animals >= 0])
        orphans, size = animals[self.pedigree.parents[animals, 1] < 0], len(self.pedigree.ids)
        if len(orphans) == len(animals):
            raise ModelError("no recorded animal has a known dam", "Drop the maternal terms.")
        if len(orphans):
            logger.info("%d recorded animals have no known dam, and each gets an unrelated one", len(orphans))
        self.pedigree = self.pedigree.with_founders("dam of " + self.pedigree.ids[orphans])
        self.pedigree.parents[orphans, 1], self.pedigree.sex[size:] = size + np.arange(len(orphans)), FEMALE

    def samples(self, rows: NDArray[np.intp]) -> pd.Categorical:
        """Of some records."""
        if self._genomic is not None and self._names.intersection(GENOMIC_TERMS):
            places, names = self._samples, self._genomic.samples
        else:
            places, names = self._animals, self.pedigree.ids
        recorded, codes = np.unique(places[rows], return_inverse=True)
        return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(pd.Index(names[recorded], object)))

    @cached_property
    def autosomal(self) -> Relationship:
        return self._descent.autosomal()

    def _sex_linked(self) -> Relationship:
        from warploci.formats.pedigree import sexes

        records, sex, side = (
            self._records,
            self.pedigree.sex.copy(),
            int(self._settings.heterogametic == "female"),
        )
        if column := next((name for name in records.names if name.lower() == "sex"), None):
            written = sexes(
                records.labels(column),
                lambda _, what, remedy: InputError(records.source, what, remedy, f"column {column!r}"),
            )
            animals, written = (
                each[(written > 0) & (self._animals >= 0)] for each in (self._animals, written)
            )
            sex[animals] = np.where(sex[animals] > 0, sex[animals], written)
            if (clash := sex[animals] != written).any():
                problem = f"{some(np.unique(self.pedigree.ids[animals[clash]]))} has both sexes"
                raise ModelError(problem, "Make the records and the pedigree agree.")
        if self._settings.selfing or (sex == UNKNOWN).any():
            problem = f"{SEX_LINKED!r} needs the sex of {some(self.pedigree.ids[sex == UNKNOWN]) or 'all'}"
            raise ModelError(problem, "Give the pedigree a column `sex`, and no `selfing`.")
        return self._descent.sex_linked(sex == (MALE, FEMALE)[side], side)

    def _relationship(self, name: str) -> Relationship:
        if name == SEX_LINKED:
            return self._sex_linked()
        if name == PEDIGREE:
            return self.autosomal
        assert self._genomic is not None
        if name != SINGLE_STEP:
            return self._genomic.relationship(name, self._device, self._settings.solver)
        from warploci.mixed.designs.descent import single_step

        matrix = download(self._genomic.matrix(GENOMIC, self._device))
        return single_step(self.autosomal, self._genotyped, matrix, self._settings.blend)

    def terms(
        self, names: Sequence[str], rows: NDArray[np.intp], by: tuple[NDArray, NDArray] | None, suffix: str
    ) -> list[Term]:
        """For some records. `by` is each one's environment and the environments' names, or None."""
        found, direct = {}, SINGLE_STEP if SINGLE_STEP in self._names else PEDIGREE
        for name in names:
            if self._genomic is not None and name in GENOMIC_TERMS:
                codes, levels = self._samples[rows], self._genomic.samples
            else:
                codes, levels = self._animals[rows], self.pedigree.ids
            codes = self.pedigree.parents[codes, 1] if name in (MATERNAL, MATERNAL_ENVIRONMENT) else codes
            kind, related = direct if name == MATERNAL else name, None
            if name == MATERNAL_ENVIRONMENT:
                dams, codes = np.unique(codes, return_inverse=True)
                levels = levels[dams]
            else:
                related = self._relationships[kind] = self._relationships.get(kind) or self._relationship(
                    kind
                )
            if by is not None:
                if len(levels) * len(by[1]) > _MOST_LEVELS:
                    problem = f"{name + suffix!r} has more than {_MOST_LEVELS:,} levels"
                    raise ModelError(problem, "Cross it with a column of fewer levels.")
                codes, levels = by[0] * len(levels) + codes, (levels + (":" + by[1])[:, None]).ravel()
                related = related and repeated(related, len(by[1]), self._device)
            found[name] = Component(name + suffix, incidence(codes, len(levels)), levels, related)
        terms: dict[str, Term] = {name: (each,) for name, each in found.items()}
        if self._settings.maternal_covariance and {direct, MATERNAL} <= found.keys():
            terms[direct] += terms.pop(MATERNAL)
        return list(terms.values())
