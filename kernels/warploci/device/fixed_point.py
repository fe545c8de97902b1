"""Products of small integers with floats, as exact integer products with the floats' digits.

Each column of floats is rounded to a grid between its extremes and split into byte-sized digits, as in Ozaki,
Ogita, Oishi and Rump (2012), Numerical Algorithms 59:95. Five digits leave an error of 5e-13 of its range.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.jit import cell, kernel
from warploci.device.lanes import fma
from warploci.device.products import RightFactor, padded_depth
from warploci.device.select import Device


@cell
def add_digit(total: Any, base: Any, digit_sum: Any) -> Any:
    return fma(total, base, digit_sum)


@cell
def rescaled(total: Any, step: Any, lowest: Any, plain_sum: Any) -> Any:
    return fma(total, step, lowest * plain_sum)


JOIN = CudaKernel(__file__, "fixed_point.cu", "join_digits", cells=[add_digit, rescaled])


@kernel(_nrt=False)
def _join_digits(
    sums: NDArray, digits: int, base: float, step: NDArray, lowest: NDArray, out: NDArray
) -> None:
    columns = len(step)
    for row in range(len(out)):
        total, plain_sum = out[row], np.float64(sums[row, digits * columns])
        total[:] = 0
        for digit in range(digits):
            digit_sums = sums[row, digit * columns :]
            for column in range(columns):
                total[column] = add_digit(total[column], base, np.float64(digit_sums[column]))
        for column in range(columns):
            total[column] = rescaled(total[column], step[column], lowest[column], plain_sum)


class FixedPoint:
    """Floats of shape (depth, columns). `values` are those floats as rounded.

    The digits of a right factor are `signed` and hold 8 bits. Those of a left factor hold 7.
    """

    def __init__(self, values: Any, device: Device, digits: int = 5, signed: bool = True) -> None:
        xp, (depth, columns), bits = device.xp, values.shape, 7 + signed
        self.device, self._count, self._base = device, digits, 2.0**bits
        lowest, steps = values.min(axis=0), self._base**digits - 1
        self._step = xp.maximum((values.max(axis=0) - lowest) / steps, 1e-300)
        self._lowest = lowest + self._step * (signed * 128 * steps / 255)
        self.values = xp.empty((depth, columns))
        # Most significant digits first, then a row of ones for the offset.
        self.digits = xp.zeros((digits * columns + 1, padded_depth(depth)), np.int8)
        self.digits[-1] = 1
        by_digit = self.digits[:-1].reshape(digits, columns, -1)
        width = max(16, (1 << (26 if device.is_gpu else 17)) // depth)
        for part in (slice(start, start + width) for start in range(0, columns, width)):
            grid = xp.rint((values[:, part] - lowest[part]) / self._step[part])
            self.values[:, part] = grid * self._step[part] + lowest[part]
            whole = grid.T.astype(np.int64, order="C")
            for n in range(digits):
                byte = (whole >> bits * (digits - 1 - n)).astype(np.uint8)
                by_digit[n, part, :depth] = (byte ^ np.uint8(128) if signed else byte & np.uint8(127)).view(
                    np.int8
                )

    def join(self, sums: Any, out: Any) -> None:
        """Turn integer products with `digits` (a row each, contiguous) into products with `values`."""
        if self.device.is_gpu:
            sizes = (*out.shape, sums.shape[1], self._count, self._base)
            JOIN.launch(blocks_for(out.size, 256), 256, sums, *sizes, self._step, self._lowest, out)
        else:
            _join_digits(sums, self._count, self._base, self._step, self._lowest, out)

    def as_right_factor(self) -> RightFactor:
        return RightFactor(self.digits, self.device)
