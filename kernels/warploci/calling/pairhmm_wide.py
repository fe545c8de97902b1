"""The Pair-HMM in float64 with every row rescaled, for the pairs that float32 cannot hold."""

import math
from typing import Any

import numpy as np

from warploci.calling.pairhmm_model import (
    ANY_BASE,
    BASE_CODES,
    ERROR_RATES,
    forward_cell,
    row_emissions,
    row_transitions,
)
from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import kernel, subroutine

_ROW_SUM = 2.0**600  # a row can grow by the 1e100 that `row_transitions` allows


@subroutine
def _likelihood(read: Any, haplotype: Any, onward: Any, below: Any) -> float:
    columns, emissions = len(haplotype), np.empty(ANY_BASE + 1)
    for column in range(columns):
        onward[column], below[column] = _ROW_SUM, 0.0
    total, log_scale = _ROW_SUM, 0.0
    for row in range(len(read)):
        after, code = min(row + 1, len(read) - 1), BASE_CODES[read[row, 0]]
        a, d, g = ERROR_RATES[read[row, 2]], ERROR_RATES[read[row, 3]], ERROR_RATES[read[row, 4]]
        match, mismatch = row_emissions(row == 0, ERROR_RATES[read[row, 1]], a, d, g)
        close_insertion, close_deletion, extend_insertion = row_transitions(
            row == after,
            a,
            d,
            ERROR_RATES[read[after, 2]],
            ERROR_RATES[read[after, 3]],
            ERROR_RATES[read[after, 4]],
        )
        scale = _ROW_SUM / total
        log_scale += math.log10(scale)
        for other in range(ANY_BASE + 1):
            emissions[other] = scale * (match if code in (other, ANY_BASE) or other == ANY_BASE else mismatch)
        diagonal, deletion, total = _ROW_SUM if row == 0 else 0.0, 0.0, 0.0
        for column in range(columns):
            value, below[column], deletion = forward_cell(
                emissions[BASE_CODES[haplotype[column]]],
                diagonal,
                scale * below[column],
                deletion,
                close_insertion,
                close_deletion,
                extend_insertion,
                g,
            )
            diagonal, onward[column] = onward[column], value
            total += value if row == after else value + below[column]
        if total == 0:
            return -np.inf
    return math.log10(total / _ROW_SUM / columns) - log_scale


@kernel
def redo_in_float64(batch: Any, out: Any) -> int:
    """Replace every likelihood that is not finite. Returns the first read with a bad quality, or -1."""
    reads, read_starts, haplotypes, starts, group_reads, group_haplotypes = batch
    mode, result, bad_read = flush_denormals(), 0, -1
    for group in range(len(group_reads) - 1):
        for read in range(group_reads[group], group_reads[group + 1]):
            for haplotype in range(group_haplotypes[group], group_haplotypes[group + 1]):
                if bad_read < 0 and not math.isfinite(out[result]):
                    letters = haplotypes[starts[haplotype] : starts[haplotype + 1]]
                    rows = reads[read_starts[read] : read_starts[read + 1]]
                    out[result] = _likelihood(rows, letters, np.empty(len(letters)), np.empty(len(letters)))
                    bad_read = read if math.isnan(out[result]) else -1
                result += 1
    restore_denormals(mode)
    return bad_read
