"""Relationships by descent, with their sparse inverses (Henderson 1976, Biometrics 32:69)."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from warploci.device.cholesky import Cholesky
from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.pedigree import Pedigree
from warploci.mixed.designs import descent_kernels as kernels
from warploci.mixed.errors import ModelError
from warploci.mixed.relationships import Inverse, Relationship, by_products

_MANY_OFFSPRING, _ANIMALS_A_THREAD = 16, 20_000
_LEAST_MENDELIAN = 1e-6  # so that a line can be selfed for any number of generations


def _loop(pedigree: Pedigree, tangled: NDArray[np.bool_]) -> InputError:
    """Each `tangled` animal has tangled offspring, so following those leads round a loop."""
    child = np.zeros(len(tangled), np.intp)
    for parents in pedigree.parents.T:
        own = np.flatnonzero(tangled & (parents >= 0))
        child[parents[own]] = own
    path: dict[int, int] = {}
    animal = int(tangled.argmax())
    while animal not in path:
        path[animal], animal = len(path), int(child[animal])
    names = [repr(pedigree.ids[each]) for each in list(path)[path[animal] :]]
    chain = " is a parent of ".join([*names[:8], *["..."] * (len(names) > 8), names[0]])
    return InputError(pedigree.source, f"has a loop: {chain}", "Correct one of these rows.")


class Descent:
    """A pedigree in order. Raises `InputError` if an animal is its own ancestor."""

    def __init__(self, pedigree: Pedigree, threads: int = 1) -> None:
        self._parents, self._threads, size = pedigree.parents, threads, len(pedigree.ids)
        offspring = np.bincount(self._parents[self._parents >= 0], minlength=size)
        left, self._heights = offspring.copy(), np.zeros(size, np.int32)
        kernels.find_heights(self._parents, left, self._heights, np.empty(size, np.int32))
        if left.any():
            raise _loop(pedigree, left > 0)
        self._youngest_first = np.argsort(2 * self._heights + (offspring > _MANY_OFFSPRING), kind="stable")

    def autosomal(self) -> Relationship:
        """The numerator relationship matrix A, whose diagonal is 1 plus the inbreeding."""
        return self._relationship(np.full(self._parents.shape, 0.5), np.ones(len(self._parents)))

    def sex_linked(self, single: NDArray[np.bool_], side: int) -> Relationship:
        """Animals with a `single` copy have half the variance, and pass all of it on to the others.

        They are the parents on `side`. Fernando and Grossman (1990), Theor Appl Genet 80:75.
        """
        shares = np.full(self._parents.shape, 0.5)
        shares[:, side] = ~single
        return self._relationship(shares, np.where(single, 0.5, 1))

    def _variances(self, parents: NDArray, shares: NDArray, plain: NDArray) -> tuple[NDArray, NDArray]:
        """Each animal's whole and Mendelian variance. Sires of one height do not descend from each other."""
        order, size = self._youngest_first, len(plain)
        places, heights = np.argsort(order).astype(np.uint32), self._heights[order]
        parents, shares, plain = places[parents[order]], shares[order], plain[order]
        offspring, diagonal, mendelian = np.flatnonzero(shares.all(axis=1)), plain.copy(), np.zeros(size)
        offspring = offspring[np.argsort(parents[offspring, 0])]
        mates, found = parents[offspring], np.empty(len(offspring))
        threads = min(self._threads, 1 + size // _ANIMALS_A_THREAD)
        rooms = [
            (
                np.zeros((size, kernels.SIRES_AT_ONCE)),
                np.zeros(size // 64 + 1, np.uint64),
                np.empty(size, np.uint32),
            )
            for _ in range(threads)
        ]

        def relate(room: tuple, start: int, stop: int) -> None:
            kernels.relate_mates(mates[start:stop], parents, shares, mendelian, room, found[start:stop])

        edges = np.searchsorted(heights, np.arange(heights[-1] + 2))
        with ThreadPoolExecutor(threads) as pool:
            for (start, stop), ends in zip(
                list(pairwise(edges))[::-1],
                list(pairwise(np.searchsorted(mates[:, 0], edges)))[::-1],
                strict=True,
            ):
                inherited = (shares[start:stop] ** 2 * diagonal[parents[start:stop]]).sum(axis=1)
                mendelian[start:stop] = np.maximum(plain[start:stop] - inherited, _LEAST_MENDELIAN)
                cuts = np.linspace(*ends, threads + 1).astype(int)
                list(pool.map(relate, rooms, cuts[:-1], cuts[1:]))
                own = offspring[slice(*ends)]
                diagonal[own] += 2 * shares[own].prod(axis=1) * found[slice(*ends)]
        return diagonal[places], mendelian[places]

    def _relationship(self, shares: NDArray, plain: NDArray) -> Relationship:
        shares, size = (shares * (self._parents >= 0)).astype(np.float32), len(plain)
        parents = np.where(shares > 0, self._parents, np.arange(size)[:, None]).astype(np.uint32)
        diagonal, mendelian = self._variances(parents, shares, plain)
        passed = sparse.csr_array(
            (shares.ravel(), parents.ravel().astype(np.int32), np.arange(0, 2 * size + 1, 2)), (size, size)
        )
        root = sparse.csr_array(sparse.diags_array(mendelian**-0.5) @ (sparse.eye_array(size) - passed))
        inverse = Inverse(root.T.tocsr() @ root, float(np.log(mendelian).sum()), self._youngest_first)
        order = self._youngest_first[::-1].astype(np.uint32)

        def times(vectors: NDArray) -> NDArray:
            values = np.array(vectors, float, order="C")
            kernels.multiply(order, parents, shares, mendelian, values)
            return values

        return by_products(times, diagonal, inverse)


def single_step(
    descent: Relationship, genotyped: NDArray[np.intp], genomic: NDArray, blend: float
) -> Relationship:
    """H of Aguilar et al. (2010), J Dairy Sci 93:743.

    The `genomic` matrix is given the mean diagonal and the mean of the pedigree's among the same animals,
    and is then blended with it.
    """
    assert descent.block is not None and descent.inverse is not None
    expected, host = descent.block(genotyped, genotyped), Device()
    slope = (expected.diagonal().mean() - expected.mean()) / (genomic.diagonal().mean() - genomic.mean())
    change = (1 - blend) * (slope * (genomic - genomic.mean()) + expected.mean() - expected)
    try:
        blended, plain = Cholesky(expected + change, host), Cholesky(expected, host)
    except np.linalg.LinAlgError:
        raise ModelError("the blended genomic matrix is not positive definite", "Raise `blend`.") from None
    spread = plain.inverse()
    inverse = replace(
        descent.inverse,
        log_determinant=descent.inverse.log_determinant + blended.log_determinant - plain.log_determinant,
        blocks=((genotyped, blended.inverse() - spread),),
    )
    middle, diagonal = spread @ change @ spread, descent.diagonal.copy()

    def from_genotyped(vectors: NDArray) -> NDArray:
        whole = np.zeros((len(diagonal), vectors.shape[1]))
        whole[genotyped] = vectors
        return descent.times(whole)

    def times(vectors: NDArray) -> NDArray:
        images = descent.times(vectors)
        return images + from_genotyped(middle @ images[genotyped])

    for start in range(0, len(genotyped), 16):
        some = middle[:, start : start + 16]
        diagonal += np.vecdot(from_genotyped(np.eye(len(some), some.shape[1], -start)), from_genotyped(some))
    return by_products(times, diagonal, inverse)
