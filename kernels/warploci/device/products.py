"""Exact matrix products of small integers: byte dot products on the CPU, tensor cores on the GPU.

They run eight to twenty-five times faster than float64, and the sums do not depend on their order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel
from warploci.device.dot import PANEL_COLUMNS, add_dots, load_panel_row
from warploci.device.jit import kernel
from warploci.device.select import Device
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import lane_count, load_as, store

DEPTH_STEP = 256  # the summed dimension is padded with zeros to a multiple of this
_STRIP = 6  # rows whose sums stay in registers
_BLOCK_ROWS, _BLOCK_WORDS = 40 * _STRIP, 128  # this much of the left stays in L2, and of a panel in L1
_CUDA_INT8, _CUDA_INT32 = 3, 10

TRANSPOSE = CudaKernel(__file__, "products.cu", "transpose_bytes")


def padded_depth(depth: int) -> int:
    return -(-depth // DEPTH_STEP) * DEPTH_STEP


@kernel(_nrt=False)
def _multiply(left: NDArray, panels: NDArray, block: NDArray, out: NDArray) -> None:
    rows, words = left.shape
    width = out.shape[1]
    for top in range(0, rows, _BLOCK_ROWS):
        height = min(_BLOCK_ROWS, rows - top)
        for first in range(0, words, _BLOCK_WORDS):
            depth = min(_BLOCK_WORDS, words - first)
            for row in range(height):
                source, target = left[top + row, first:], block[row]
                for word in range(depth):
                    target[word] = source[word]
            for panel in range(width // PANEL_COLUMNS):
                start = (panel * words + first) * PANEL_COLUMNS
                for row in range(0, height, _STRIP):
                    at, strip = (top + row) * width + panel * PANEL_COLUMNS, block[row]
                    s0, s1, s2 = (
                        load_panel_row(out, at),
                        load_panel_row(out, at + width),
                        load_panel_row(out, at + 2 * width),
                    )
                    s3, s4, s5 = (
                        load_panel_row(out, at + 3 * width),
                        load_panel_row(out, at + 4 * width),
                        load_panel_row(out, at + 5 * width),
                    )
                    for word in range(depth):
                        right = load_panel_row(panels, start + word * PANEL_COLUMNS)
                        s0 = add_dots(s0, strip[word], right)
                        s1 = add_dots(s1, strip[word + _BLOCK_WORDS], right)
                        s2 = add_dots(s2, strip[word + 2 * _BLOCK_WORDS], right)
                        s3 = add_dots(s3, strip[word + 3 * _BLOCK_WORDS], right)
                        s4 = add_dots(s4, strip[word + 4 * _BLOCK_WORDS], right)
                        s5 = add_dots(s5, strip[word + 5 * _BLOCK_WORDS], right)
                    store(out, at, s0)
                    store(out, at + width, s1)
                    store(out, at + 2 * width, s2)
                    store(out, at + 3 * width, s3)
                    store(out, at + 4 * width, s4)
                    store(out, at + 5 * width, s5)


@kernel(_nrt=False)
def _interleave(matrix: NDArray, words: NDArray) -> None:
    width = matrix.shape[1]
    for row in range(len(words)):
        for column in range(0, width, lane_count(words)):
            at = 4 * row * width + column
            low = load_as(matrix, at, np.int32) | load_as(matrix, at + width, np.int32) << 8
            high = load_as(matrix, at + 2 * width, np.int32) | load_as(matrix, at + 3 * width, np.int32) << 8
            store(words, row * width + column, low | high << 16)


def transposed(matrix: Any, device: Device) -> Any:
    """The transpose of a padded int8 matrix, as a factor: int32 words of four values, with any strides."""
    if matrix.shape[0] % DEPTH_STEP or matrix.shape[1] % DEPTH_STEP:
        raise ValueError(f"both sides of the matrix must be padded to a multiple of {DEPTH_STEP}")
    if device.is_gpu:
        (rows, columns), out = matrix.shape, device.xp.empty(matrix.shape[::-1], np.int8)
        sizes, words = (columns // 4, rows // 4), out.view(np.uint32)
        TRANSPOSE.launch((columns // 128, rows // 128), (32, 8), matrix.view(np.uint32), *sizes, words)
        return out.view(np.int32)
    words = np.empty((len(matrix) // 4, matrix.shape[1]), np.int32)
    _interleave(matrix.view(np.uint8), words)
    return words.T


def _as_words(factor: Any) -> Any:
    words = factor.view(np.int32) if factor.dtype == np.int8 else factor
    if words.dtype != np.int32 or 4 * words.shape[1] % DEPTH_STEP:
        raise ValueError(f"a factor must be int8, with a depth that is a multiple of {DEPTH_STEP}")
    return words


class RightFactor:
    """An int8 matrix of shape (columns, padded depth), laid out once for many products."""

    def __init__(self, matrix: Any, device: Device) -> None:
        words, xp = _as_words(matrix), device.xp
        self.device, self.columns, self.depth = device, len(words), 4 * words.shape[1]
        self._step = 16 if device.is_gpu else PANEL_COLUMNS
        if extra := -self.columns % self._step:
            words = xp.concatenate([words, xp.zeros((extra, words.shape[1]), np.int32)])
        if device.is_gpu:
            self._data = xp.ascontiguousarray(words)
        else:
            panels = words.reshape(-1, PANEL_COLUMNS, words.shape[1]).transpose(0, 2, 1)
            self._data = aligned_zeros(panels.shape, np.int32)
            self._data[...] = panels

    @classmethod
    def from_panels(cls, panels: NDArray[np.int32], device: Device) -> "RightFactor":
        """On the CPU, from words laid out as [column // PANEL_COLUMNS, word, column % PANEL_COLUMNS]."""
        factor = cls(np.zeros((0, 4 * panels.shape[1]), np.int8), device)
        factor.columns, factor._data = len(panels) * PANEL_COLUMNS, panels
        return factor

    def products(self, left: Any, columns: int | None = None, *, trim: bool = True) -> Any:
        """left @ matrix[:columns].T in int32, for int8 `left` of shape (rows, depth) with no negative value.

        The sums must fit. Without `trim` the result keeps its padding columns, and so is contiguous.
        """
        left = self.device.xp.ascontiguousarray(_as_words(left))
        if 4 * left.shape[1] != self.depth:
            raise ValueError(f"the left factor must have a depth of {self.depth}")
        columns = self.columns if columns is None else columns
        width = columns + -columns % self._step
        if self.device.is_gpu:
            out = self.device.xp.empty((len(left), width), np.int32)
            self._on_tensor_cores(left, out)
        else:
            out = aligned_zeros((len(left) + _STRIP, width), np.int32)
            _multiply(left, self._data, aligned_zeros((_BLOCK_ROWS, _BLOCK_WORDS), np.int32), out)
        return out[: len(left), : columns if trim else width]

    def _on_tensor_cores(self, left: Any, out: Any) -> None:
        # CuPy's `@` does not use tensor cores for int8. cuBLAS is column-major, hence the swapped factors.
        from cupy_backends.cuda.libs import cublas

        (rows, width), one, zero = out.shape, np.array(1, np.int32), np.array(0, np.int32)
        cublas.gemmEx(
            self.device.xp.cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N,
            width, rows, self.depth, one.ctypes.data,
            self._data.data.ptr, _CUDA_INT8, self.depth,
            left.data.ptr, _CUDA_INT8, self.depth, zero.ctypes.data,
            out.data.ptr, _CUDA_INT32, width, cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
