"""From a substitution model's parameters to the rates, weights and eigenvectors that the likelihood uses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import subroutine
from warploci.phylo import layout
from warploci.phylo.layout import VECTORS

# A parameter vector. The two shares of sites, the rates and the frequencies each sum to 1.
ALPHA, INVARIANT, VARIABLE, RATES = range(4)
FREQUENCIES = RATES + 6
SMALLEST_ALPHA, LARGEST_ALPHA = 1e-3, 100.0


class Process(NamedTuple):
    """The parts of a reversible model that stay fixed."""

    exchangeabilities: NDArray  # [state, state], multiplied by the parameter that `rate_classes` names
    rate_classes: NDArray  # int64 [state, state]
    allows: NDArray  # [code, state]: 1 where the code may stand for the state
    gamma_rates: NDArray  # [alpha, category], evenly spaced in log alpha from the smallest to the largest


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
def set_eigenvectors(process: Process, parameters: NDArray, spectrum: NDArray) -> None:
    """Decompose the rate matrix, scaled to one expected substitution for each unit of length."""
    states, frequencies = len(process.rate_classes), parameters[FREQUENCIES:]
    right, left = spectrum[VECTORS : VECTORS + states], spectrum[VECTORS + states :]
    mean_rate = 0.0
    for i in range(states):
        leaving = 0.0
        for j in range(states):
            rate = process.exchangeabilities[i, j] * parameters[RATES + process.rate_classes[i, j]]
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
def set_rates(process: Process, parameters: NDArray, spectrum: NDArray) -> None:
    """The rate of each category, and the weights of the states at the root."""
    (points, categories), (codes, states) = process.gamma_rates.shape, process.allows.shape
    place = (
        (points - 1) * math.log(parameters[ALPHA] / SMALLEST_ALPHA) / np.log(LARGEST_ALPHA / SMALLEST_ALPHA)
    )
    below = max(0, min(int(place), points - 2))
    for category in range(categories):
        low, high = process.gamma_rates[below, category], process.gamma_rates[below + 1, category]
        spectrum[layout.CATEGORY_RATES, category] = (low + (place - below) * (high - low)) / parameters[
            VARIABLE
        ]
    for j in range(states):
        spectrum[layout.ROOT_WEIGHTS, j] = parameters[FREQUENCIES + j] * parameters[VARIABLE] / categories
    # The last code stays at zero: it marks the patterns that cannot be invariant.
    for code in range(codes - 1):
        total = 0.0
        for j in range(states):
            total += parameters[FREQUENCIES + j] * process.allows[code, j]
        spectrum[layout.INVARIANT_WEIGHTS, code] = parameters[INVARIANT] * total
