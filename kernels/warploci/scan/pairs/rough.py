"""What relatedness takes from the sums of squares of a, b and ab, from one product of bytes.

It errs by a few thousandths of them, and costs a small part of the exact rotation.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.jit import cell, kernel
from warploci.device.products import RightFactor, padded_depth
from warploci.device.select import Device
from warploci.genotypes.blocks import CallBlock
from warploci.scan.pairs.calls import Pairs, decode_pairs

_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


@cell
def gram_terms(a: Any, b: Any, x: Any, totals: Any, mean: Any, weight: Any) -> tuple[Any, ...]:
    """Of one eigenvector, whose `mean` times each row's total centres it."""
    a, b, x = (
        (a - totals[0] * mean) * weight,
        (b - totals[1] * mean) * weight,
        (x - totals[2] * mean) * weight,
    )
    return a * a, a * b, a * x, b * b, b * x, x * x


GRAMS = CudaKernel(__file__, "rough.cu", "rough_grams", cells=[gram_terms], approximate=True)


@kernel(_nrt=False, fastmath=True)
def _grams(rotated: NDArray, index: NDArray, means: NDArray, weights: NDArray, grams: NDArray) -> None:
    width, real = len(means), np.float32
    for pair in range(index.shape[1]):
        a, b, x = rotated[index[0, pair]], rotated[index[1, pair]], rotated[index[2, pair]]
        totals = real(a[width]), real(b[width]), real(x[width])
        s0 = s1 = s2 = s3 = s4 = s5 = real(0)
        for at in range(width):
            t = gram_terms(real(a[at]), real(b[at]), real(x[at]), totals, means[at], weights[at])
            s0, s1, s2, s3, s4, s5 = s0 + t[0], s1 + t[1], s2 + t[2], s3 + t[3], s4 + t[4], s5 + t[5]
        for n, total in enumerate((s0, s1, s2, s3, s4, s5)):
            grams[n, pair] = total


def _in_steps(values: Any, steps: int, xp: Any) -> tuple[Any, Any]:
    """Each row as whole steps above its least value; and the size of its steps."""
    values = values - values.min(axis=1, keepdims=True)
    step = xp.maximum(values.max(axis=1, keepdims=True), 1e-300) / steps
    return xp.rint(values / step), step[:, 0]


class RoughRotation:
    """`vectors` (samples, eigenvectors) each sum to zero, and P loses the share `shrinkage` of each."""

    def __init__(self, vectors: Any, shrinkage: Any, device: Device) -> None:
        self.device, xp, (samples, width) = device, device.xp, vectors.shape
        whole, step = _in_steps(vectors.T, 254, xp)
        whole -= 127
        matrix = xp.zeros((width + 1, padded_depth(samples)), np.int8)
        matrix[:-1, :samples], matrix[-1, :samples] = whole.astype(np.int8), 1
        self._factor, self._means = RightFactor(matrix, device), whole.mean(axis=1).astype(np.float32)
        self._weights = (step * xp.sqrt(shrinkage)).astype(np.float32)

    def _rows(self, pairs: Pairs) -> tuple[Any, Any]:
        """Each marker of the block, then each product, in seven bits; and their steps."""
        xp, block = self.device.xp, pairs.block
        if not isinstance(block, CallBlock):
            singles = block.dense()
            whole, step = _in_steps(xp.concatenate([singles, singles[pairs.index].prod(axis=0)]), 127, xp)
            rows = xp.zeros((len(whole), self._factor.depth), np.int8)
            rows[:, : block.samples] = whole.astype(np.int8)
            return rows, step
        singles = xp.zeros((len(block), 4))
        singles[:, :3] = xp.arange(3) - block.mean[:, None]
        a, b = singles[pairs.index]
        values = xp.concatenate([xp.tile(singles, (1, 4)), (a[:, :, None] * b[:, None]).reshape(-1, 16)])
        index = xp.concatenate([xp.tile(xp.arange(len(block)), (2, 1)), pairs.index], axis=1)
        whole, step = _in_steps(values, 127, xp)
        return decode_pairs(block.packed, index, whole.astype(np.uint8), block.samples, self.device), step

    def lost(self, pairs: Pairs) -> Any:
        """Shape (3, 3, pairs)."""
        xp, (rows, step), count = self.device.xp, self._rows(pairs), len(pairs)
        rotated, grams = self._factor.products(rows, trim=False), xp.empty((6, count), np.float32)
        index = xp.concatenate([pairs.index, xp.arange(len(rows) - count, len(rows))[None]])
        if self.device.is_gpu:
            arguments = (index, count, self._means, self._weights, len(self._means), grams)
            GRAMS.launch(blocks_for(count, 8), 256, rotated, rotated.shape[1], *arguments)
        else:
            _grams(rotated, index, self._means, self._weights, grams)
        steps = step[index]
        return grams[self.device.upload(_SYMMETRIC)] * steps[:, None] * steps
