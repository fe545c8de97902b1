"""GATK's Pair-HMM (Poplin et al. 2018, doi:10.1101/201178), arranged as five operations a cell.

With a, d and g the gap probabilities of read position i, and stay = 1 - a - d:

    M[i][j] = prior * (stay * M + (1 - g) * (I + D))[i-1][j-1]
    I[i][j] = a * M[i-1][j] + g * I[i-1][j]
    D[i][j] = d * M[i][j-1] + g * D[i][j-1]

A cell holds I / a and D / d. It hands on the bracket that its diagonal neighbour needs, divided by that
neighbour's `stay`. In the last row the bracket is M + I, whose sum over the columns is the likelihood.
"""

from typing import Any

import numpy as np

from warploci.device.jit import cell
from warploci.device.lanes import fma, log, vmax, where

ANY_BASE = 4
BASE_CODES = np.full(256, ANY_BASE, np.uint8)
BASE_CODES[list(b"ACGTacgt")] = [0, 1, 2, 3] * 2
# A byte that is no Phred+33 quality makes the result NaN, so that checking them costs nothing.
ERROR_RATES = np.full(256, np.nan)
ERROR_RATES[33:127] = 10 ** (np.arange(94) / -10)

# Row 0 holds this in float32. It leaves room above for sums over many columns.
START = 2.0**112
# Below this, what was flushed to zero on the way could matter.
LEAST_TRUSTED_SUM = 1e-28
# Rows of equal qualities all round the same way. Beyond this many, float32 can then pass 1e-5 in log10.
LONGEST_FLOAT32_READ = 304


@cell
def forward_cell(
    emission: Any,
    diagonal: Any,
    insertion: Any,
    deletion: Any,
    close_insertion: Any,
    close_deletion: Any,
    extend_insertion: Any,
    extend_deletion: Any,
) -> Any:
    """What goes on to the diagonal neighbour, to the cell below and to the cell on the right."""
    match = emission * diagonal
    return (
        fma(close_deletion, deletion, fma(close_insertion, insertion, match)),
        fma(extend_insertion, insertion, match),
        fma(extend_deletion, deletion, match),
    )


@cell
def row_emissions(is_first: Any, error: Any, a: Any, d: Any, g: Any) -> Any:
    """`emission` where the bases agree, and where they differ."""
    # The floor keeps the division in `row_transitions` finite. In float32 it overflows, and so is redone.
    enter = where(is_first, 1.0 - g, vmax(1.0 - (a + d), 1e-100))
    return (1.0 - error) * enter, error * (1.0 / 3.0) * enter


@cell
def row_transitions(is_last: Any, a: Any, d: Any, next_a: Any, next_d: Any, next_g: Any) -> Any:
    """`close_insertion`, `close_deletion` and `extend_insertion`. `extend_deletion` is the row's own g."""
    close = (1.0 - next_g) / vmax(1.0 - (next_a + next_d), 1e-100)
    return where(is_last, a, close * a), where(is_last, 0.0, close * d), next_g * a / next_a


@cell
def finish_likelihood(total: Any, columns: Any, start: Any, least_trusted: Any) -> Any:
    """The log10 likelihood, from float64 arguments. It is not finite if it must be redone wider."""
    trusted = where(total >= least_trusted, total, 0.0)
    return (log(trusted) - log(columns * start)) * 0.4342944819032518
