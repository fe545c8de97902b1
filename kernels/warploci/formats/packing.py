"""PLINK's 2-bit genotype codes, four samples a byte from the low bits up.

00 is two copies of the effect allele, 10 one, 11 none, and 01 a missing call. In memory a row is padded
with 11 to whole cache lines, so that kernels need no edge cases.
"""

import numpy as np
from numpy.typing import NDArray

CODE_DOSAGES = np.array([2, np.nan, 1, 0], np.float32)
_BYTE_CODES = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
_BYTE_DOSAGES = CODE_DOSAGES[_BYTE_CODES]


def file_width(samples: int) -> int:
    """Bytes a marker in a .bed file."""
    return -(-samples // 4)


def padded_width(samples: int) -> int:
    """Bytes a marker in memory."""
    return -(-samples // 256) * 64


def fill_padding(packed: NDArray[np.uint8], samples: int) -> None:
    packed[:, file_width(samples) :] = 0xFF
    if samples % 4:
        packed[:, samples // 4] |= 0xFF << 2 * (samples % 4) & 0xFF


def are_hard_calls(dosages: NDArray) -> bool:
    return not np.any(np.abs(dosages - np.rint(dosages)) > 0)


def pack(dosages: NDArray) -> NDArray[np.uint8]:
    """Pack dosages of shape (markers, samples), rounded. NaN is missing."""
    markers, samples = dosages.shape
    codes = np.full((markers, 4 * padded_width(samples)), 3, np.uint8)
    codes[:, :samples] -= (dosages > 0.5).view(np.uint8) + 2 * (~(dosages < 1.5)).view(np.uint8)
    words = codes.view("<u4")
    return (words | words >> 6 | words >> 12 | words >> 18).astype(np.uint8)


def unpack(packed: NDArray[np.uint8], samples: int) -> NDArray[np.float32]:
    """Dosages of shape (markers, samples), with NaN where missing."""
    rows = np.take(_BYTE_DOSAGES, packed[:, : file_width(samples)], axis=0)
    return rows.reshape(len(packed), 4 * file_width(samples))[:, :samples]
