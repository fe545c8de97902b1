"""Random trees, and sequences that evolve along them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from warploci.formats.output import StrPath
from warploci.phylo.models import gamma_rates, parse_model
from warploci.phylo.patterns import DNA, PROTEIN


class SimulatedTree(NamedTuple):
    """Tips come first and every node before its parent. The last node has three children and no entry."""

    taxa: list[str]
    parents: NDArray
    lengths: NDArray

    def newick(self) -> str:
        children: list[list[str]] = [[] for _ in range(len(self.parents) + 1)]
        for node, (parent, length) in enumerate(zip(self.parents, self.lengths, strict=True)):
            subtree = self.taxa[node] if node < len(self.taxa) else f"({','.join(children[node])})"
            children[parent].append(f"{subtree}:{length:.17g}")
        return f"({','.join(children[-1])});\n"


def random_tree(taxa: int, mean_length: float = 0.1, *, seed: int) -> SimulatedTree:
    """Join random pairs of subtrees. Branch lengths are exponential."""
    generator = np.random.default_rng(seed)
    parents, loose = np.full(2 * taxa - 3, 2 * taxa - 3), list(range(taxa))
    for node in range(taxa, 2 * taxa - 3):
        for _ in range(2):
            parents[loose.pop(generator.integers(len(loose)))] = node
        loose.append(node)
    names = [f"taxon{number + 1}" for number in range(taxa)]
    return SimulatedTree(names, parents, generator.exponential(mean_length, len(parents)))


def evolve(tree: SimulatedTree, model_text: str, sites: int, *, seed: int) -> dict[str, str]:
    """Aligned sequences under a model whose values are all given. Open frequencies are equal."""
    model, generator = parse_model(model_text), np.random.default_rng(seed)
    if model.rates is None or model.alpha is None or model.invariant is None:
        raise model.refuse("leaves values open", "Give them in braces to simulate.")
    frequencies = np.full(model.states, 1 / model.states) if model.frequencies is None else model.frequencies
    flow = model.exchangeabilities * model.rates[model.rate_classes] * frequencies
    flow = (flow - np.diag(flow.sum(axis=1))) / (frequencies @ flow.sum(axis=1))
    rates = np.append(gamma_rates(np.array([model.alpha]), model.categories) / (1 - model.invariant), 0)
    category = np.where(
        generator.random(sites) < model.invariant, -1, generator.integers(len(rates) - 1, size=sites)
    )
    states = np.empty((len(tree.parents) + 1, sites), np.uint8)
    states[-1] = generator.choice(model.states, sites, p=frequencies)
    for node in reversed(range(len(tree.parents))):
        bounds = expm(flow * rates[:, None, None] * tree.lengths[node]).cumsum(axis=-1)[..., :-1]
        states[node] = (generator.random((sites, 1)) > bounds[category, states[tree.parents[node]]]).sum(
            axis=1
        )
    letters = np.frombuffer((DNA if model.states == DNA.states else PROTEIN).letters.encode(), np.uint8)
    return {name: letters[row].tobytes().decode() for name, row in zip(tree.taxa, states, strict=False)}


def write_phylip(path: StrPath, sequences: dict[str, str]) -> None:
    rows = [f"{name} {sequence}\n" for name, sequence in sequences.items()]
    Path(path).write_text(f"{len(rows)} {len(next(iter(sequences.values())))}\n" + "".join(rows))
