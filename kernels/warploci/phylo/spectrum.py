"""From a substitution model's parameters to the rates, weights and eigenvectors that the likelihood uses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo import layout
from warploci.phylo.layout import VECTORS
from warploci.phylo.models import gamma_rates
from warploci.phylo.parameters import (
    ALPHA,
    FREQUENCIES,
    INVARIANT,
    MATRIX,
    RATES,
    SHARE,
    VARIABLE,
    site_shares,
)
from warploci.phylo.priors import LARGEST_ALPHA, SMALLEST_ALPHA
from warploci.phylo.problem import Problem

_GAMMA_POINTS = 4096  # interpolating between so many gives every rate within 1e-6


class Process(NamedTuple):
    """The parts of the partitions' reversible models that stay fixed."""

    exchangeabilities: (
        NDArray  # [partition, matrix, state, state], times the parameter that `rate_classes` names
    )
    frequencies: NDArray  # [partition, matrix, state]; zero unless they come with the matrix
    rate_classes: NDArray  # int64 [partition, state, state]
    allows: NDArray  # [code, state]: 1 where the code may stand for the state
    gamma_rates: NDArray  # [alpha, category], evenly spaced in log alpha from the smallest to the largest
    fixed_rates: NDArray  # [partition, category]; NaN if alpha is sampled
    site_shares: NDArray
    conditioned_sites: NDArray  # how many sites of each partition the ascertainment correction applies to


def new_process(problem: Problem) -> Process:
    models, states, categories = (
        [part.model for part in problem.partitions],
        problem.alphabet.states,
        problem.categories,
    )
    exchangeabilities = np.zeros((len(models), max(len(model.matrices) for model in models), states, states))
    frequencies, fixed_rates = (
        np.zeros(exchangeabilities.shape[:-1]),
        np.full((len(models), categories), np.nan),
    )
    for number, model in enumerate(models):
        for choice, matrix in enumerate(model.matrices):
            exchangeabilities[number, choice] = matrix.exchangeabilities
            frequencies[number, choice] = matrix.frequencies * model.follows_matrix
        if model.alpha is not None:
            fixed_rates[number] = gamma_rates(np.array([model.alpha]), model.categories)
    is_sampled = bool(np.isnan(fixed_rates).any())
    return Process(
        exchangeabilities,
        frequencies,
        np.array([model.rate_classes for model in models]),
        problem.alphabet.allows.astype(float),
        gamma_rates(
            np.geomspace(SMALLEST_ALPHA, LARGEST_ALPHA, _GAMMA_POINTS if is_sampled else 2), categories
        ),
        fixed_rates,
        site_shares(problem),
        np.array(
            [part.patterns.counts.sum() * bool(part.patterns.left_out) for part in problem.partitions], float
        ),
    )


@subroutine
def _diagonalise(matrix: NDArray, vectors: NDArray) -> None:
    """Jacobi's rotations on a symmetric matrix. LAPACK would allocate, which the sampler's kernels cannot."""
    size = len(matrix)
    for i in range(size):
        for j in range(size):
            vectors[i, j] = i == j
    rotated = True
    while rotated:
        rotated = False
        for p in range(size):
            for q in range(p):
                if not abs(matrix[p, q]) > 1e-17 * (abs(matrix[p, p]) + abs(matrix[q, q])):
                    continue
                rotated = True
                cotangent = (matrix[q, q] - matrix[p, p]) / (2 * matrix[p, q])
                tangent = math.copysign(1, cotangent) / (
                    abs(cotangent) + math.sqrt(cotangent * cotangent + 1)
                )
                cosine = 1 / math.sqrt(tangent * tangent + 1)
                sine, shift = tangent * cosine, tangent * matrix[p, q]
                at_p, at_q = matrix[p, p] - shift, matrix[q, q] + shift
                for k in range(size):
                    a, b = matrix[k, p], matrix[k, q]
                    matrix[k, p] = matrix[p, k] = cosine * a - sine * b
                    matrix[k, q] = matrix[q, k] = sine * a + cosine * b
                    a, b = vectors[k, p], vectors[k, q]
                    vectors[k, p], vectors[k, q] = cosine * a - sine * b, sine * a + cosine * b
                matrix[p, p], matrix[q, q], matrix[p, q], matrix[q, p] = at_p, at_q, 0.0, 0.0


@subroutine
def _set_eigenvectors(process: Process, partition: int, parameters: NDArray, spectrum: NDArray) -> None:
    """Decompose the rate matrix, scaled to one expected substitution for each unit of length."""
    classes, exchangeabilities = (
        process.rate_classes[partition],
        process.exchangeabilities[partition, int(parameters[MATRIX])],
    )
    states, frequencies = len(classes), parameters[FREQUENCIES:]
    right, left = spectrum[VECTORS : VECTORS + states], spectrum[VECTORS + states :]
    mean_rate = 0.0
    for i in range(states):
        leaving = 0.0
        for j in range(states):
            rate = exchangeabilities[i, j] * parameters[RATES + classes[i, j]]
            left[i, j] = rate * math.sqrt(frequencies[i] * frequencies[j])
            leaving += rate * frequencies[j]
        left[i, i] = -leaving
        mean_rate += frequencies[i] * leaving
    _diagonalise(left, right)
    for i in range(states):
        spectrum[layout.EIGENVALUES, i] = min(left[i, i] / mean_rate, 0.0)
        for k in range(states):
            right[i, k] /= math.sqrt(frequencies[i])
    for k in range(states):
        for code in range(len(process.allows)):
            total = 0.0
            for j in range(states):
                total += right[j, k] * frequencies[j] * process.allows[code, j]
            left[k, code] = total


@subroutine
def set_spectrum(
    process: Process, partition: int, parameters: NDArray, spectrum: NDArray, is_new_matrix: bool
) -> None:
    """The rate of each category, the weights of the states at the root and, if need be, the eigenvectors."""
    if is_new_matrix:
        _set_eigenvectors(process, partition, parameters, spectrum)
    scale = parameters[SHARE] / process.site_shares[partition] / parameters[VARIABLE]
    (points, categories), (codes, states) = process.gamma_rates.shape, process.allows.shape
    place = (
        (points - 1) * math.log(parameters[ALPHA] / SMALLEST_ALPHA) / np.log(LARGEST_ALPHA / SMALLEST_ALPHA)
    )
    below = max(0, min(int(place), points - 2))
    for category in range(categories):
        low, high = process.gamma_rates[below, category], process.gamma_rates[below + 1, category]
        rate = process.fixed_rates[partition, category]
        spectrum[layout.CATEGORY_RATES, category] = scale * (
            low + (place - below) * (high - low) if math.isnan(rate) else rate
        )
    for j in range(states):
        spectrum[layout.ROOT_WEIGHTS, j] = parameters[FREQUENCIES + j] * parameters[VARIABLE] / categories
    # The last code stays at zero: it marks the patterns that cannot be invariant.
    for code in range(codes - 1):
        total = 0.0
        for j in range(states):
            total += parameters[FREQUENCIES + j] * process.allows[code, j]
        spectrum[layout.INVARIANT_WEIGHTS, code] = parameters[INVARIANT] * total
