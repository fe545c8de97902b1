"""What the Pair-HMM's CPU schedules share: a strip of four rows, which stays in registers as columns pass.

Row 0 holds its value in both the diagonal and the insertion. Blank rows, which pad a read to whole strips,
hand it on as an insertion, and the read's first row drops that. A sweep starts from zeros, one column early.
"""

from typing import Any

from warploci.calling.pairhmm_model import forward_cell, row_emissions, row_transitions
from warploci.device.jit import cell
from warploci.device.lanes import fma, where
from warploci.device.vectors import load, store

ROWS = 4


@cell
def strips_of(length: Any) -> Any:
    return (length + ROWS - 1) // ROWS


@cell
def row_coefficients(is_blank: Any, is_first: Any, is_last: Any, rates: Any, next_rates: Any) -> Any:
    """Two emissions and the four transitions of `forward_cell`, from the error rates of four qualities."""
    (error, a, d, g), (_, next_a, next_d, next_g) = rates, next_rates
    # A bad quality must give NaN even where the model has no use for it.
    match, mismatch = row_emissions(is_first, fma(0.0, a + d + g, error), a, d, g)
    close_insertion, close_deletion, extend_insertion = row_transitions(is_last, a, d, next_a, next_d, next_g)
    return (
        where(is_blank, 0.0, match),
        where(is_blank, 0.0, mismatch),
        where(is_blank, 1.0, where(is_first, 0.0, close_insertion)),
        where(is_blank, 0.0, close_deletion),
        where(is_blank, 1.0, where(is_first, 0.0, extend_insertion)),
        where(is_blank | is_last, 0.0, g),
    )


@cell
def load_rows(array: Any, at: Any, step: Any) -> Any:
    return load(array, at), load(array, at + step), load(array, at + 2 * step), load(array, at + 3 * step)


@cell
def store_rows(array: Any, at: Any, step: Any, rows: Any) -> None:
    store(array, at, rows[0])
    store(array, at + step, rows[1])
    store(array, at + 2 * step, rows[2])
    store(array, at + 3 * step, rows[3])


@cell
def strip_column(emissions: Any, transitions: Any, above: Any, insertion: Any, t: Any, d: Any) -> Any:
    """The two values for the strip below, and the diagonals `t` and deletions `d` for the next column."""
    a, b, c, g = transitions
    t1, insertion, d0 = forward_cell(emissions[0], t[0], insertion, d[0], a[0], b[0], c[0], g[0])
    t2, insertion, d1 = forward_cell(emissions[1], t[1], insertion, d[1], a[1], b[1], c[1], g[1])
    t3, insertion, d2 = forward_cell(emissions[2], t[2], insertion, d[2], a[2], b[2], c[2], g[2])
    below, insertion, d3 = forward_cell(emissions[3], t[3], insertion, d[3], a[3], b[3], c[3], g[3])
    return below, insertion, (above, t1, t2, t3), (d0, d1, d2, d3)
