"""Telling DNA from protein, and DNA's other strand."""

import numpy as np
from numpy.typing import NDArray

# For `translate` of text or bytes. Codes that are their own complement stay.
COMPLEMENT = bytes.maketrans(b"ACGTURYKMBVDHacgturykmbvdh", b"TGCAAYRMKVBHDtgcaayrmkvbhd")
_FEWEST_TO_TELL = 20  # A, C, G and T are amino acids too
_LETTERS_AT_A_TIME = 1 << 20  # counting widens each to 8 bytes


def reverse_complement(letters: bytes) -> bytes:
    return letters.translate(COMPLEMENT)[::-1]


def looks_like_dna(letters: NDArray[np.uint8]) -> bool | None:
    """True if nearly all the letters are bases, False if some letter is no base code, and otherwise None."""
    parts = np.array_split(letters.ravel(), 1 + letters.size // _LETTERS_AT_A_TIME)
    seen = np.sum([np.bincount(part, minlength=256) for part in parts], axis=0)
    bases, known = seen[list(b"ACGTU")].sum(), seen.sum() - seen[list(b"NX?-")].sum()
    if bases > max(0.9 * known, _FEWEST_TO_TELL):
        return True
    return False if seen[list(b"EFILPQ")].any() else None
