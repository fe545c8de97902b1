"""How chromosomes are inherited, and who carries how many copies of them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

UNKNOWN, MALE, FEMALE = 0, 1, 2  # as PLINK codes sex
SEX_CODES = dict.fromkeys(("1", "m", "male"), MALE) | dict.fromkeys(("2", "f", "female"), FEMALE)
KINDS = ("x", "y", "z", "w", "mt")  # all else, pseudo-autosomal regions too, counts as an autosome
_KIND_OF_NAME = {kind: kind for kind in KINDS} | dict.fromkeys(("m", "mito", "pt", "pltd"), "mt")
# Beside these, X is a Roman ten, as in yeast, and M a linkage group, as in soybean.
_NEIGHBOURS = {"x": {"ix", "xi"}, "m": {"l", "n"}}
# The copies in a sample of unknown sex, a male and a female.
_COPIES = {"x": (2, 1, 2), "y": (1, 1, 0), "z": (2, 2, 1), "w": (1, 0, 1), "mt": (1, 1, 1)}


def bare_name(chromosome: str) -> str:
    """In lower case, and without a leading "chr"."""
    return chromosome.lower().removeprefix("chr").lstrip("_")


def inheritance_by_name(chromosomes: Iterable[str]) -> dict[str, str]:
    """The kind of each chromosome that is not an autosome. Numbers say nothing without the species."""
    bare = {name: bare_name(name) for name in chromosomes if isinstance(name, str)}
    in_series = {short for short, beside in _NEIGHBOURS.items() if beside & set(bare.values())}
    return {
        name: _KIND_OF_NAME[short]
        for name, short in bare.items()
        if short in _KIND_OF_NAME and short not in in_series
    }


def copies_carried(kind: str, sex: NDArray[np.int8]) -> NDArray[np.int8]:
    return np.array(_COPIES[kind], np.int8)[sex]


def hide_impossible(rows: NDArray, copies: NDArray[np.int8]) -> NDArray:
    """Rows of dosages or packed calls, missing where there is no copy, or one and yet a heterozygous call."""
    if rows.dtype != np.uint8:
        return np.where((copies == 0) | ((copies == 1) & (rows == 1)), np.float32("nan"), rows)
    padded = np.pad(copies, (0, 4 * rows.shape[1] - len(copies)), constant_values=2).reshape(-1, 4)
    absent, haploid = ((padded == n) @ np.array([1, 4, 16, 64], np.uint8) for n in (0, 1))
    hidden = rows >> 1 & ~rows & haploid | absent
    return rows & ~(hidden << 1) | hidden
