"""Diallels and other crosses among inbred parents: the agronomy and seed models of Zhu and Weir."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from warploci.mixed.designs.formulas import FormulaDesign, as_factor, crossed, grouping, omitting
from warploci.mixed.designs.generations import PARENT, coefficients, generation_name
from warploci.mixed.designs.relatives import Relatives
from warploci.mixed.errors import ModelError
from warploci.mixed.matrices import Functions, Genetics, Matrices
from warploci.mixed.prediction import Estimates
from warploci.mixed.records import Records
from warploci.mixed.settings import ModelSettings
from warploci.mixed.structure import Component, Term

_SEED = (("A", "Am"), ("D", "Dm"), ("C",))
_TERMS = {
    "A": (("A",),),
    "AD": (("A",), ("D",)),
    "ADM": (("A",), ("D",), ("Am",), ("Dm",)),
    "ADAA": (("A",), ("D",), ("AA",)),
    "embryo": _SEED,
    "endosperm": _SEED,
}
_PLANT_WEIGHTS = {"A": 2.0, "D": 1.0, "AA": 4.0, "Am": 2.0, "Dm": 1.0}
_HERITABLE = ("A", "AA", "C", "Am")
_REPORTED = ("F1", "F2")


def _genetics(model: str, has_environment: bool) -> Genetics:
    """A seed's variance is that of the F2 seeds which an F1 plant bears."""
    terms, seed = _TERMS[model], coefficients("F2", model == "endosperm")
    kinds: dict[str, dict[str, float]] = {}
    weights = {"E": 0.0, "B": 0.0}
    for suffix, ending in [("", ""), ("E", "_interaction")][: 1 + has_environment]:
        for term in terms:
            for a, b in [(a, b) for n, a in enumerate(term) for b in term[n:]]:
                name = a + suffix if a == b else f"{a}{suffix}.{b}{suffix}"
                weights[name] = (
                    (2 - (a == b)) * float(seed[a] @ seed[b]) if terms is _SEED else _PLANT_WEIGHTS[a]
                )
                shares: dict[str, float] = {"narrow": a in _HERITABLE, "broad": True}
                if terms is _SEED:
                    shares |= {
                        "direct": ((a, b).count("A")) / 2,
                        "cytoplasmic": a == "C",
                        "maternal": (a, b).count("Am") / 2,
                    }
                for kind, share in shares.items():
                    kinds.setdefault(kind + ending, {})[name] = float(share)
    return Genetics(kinds, weights)


class _Entries:
    """Generations of crosses. Effects have keys: a parent's number, or a number for an unordered pair."""

    def __init__(
        self, female: NDArray, male: NDArray, generations: NDArray, parents: int, model: str
    ) -> None:
        self._single = np.column_stack([female, male]).astype(np.int64)
        first, second = self._single[:, [0, 0, 1]], self._single[:, [0, 1, 1]]
        self._paired = np.minimum(first, second) * parents + np.maximum(first, second)
        self._codes, names = pd.factorize(generations)
        self._coefficients = [coefficients(name, model == "endosperm") for name in names]

    def of(self, kind: str) -> tuple[NDArray, NDArray]:
        """Each entry's keys, and its coefficients for them."""
        values = np.array([each[kind] for each in self._coefficients])[self._codes]
        return self._single if values.shape[1] == 2 else self._paired, values


def _matrix(keys: NDArray, values: NDArray, levels: NDArray) -> sparse.csr_array:
    rows, used = np.nonzero(values)[0], values != 0
    return sparse.csr_array(
        (values[used], (rows, np.searchsorted(levels, keys[used]))), (len(keys), len(levels))
    )


class MatingDesign(FormulaDesign):
    def __init__(self, settings: ModelSettings, records: Records, relatives: Relatives) -> None:
        super().__init__(settings.parsed, settings, records, relatives)
        self._design = design = dict(settings.design or {})
        parents = as_factor(np.concatenate([records.labels(design[side]) for side in ("female", "male")]))
        self._parents, (female, male) = np.asarray(parents.categories, object), parents.codes.reshape(2, -1)
        self._generations = np.where(female == male, PARENT, "F1").astype(object)
        if "generation" in design:
            written = self.factor(design["generation"])
            self._generations = np.array([*map(generation_name, written.categories), PARENT], object)[
                written.codes
            ]
            is_parent = (self._generations == PARENT) & (written.codes >= 0)
            female, male = (
                np.where(is_parent & (female < 0), male, female),
                np.where(is_parent & (male < 0), female, male),
            )
            if (wrong := is_parent & (female != male)).any():
                problem = f"record {wrong.argmax() + 1} is of a parent, but its female and male differ"
                raise ModelError(problem, "Give a parent's name in both columns, or correct the generation.")
        self._female, self._male = female, male
        self.gaps |= {repr(design["female"]): female < 0, repr(design["male"]): male < 0}
        self._environment, self._block = (
            [self.factor(name) for name in design[key]] for key in ("environment", "block")
        )

    def jackknife_factors(self, name: str) -> list[pd.Categorical]:
        if name == "blocks" and self._block:
            return self._environment + self._block
        if name == "entries":
            parents = [
                pd.Categorical.from_codes(each, pd.Index(self._parents))
                for each in (self._female, self._male)
            ]
            return [*parents, pd.Categorical(self._generations)]
        return super().jackknife_factors(name)

    def matrices(self, rows: NDArray[np.intp]) -> Matrices:
        model, base = self._design["model"], super().matrices(rows)
        entries = _Entries(
            self._female[rows], self._male[rows], self._generations[rows], len(self._parents), model
        )
        environment, block = (
            [each[rows] for each in factors] for factors in (self._environment, self._block)
        )
        main = [self._term(kinds, entries, None) for kinds in _TERMS[model]]
        terms = [term for term, _ in main]
        if environment:
            by = crossed(environment)
            terms = [
                (grouping("E", environment),),
                *terms,
                *(self._term(kinds, entries, by)[0] for kinds in _TERMS[model]),
            ]
        terms += [(grouping("B", environment + block),)] if block else []
        matrices = replace(base, terms=terms + base.terms, genetics=_genetics(model, bool(environment)))
        if _TERMS[model] is not _SEED and (self._female[rows] != self._male[rows]).any():
            keys = {term[0].name: levels for term, levels in main}
            matrices = replace(matrices, functions=self._heterosis(rows, keys, base.fixed))
        return omitting(matrices, self._design["omit"])

    def _term(
        self, kinds: tuple[str, ...], entries: _Entries, by: tuple[NDArray, NDArray] | None
    ) -> tuple[Term, NDArray]:
        """With its levels' keys. Main effects have all those of the crosses' parents, recorded or not."""
        keys, values = entries.of(kinds[0])[0], [entries.of(kind)[1] for kind in kinds]
        is_paired, count = keys.shape[1] == 3, 1 if by is None else len(by[1])
        keys = keys if by is None else keys * count + by[0][:, None]
        levels = np.unique(keys if by is None else keys[np.any(values, axis=0)])
        first, second = np.divmod(levels // count, len(self._parents))
        names = self._parents[first] + ":" + self._parents[second] if is_paired else self._parents[second]
        names = names if by is None else names + ":" + by[1][levels % count]
        suffix = "E" * (by is not None)
        return tuple(
            Component(kind + suffix, _matrix(keys, each, levels), names)
            for kind, each in zip(kinds, values, strict=True)
        ), levels

    def _heterosis(
        self, rows: NDArray[np.intp], keys: dict[str, NDArray], fixed: sparse.csc_array
    ) -> Functions:
        """For each cross and generation: its value, and that less the female's, the male's and their mean."""
        crosses = np.unique(np.column_stack([self._female, self._male])[rows], axis=0)
        female, male = np.repeat(crosses[crosses[:, 0] != crosses[:, 1]], len(_REPORTED), axis=0).T
        names, parents = (
            np.resize(np.array(_REPORTED, object), len(female)),
            np.full(len(female), PARENT, object),
        )
        three = [
            _Entries(first, second, own, len(self._parents), self._design["model"])
            for first, second, own in (
                (female, male, names),
                (female, female, parents),
                (male, male, parents),
            )
        ]
        random = {}
        for kind, levels in keys.items():
            own, mother, father = (_matrix(*each.of(kind), levels) for each in three)
            random[kind] = sparse.vstack(
                [own, own - mother, own - father, own - (mother + father) / 2], format="csr"
            )
        means = sparse.kron(
            np.repeat([[1], [0], [0], [0]], len(female), axis=0), fixed.mean(axis=0)[None], "csr"
        )
        labels = {"female": self._parents[female], "male": self._parents[male], "generation": names}
        return Functions(sparse.csr_array(means), random, "heterosis", partial(_heterosis_table, labels))


def _heterosis_table(labels: dict[str, NDArray], found: Estimates, _: NDArray) -> dict[str, Any]:
    values, errors = (
        each.reshape(len(each), 4, -1).swapaxes(0, 1) for each in (found.values, np.sqrt(found.variances))
    )
    table = labels | {"value": values[0], "value_standard_error": errors[0]}
    female_is_higher = values[1] < values[2]
    for name, (gain, error) in {
        "mid_parent": (values[3], errors[3]),
        "high_parent": (np.where(female_is_higher, each[1], each[2]) for each in (values, errors)),
        "low_parent": (np.where(female_is_higher, each[2], each[1]) for each in (values, errors)),
    }.items():
        table |= {
            name: gain,
            f"{name}_standard_error": error,
            f"{name}_percent": 100 * gain / abs(values[0] - gain),
        }
    return table
