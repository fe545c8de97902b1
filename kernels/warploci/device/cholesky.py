"""Dense Cholesky factors, by LAPACK or cuSOLVER."""

import importlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from warploci.device.select import Device

_PANEL = 128


def mirror_upper(matrix: NDArray) -> NDArray:
    """Copy the upper triangle onto the lower, in place and a panel at a time, which stays in cache."""
    for start in range(0, len(matrix), _PANEL):
        panel, below = slice(start, start + _PANEL), slice(start + _PANEL, None)
        matrix[panel, panel] = np.triu(matrix[panel, panel]) + np.triu(matrix[panel, panel], 1).T
        matrix[below, panel] = matrix[panel, below].T
    return matrix


def column_products(left: Any, right: Any, device: Device) -> Any:
    """The diagonal of left' right."""
    return (left * right).sum(axis=0) if device.is_gpu else np.einsum("ij,ij->j", left, right)


class Cholesky:
    """The factor of a symmetric float64 matrix on `device`, which it may overwrite.

    Raises `numpy.linalg.LinAlgError` unless the matrix is positive definite.
    """

    def __init__(self, matrix: Any, device: Device) -> None:
        self._device = device
        if device.is_gpu:
            with importlib.import_module("cupyx").errstate(linalg="raise"):
                self._lower = device.xp.linalg.cholesky(matrix)
        else:
            self._lower = device.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_determinant = 2 * float(device.xp.log(self._lower.diagonal()).sum())

    def half_solve(self, right: Any, transposed: bool = False) -> Any:
        """The inverse of the lower factor, or of its transpose, times `right`."""
        if not right.size:
            return right
        return self._device.linalg.solve_triangular(
            self._lower, right, trans=int(transposed), lower=True, check_finite=False
        )

    def solve(self, right: Any) -> Any:
        """The matrix's inverse times `right`."""
        return self.half_solve(self.half_solve(right), transposed=True)

    @cached_property
    def _lower_inverse(self) -> Any:
        if self._device.is_gpu or not self._lower.size:
            return self.half_solve(self._device.xp.eye(len(self._lower)))
        return lapack.dtrtri(self._lower, lower=True)[0]

    def inverse_diagonal(self) -> Any:
        """For half the work of the whole inverse."""
        return column_products(self._lower_inverse, self._lower_inverse, self._device)

    def inverse(self) -> Any:
        """The whole inverse."""
        if self._device.is_gpu or not self._lower.size:
            return self._lower_inverse.T @ self._lower_inverse
        return mirror_upper(lapack.dlauum(self._lower_inverse, lower=True)[0].T)
