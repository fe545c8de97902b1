"""Pruning as it is taught: matrix exponentials, float64 logs, a site at a time in each row."""

import numpy as np
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.special import logsumexp
from scipy.stats import gamma

BASES = {
    "A": "A", "C": "C", "G": "G", "T": "T", "U": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT",
    "M": "AC", "B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT", "-": "ACGT", "?": "ACGT",
}  # fmt: skip
AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
RESIDUES = {a: a for a in AMINO_ACIDS} | {"B": "ND", "Z": "QE", "J": "IL"} | dict.fromkeys("X-?", AMINO_ACIDS)


def symmetric(upper):
    matrix = np.zeros((4, 4))
    matrix[np.triu_indices(4, 1)] = upper
    return matrix + matrix.T


def category_rates(alpha, count):
    if count == 1:
        return [1.0]
    law = gamma(alpha, scale=1 / alpha)
    cuts = law.ppf(np.linspace(0, 1, count + 1))
    return [count * quad(lambda x: x * law.pdf(x), cuts[k], cuts[k + 1])[0] for k in range(count)]


def site_logs(tree, sequences, exchange, frequencies, alpha=1.0, categories=1, invariant=0.0):
    """The log-likelihood of each site, for a DendroPy tree."""
    letters, meanings = ("ACGT", BASES) if len(frequencies) == 4 else (AMINO_ACIDS, RESIDUES)
    tips = {
        name: np.array([[letter in meanings[code] for letter in letters] for code in sequence], float)
        for name, sequence in sequences.items()
    }
    frequencies = np.asarray(frequencies)
    flow = exchange * frequencies
    flow -= np.diag(flow.sum(axis=1))
    flow /= -frequencies @ np.diag(flow)
    with np.errstate(divide="ignore"):
        terms = [np.log(invariant * np.prod(list(tips.values()), axis=0) @ frequencies)]
        for rate in category_rates(alpha, categories):
            below = {}
            for node in tree.postorder_node_iter():
                below[node] = np.log(tips[node.taxon.label]) if node.is_leaf() else 0
                for child in node.child_nodes():
                    change = np.log(expm(flow * rate * child.edge.length / (1 - invariant)))
                    below[node] = below[node] + logsumexp(change + below[child][:, None], axis=2)
            weights = frequencies * (1 - invariant) / categories
            terms.append(logsumexp(below[tree.seed_node] + np.log(weights), axis=1))
    return logsumexp(terms, axis=0)
