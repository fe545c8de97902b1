"""CPU kernels for the products of samples with samples, summed over a block of packed markers."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.dot import PANEL_COLUMNS
from warploci.device.jit import kernel
from warploci.device.lanes import fma, where
from warploci.device.vectors import lane_count, load, load_as, splat, store

STRIP = 64  # samples
MISSING_CODE = 3


@kernel(_nrt=False)
def lay_out(words: NDArray, tables: NDArray, shifts: NDArray, panels: NDArray) -> None:
    """Decode into the panels of a `RightFactor`. Byte n of a marker's table is the value of its code n."""
    depth, last = panels.shape[1], len(words) - 1
    for first in range(0, depth, 16):
        for panel in range(len(panels)):
            for word in range(first, first + 16):
                for lane in range(0, PANEL_COLUMNS, lane_count(panels)):
                    sample, four = panel * PANEL_COLUMNS + lane, splat(np.uint32(0))
                    for n in range(4):
                        stored = splat(words[min(4 * word + n, last), sample // 16])
                        codes = stored >> load(shifts, sample % 16) & 3
                        four |= (splat(tables[4 * word + n]) >> (codes << 3) & 255) << 8 * n
                    store(panels, (panel * depth + word) * PANEL_COLUMNS + lane, four)


@kernel(_nrt=False)
def add_lower(products: NDArray, first_row: int, half: NDArray) -> None:
    """Add rows of a symmetric matrix to a lower triangle whose diagonal is halved."""
    for row in range(len(products)):
        source, target, diagonal = products[row], half[first_row + row], first_row + row
        for column in range(diagonal):
            target[column] += source[column]
        target[diagonal] += source[diagonal] / 2


@kernel(_nrt=False)
def add_imputed(
    calls: NDArray, starts: NDArray, markers: NDArray, scale: NDArray, middle: NDArray, sums: NDArray
) -> None:
    """sums[sample] = scale * calls, summed over markers[starts[sample] : starts[sample + 1]].

    `calls` is a strip of samples, in which `MISSING_CODE` counts as the marker's `middle`.
    """
    step, missing = lane_count(sums), splat(np.float64(MISSING_CODE))
    for sample in range(len(sums)):
        for lane in range(0, STRIP, 4 * step):
            s0 = s1 = s2 = s3 = splat(0.0)
            for entry in range(starts[sample], starts[sample + 1]):
                marker = markers[entry]
                at, factor, fill = marker * STRIP + lane, splat(scale[marker]), splat(middle[marker])
                g0, g1 = load_as(calls, at, np.float64), load_as(calls, at + step, np.float64)
                g2, g3 = load_as(calls, at + 2 * step, np.float64), load_as(calls, at + 3 * step, np.float64)
                s0 = fma(where(g0 == missing, fill, g0), factor, s0)
                s1 = fma(where(g1 == missing, fill, g1), factor, s1)
                s2 = fma(where(g2 == missing, fill, g2), factor, s2)
                s3 = fma(where(g3 == missing, fill, g3), factor, s3)
            for n in range(4):
                store(sums, sample * STRIP + lane + n * step, s0)
                s0, s1, s2 = s1, s2, s3
