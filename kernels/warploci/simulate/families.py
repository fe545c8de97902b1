"""Families of sequences that evolve with insertions and deletions, so that their true alignment is known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.phylo.models import parse_model
from warploci.phylo.patterns import DNA, PROTEIN
from warploci.simulate.sequences import random_tree

_INDELS_A_CHANGE, _SIZE_POWER, _LONGEST_INDEL = 0.04, 1.7, 50
_SITES_A_STRETCH = 8


class Member(NamedTuple):
    letters: str
    origins: NDArray[np.int64]  # of the residues. Those of one origin belong in one column


def simulate_family(
    count: int, length: int, depth: float, is_dna: bool = False, *, seed: int
) -> list[Member]:
    """At least 3 sequences, about `depth` changes a site from their ancestor, under LG or HKY.

    Sites differ in rate, by stretches too. Indels fall where changes do, and their sizes follow a power law.
    """
    generator, tree = np.random.default_rng(seed), random_tree(count, depth / (2 * np.log(count)), seed=seed)
    model = parse_model("HKY{4}+F{0.3,0.2,0.2,0.3}" if is_dna else "LG")
    assert model.rates is not None and model.frequencies is not None
    flow = model.exchangeabilities * model.rates[model.rate_classes] * model.frequencies
    bounds = (flow / flow.sum(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]
    site, made = np.dtype([("origin", "i8"), ("rate", "f4"), ("state", "i4")]), 0

    def new_sites(size: int) -> NDArray:
        nonlocal made
        sites, made = np.empty(size, site), made + size
        stretches = generator.gamma(2, 1 / 2, 1 + size // _SITES_A_STRETCH).repeat(_SITES_A_STRETCH)[:size]
        sites["origin"], sites["rate"] = (
            np.arange(made - size, made),
            stretches * generator.gamma(2, 1 / 2, size),
        )
        sites["state"] = generator.choice(model.states, size, p=model.frequencies)
        return sites

    nodes = {len(tree.parents): new_sites(length)}
    for node in reversed(range(len(tree.parents))):
        sites = nodes[tree.parents[node]].copy()
        changes = generator.poisson(sites["rate"] * tree.lengths[node])
        while len(changed := np.flatnonzero(changes > 0)):
            sites["state"][changed] = (
                generator.random((len(changed), 1)) > bounds[sites["state"][changed]]
            ).sum(axis=1)
            changes -= 1
        for _ in range(generator.poisson(_INDELS_A_CHANGE * len(sites) * tree.lengths[node])):
            rates, size = sites["rate"].cumsum(), min(generator.zipf(_SIZE_POWER), _LONGEST_INDEL)
            at = np.searchsorted(rates, generator.random() * rates[-1])
            is_deletion = generator.random() < len(sites) / (len(sites) + length) and size < len(sites)
            sites = (
                np.delete(sites, slice(at, at + size))
                if is_deletion
                else np.insert(sites, at, new_sites(size))
            )
        nodes[node] = sites
    letters = np.frombuffer((DNA if is_dna else PROTEIN).letters.encode(), np.uint8)
    return [
        Member(letters[nodes[tip]["state"]].tobytes().decode(), nodes[tip]["origin"]) for tip in range(count)
    ]
