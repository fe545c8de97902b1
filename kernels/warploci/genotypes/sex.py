"""Which chromosomes are not autosomes, and what the calls on them say about each sample's sex."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.errors import InputError, some, suggest
from warploci.formats.chromosomes import FEMALE, KINDS, MALE, SEX_CODES, UNKNOWN, bare_name
from warploci.formats.genotypes import Genotypes
from warploci.formats.phenotypes import match_samples
from warploci.genotypes.tally import Tally, ratio, tally

logger = logging.getLogger(__name__)

_AFTER_AUTOSOMES = ("x", "y", "autosome", "mt")  # PLINK's codes; the third is pseudo-autosomal
_HUMAN_AUTOSOMES = 22
_PROBED_MARKERS = 2000
_FEWEST_EXPECTED = 10  # heterozygous calls, for their absence to mean something
_ONE_COPY_BELOW, _TWO_COPIES_ABOVE = 0.2, 0.5  # heterozygosity, relative to the autosomes'


def _males_are_haploid(
    genotypes: Genotypes, chromosome: NDArray[np.bool_], rest: NDArray, device: Device
) -> bool:
    """Whether males have under half the heterozygosity there that females have, or they on the rest."""

    def heterozygosity(markers: NDArray[np.bool_], sex: int) -> tuple[float, float]:
        spread = np.flatnonzero(markers)[:: int(markers.sum()) // _PROBED_MARKERS + 1]
        found, chosen = tally(genotypes.subset(markers=spread), device), genotypes.sex == sex
        return found.heterozygous[chosen].sum(), found.expected[chosen].sum()

    seen, expected = heterozygosity(chromosome, MALE)
    usual = (
        heterozygosity(chromosome, FEMALE) if (genotypes.sex == FEMALE).any() else heterozygosity(rest, MALE)
    )
    if_diploid = expected * usual[0] / max(usual[1], 1e-9)
    return bool(if_diploid >= 2 * _FEWEST_EXPECTED and seen < if_diploid / 2)


def with_inheritance(
    genotypes: Genotypes, autosomes: int | None, named: Mapping[str, str], device: Device
) -> Genotypes:
    """Add PLINK's numbers after `autosomes`, and then the kinds that the user `named`.

    Unless `autosomes` is given, 23 to 26 are PLINK's human codes only if the males' calls show it.
    """
    column = genotypes.markers["chromosome"]
    names = list(column.dropna().unique())
    numbers = {name: int(bare_name(name)) for name in names if bare_name(name).isdecimal()}
    kinds, x = (
        dict(genotypes.inheritance),
        [name for name in numbers if numbers[name] == _HUMAN_AUTOSOMES + 1],
    )
    if autosomes is None and x and not named and max(numbers.values()) <= 26 and "x" not in kinds.values():
        on_x, rest = column.isin(x).to_numpy(bool), column.map(numbers).lt(23).to_numpy(bool)
        if (genotypes.sex == MALE).any() and _males_are_haploid(genotypes, on_x, rest, device):
            logger.info("Males are haploid on chromosome 23, so 23 to 26 are taken as X, Y, XY and MT")
            autosomes = _HUMAN_AUTOSOMES
        else:
            logger.warning(
                "Chromosome 23 is taken as an autosome. If it is X, set `genotypes: autosomes: 22`"
            )
    for name, number in numbers.items():
        if autosomes is not None and number > autosomes + len(_AFTER_AUTOSOMES):
            problem = f"has a chromosome {name}, which a species with {autosomes} autosomes has not"
            raise InputError(genotypes.source, problem, "Correct `genotypes: autosomes`.")
        if autosomes is not None and number > autosomes:
            kinds[name] = _AFTER_AUTOSOMES[number - autosomes - 1]
    for name, kind in named.items():
        if kind not in (*KINDS, "autosome"):
            raise ValueError(f"a chromosome's kind must be autosome, {', '.join(KINDS)}; not {kind!r}")
        if str(name) not in names:
            problem = f"has no chromosome {name!r}, which `genotypes: inheritance` names"
            raise InputError(genotypes.source, problem, suggest(name, names))
        kinds[str(name)] = kind
    kinds = {name: kind for name, kind in kinds.items() if kind in KINDS}
    if kinds:
        logger.info(
            "Not autosomes: %s", ", ".join(f"{name} ({kind.upper()})" for name, kind in kinds.items())
        )
    if {"x", "y", "z", "w"} & set(kinds.values()) and (unknown := (genotypes.sex == UNKNOWN).sum()):
        logger.warning(
            "%d samples have no sex, so they count as diploid on X or Z. See `genotypes: sex`", unknown
        )
    return replace(genotypes, inheritance=kinds)


def sex_from_records(genotypes: Genotypes, records: Any, column: str) -> Genotypes:
    """Take the sex from a column of `Phenotypes`. A sample that has none there keeps its own."""
    labels = pd.Series(records.labels(column), dtype="string").str.lower().str.removesuffix(".0")
    codes = SEX_CODES | {"0": UNKNOWN, "-9": UNKNOWN, "u": UNKNOWN, "unknown": UNKNOWN}
    seen = set(labels.dropna())
    if (yes := SEX_CODES.get(column.lower().removeprefix("is_"))) and seen <= {
        "0",
        "1",
        "true",
        "false",
        "-9",
    }:
        no = MALE + FEMALE - yes
        codes |= {"1": yes, "true": yes, "0": no, "false": no}
    elif {"0", "1"} <= seen and "2" not in seen:
        problem = "holds 0 and 1, which does not say which sex is which"
        remedy = "Write M and F, or name the column `male` or `female` after what 1 means."
        raise InputError(records.source, problem, remedy, f"column {column!r}")
    if odd := sorted(seen - set(codes)):
        remedy = "Write M and F, male and female, or 1 and 2; NA if unknown."
        raise InputError(records.source, f"{some(odd)} is not a sex", remedy, f"column {column!r}")
    given = labels.map(codes).fillna(UNKNOWN).to_numpy(np.int8)
    places = match_samples(records.ids, genotypes.samples, records.source, genotypes.source, quiet=True)
    given, places, sex = (
        given[(places >= 0) & (given > 0)],
        places[(places >= 0) & (given > 0)],
        genotypes.sex,
    )
    if (changed := sex[places] * given == MALE * FEMALE).any():
        ids = some(np.unique(genotypes.samples[places[changed]]))
        logger.warning("%s overrides the sex that %s gives to %s", records.source, genotypes.source, ids)
    sex[places] = given
    if (clash := sex[places] != given).any():
        problem = f"gives both sexes to {some(np.unique(genotypes.samples[places[clash]]))}"
        raise InputError(records.source, problem, "Correct its records.", f"column {column!r}")
    return genotypes.with_sex(sex)


def infer_sex(on_x: Tally, kind: str, autosomal_inbreeding: NDArray) -> NDArray[np.int8]:
    """From the stored calls on X or Z. Unknown for an inbred line, in which one copy looks like two."""
    if_diploid = on_x.expected * np.minimum(1 - np.nan_to_num(autosomal_inbreeding), 1)
    telling = (if_diploid >= _FEWEST_EXPECTED) & ~(autosomal_inbreeding > 0.8)
    relative = ratio(on_x.heterozygous, np.where(telling, if_diploid, 0))
    sexes = (MALE, FEMALE) if kind == "x" else (FEMALE, MALE)
    return np.select([relative < _ONE_COPY_BELOW, relative > _TWO_COPIES_ABOVE], sexes, UNKNOWN).astype(
        np.int8
    )
