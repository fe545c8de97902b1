"""Mixed models by explicit inverses of V (Searle, Casella and McCulloch), sharing no code with the package.

A term is (list of Z, K). Its parameters are the upper triangle of its G, row by row.
"""

from itertools import combinations_with_replacement

import numpy as np


def matrices(terms):
    found = []
    for zs, k in terms:
        for a, b in combinations_with_replacement(range(len(zs)), 2):
            part = zs[a] @ k @ zs[b].T
            found.append(part if a == b else part + part.T)
    return found


def blocks(terms, parameters):
    rest = iter(parameters)
    for zs, _ in terms:
        g = np.zeros((len(zs), len(zs)))
        for a, b in combinations_with_replacement(range(len(zs)), 2):
            g[a, b] = g[b, a] = next(rest)
        yield g


def projection(x, v):
    w = np.linalg.inv(v)
    return w - w @ x @ np.linalg.solve(x.T @ w @ x, x.T @ w)


def solved(x, terms, y, parameters):
    """Everything that is reported. The residuals are terms too."""
    parts = matrices(terms)
    v = sum(s * part for s, part in zip(parameters, parts, strict=True))
    p, w = projection(x, v), np.linalg.inv(v)
    fixed_covariance = np.linalg.inv(x.T @ w @ x)
    determinants = np.linalg.slogdet(v)[1] - np.linalg.slogdet(fixed_covariance)[1]
    random, errors = [], []
    for (zs, k), g in zip(terms, blocks(terms, parameters), strict=True):
        for n, row in enumerate(g):
            cross = sum(size * z for size, z in zip(row, zs, strict=True)) @ k
            random.append(cross.T @ p @ y)
            errors.append(g[n, n] * k.diagonal() - (cross * (p @ cross)).sum(axis=0))
    images, working = [p @ each for each in parts], np.array([each @ p @ y for each in parts])
    return {
        "criterion": determinants + y @ p @ y + (len(y) - x.shape[1]) * np.log(2 * np.pi),
        "gradient": (working @ p @ y - [np.trace(each) for each in images]) / 2,
        "average": working @ p @ working.T / 2,
        "expected": np.array([[np.vdot(a, b.T) / 2 for a in images] for b in images]),
        "fixed": fixed_covariance @ x.T @ w @ y,
        "fixed_covariance": fixed_covariance,
        "random": random,
        "errors": errors,
    }


def quadratic_estimates(forms, parts, y, v):
    """The unbiased estimates from y' A y for each A, and their covariance if V is `v`."""
    inverse = np.linalg.inv([[np.vdot(a, b) for b in parts] for a in forms])
    spread = np.array([[2 * np.vdot(a @ v, v @ b) for a in forms] for b in forms])
    return inverse @ [y @ a @ y for a in forms], inverse @ spread @ inverse.T


def tabular(parents, shares=None, plain=None):
    """A pedigree's relationships, for `parents` (animals, 2) that come before their offspring or are -1."""
    size = len(parents)
    shares = np.full((size, 2), 0.5) if shares is None else shares
    a = np.zeros((size + 1, size + 1))
    for n, (sire, dam) in enumerate(parents):
        a[n, :n] = a[:n, n] = shares[n] @ a[[sire, dam], :n]
        a[n, n] = (1 if plain is None else plain[n]) + 2 * shares[n].prod() * a[sire, dam]
    return a[:-1, :-1]
