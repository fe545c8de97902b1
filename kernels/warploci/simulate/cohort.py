"""Families from random founders, by dropping chromosomes through meioses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.formats.genotypes import Genotypes, marker_table
from warploci.formats.packing import pack


@dataclass(frozen=True)
class Families:
    """`haplotypes` has the shape (2, markers, samples); 1 is the effect allele."""

    haplotypes: NDArray[np.uint8]
    family: NDArray[np.intp]
    chromosome: NDArray[np.intp]

    @property
    def dosages(self) -> NDArray[np.uint8]:
        return self.haplotypes[0] + self.haplotypes[1]

    def genotypes(self, missing_rate: float = 0.0, seed: int = 0) -> Genotypes:
        """The calls, with some hidden at random."""
        dosages = self.dosages.astype(np.float32)
        if missing_rate:
            dosages[np.random.default_rng(seed).random(dosages.shape, np.float32) < missing_rate] = np.nan
        first = np.searchsorted(self.chromosome, self.chromosome)
        positions = 1000 * (np.arange(len(dosages)) - first + 1)
        return Genotypes.from_array(
            dosages, markers=pd.DataFrame({"chromosome": self.chromosome + 1, "position": positions})
        )


def _gametes(
    parents: NDArray[np.uint8], switch_chance: NDArray, random: np.random.Generator
) -> NDArray[np.uint8]:
    switches = random.random(parents.shape[1:], np.float32) < switch_chance[:, None]
    return np.where(np.logical_xor.accumulate(switches, axis=0), parents[0], parents[1])


def simulate_families(
    families: int,
    children: int,
    markers: int,
    *,
    chromosomes: int = 4,
    morgans: float = 1.0,
    min_frequency: float = 0.05,
    seed: int = 0,
) -> Families:
    """Full sibs of unrelated parents. With one child a family, the samples are unrelated."""
    random = np.random.default_rng(seed)
    chromosome = np.arange(markers) * chromosomes // markers
    switch_chance = np.where(np.diff(chromosome, prepend=-1), 0.5, min(0.5, morgans * chromosomes / markers))
    frequency = random.uniform(min_frequency, 1 - min_frequency, (markers, 1))
    family = np.repeat(np.arange(families), children)
    haplotypes = np.empty((2, markers, len(family)), np.uint8)
    for side in haplotypes:
        parents = (random.random((2, markers, families), np.float32) < frequency).view(np.uint8)
        side[...] = parents[0] if children == 1 else _gametes(parents[:, :, family], switch_chance, random)
    return Families(haplotypes, family, chromosome)


def polygenic_values(dosages: NDArray, traits: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Shape (samples, traits), with variance 1: a small normal effect at every marker of `dosages`."""
    values = np.nan_to_num(dosages - np.nanmean(dosages, axis=1, keepdims=True)).T @ random.standard_normal(
        (len(dosages), traits)
    )
    return values / values.std(axis=0)


class _Unrelated:
    """A store that makes up packed calls as they are read, for cohorts of any size."""

    hard_calls = True

    def __init__(self, markers: int, missing_rate: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        # For each of 32 allele frequencies, a stock of calls. A marker is four stretches of one of them.
        draws, frequency = random.random((3, 32, 1 << 20), np.float32), np.linspace(0.02, 0.98, 32)[:, None]
        self._stock = pack(
            np.where(draws[2] < missing_rate, np.nan, (draws[:2] < frequency).sum(0, np.float32))
        )
        self._draws = random.integers(1 << 30, size=(markers, 5), dtype=np.int32)

    def __len__(self) -> int:
        return len(self._draws)

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        draws = self._draws[rows].T
        for starts, part in zip(draws[1:], np.array_split(out, 4, axis=1), strict=True):
            stretches = np.lib.stride_tricks.sliding_window_view(self._stock, part.shape[1], axis=1)
            part[...] = stretches[draws[0] % len(stretches), starts % stretches.shape[1]]


def simulate_unrelated(
    samples: int, markers: int, *, missing_rate: float = 0.0, chromosomes: int = 20, seed: int = 0
) -> Genotypes:
    """Unlinked markers in Hardy-Weinberg proportions.

    They take next to no memory, and are the same at every reading.
    """
    table = marker_table(
        markers, chromosome=np.arange(markers) * chromosomes // markers + 1, position=np.arange(markers) + 1
    )
    ids = [f"sample{n + 1}" for n in range(samples)]
    return Genotypes.whole(ids, table, _Unrelated(markers, missing_rate, seed), "the simulation")
