"""What each generation of a cross between two inbred parents owes to their effects, by Mendel's rules."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.mixed.errors import ModelError

PARENT = "P"
_CODES = {"0": PARENT, "1": "F1", "2": "F2", "PARENT": PARENT, "P1": PARENT, "P2": PARENT}


class Generation(NamedTuple):
    """`genes[a, b]` is the chance that the maternal allele is from parent a and the paternal one from b.

    Parent 0 is the cross's female. `mother` holds the same for the plant that bore the seed.
    """

    genes: NDArray[np.float64]
    mother: NDArray[np.float64]
    cytoplasm: int = 0


def _copies(genes: NDArray) -> NDArray:
    return genes.sum(axis=0) + genes.sum(axis=1)


def _crossed(mother: NDArray, father: NDArray) -> NDArray:
    return np.outer(_copies(mother), _copies(father)) / 4


def _selfed(genes: NDArray) -> NDArray:
    return np.diag(genes.diagonal()) + (1 - genes.trace()) / 4


def generation_name(label: str) -> str:
    name = _CODES.get(label.upper(), label.upper())
    if not re.fullmatch(r"P|F[1-9]\d?|R?BC[12]", name):
        remedy = "Write 0, 1 or 2, or P, F1, F2, F3, BC1, BC2, RBC1 or RBC2. Programs differ on what 3 means."
        raise ModelError(f"{label!r} is not a generation", remedy)
    return name


def generation(name: str) -> Generation:
    parents = np.diag([1.0, 0]), np.diag([0, 1.0])
    if name == PARENT:
        return Generation(parents[0], parents[0])
    mother, genes, side = parents[0], _crossed(*parents), int(name[-1]) - 1
    if name.startswith("BC"):
        return Generation(_crossed(genes, parents[side]), genes)
    if name.startswith("RBC"):
        return Generation(_crossed(parents[side], genes), parents[side], side)
    for _ in range(int(name[1:]) - 1):
        mother, genes = genes, _selfed(genes)
    return Generation(genes, mother)


def _pairs(products: NDArray) -> NDArray:
    return np.array([products[0, 0], products[0, 1] + products[1, 0], products[1, 1]])


def coefficients(name: str, is_triploid: bool) -> dict[str, NDArray[np.float64]]:
    """Of each kind of effect: for the parents i and j, or for the pairs ii, ij and jj.

    An endosperm has the maternal allele twice.
    """
    genes, mother, cytoplasm = generation(name)
    copies, maternal = _copies(genes), genes.sum(axis=1)
    return {
        "A": copies + maternal * is_triploid,
        "D": _pairs(2 * genes + np.diag(maternal) if is_triploid else genes),
        "AA": _pairs(np.outer(copies, copies)),
        "C": np.eye(2)[cytoplasm],
        "Am": _copies(mother),
        "Dm": _pairs(mother),
    }
