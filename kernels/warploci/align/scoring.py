"""Substitution matrices and gap costs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from Bio.Align import substitution_matrices
from numpy.typing import NDArray

from warploci.device.jit import kernel
from warploci.errors import InputError, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

CODES = 32
PADDING = CODES - 1  # the code of no residue, which matches nothing
DNA_MATRIX = "DNA"
_BUILT_IN = (
    "BLOSUM45",
    "BLOSUM50",
    "BLOSUM62",
    "BLOSUM80",
    "BLOSUM90",
    "PAM30",
    "PAM70",
    "PAM250",
    DNA_MATRIX,
)
_DNA_MATCH, _DNA_MISMATCH = 2, -3  # as in blastn
_MOST = 127  # scores start in 8 bits
# BLAST's defaults. This BLOSUM80 is in third bits, where BLAST's is in half bits.
_GAP_COSTS = {
    "BLOSUM45": (15, 2), "BLOSUM50": (13, 2), "BLOSUM62": (11, 1), "BLOSUM80": (15, 2), "BLOSUM90": (10, 1),
    "PAM30": (9, 1), "PAM70": (10, 1), "PAM250": (14, 2), DNA_MATRIX: (5, 2),
}  # fmt: skip


@kernel(_nrt=False)
def _translate(letters: Any, table: Any, codes: Any) -> None:
    """Unlike `bytes.translate`, it lets other threads run."""
    for place in range(len(letters)):
        codes[place] = table[letters[place]]


@dataclass(frozen=True, eq=False)
class Scoring:
    """A gap of k residues costs gap_open + k * gap_extend."""

    name: str
    letters: str
    matrix: NDArray[np.int8]  # [CODES, CODES]: the query's code, then the subject's
    gap_open: int
    gap_extend: int

    @property
    def is_dna(self) -> bool:
        return not set("EFILPQ") & set(self.letters)

    @cached_property
    def codes(self) -> NDArray[np.uint8]:
        """By upper-case letter. One that the matrix lacks counts as its stand-in, or else as unknown."""
        codes = np.full(256, self.letters.index("N" if self.is_dna else "X"), np.uint8)
        stand_ins = {"U": "T"} if self.is_dna else {"U": "C", "O": "K"}
        for letter, meant in (stand_ins | dict(zip(self.letters, self.letters, strict=True))).items():
            codes[ord(letter)] = self.letters.index(meant) if meant in self.letters else codes[0]
        return codes

    def encode(self, letters: bytes | NDArray[np.uint8]) -> NDArray[np.uint8]:
        codes = np.empty(len(letters), np.uint8)
        # Always read-only, so that the kernel is compiled once.
        _translate(np.broadcast_to(np.frombuffer(letters, np.uint8), len(codes)), self.codes, codes)
        return codes


def _read_matrix(path: StrPath) -> tuple[str, NDArray]:
    remedy = "Write it in NCBI's format: a line of letters, then each letter's whole scores from -127 to 127."
    with open_text(path) as file:
        try:
            read = substitution_matrices.read(file)
        except (ValueError, AssertionError, IndexError, KeyError, StopIteration):
            raise InputError(path, "is no substitution matrix", remedy) from None
    letters, scores = "".join(read.alphabet).upper(), np.array(read)
    is_square = scores.shape == (len(letters),) * 2 and len(set(letters)) == len(letters) < CODES - 1
    if not is_square or (scores != scores.round()).any() or abs(scores).max() > _MOST:
        raise InputError(path, "is not a square of whole scores for single letters", remedy)
    return letters, scores


def _matrix(name: str) -> tuple[str, NDArray]:
    if name == DNA_MATRIX:
        return "ACGT", np.where(np.eye(4), _DNA_MATCH, _DNA_MISMATCH)
    if name in _BUILT_IN:
        loaded = substitution_matrices.load(name)
        return "".join(loaded.alphabet), np.array(loaded)
    if not Path(name).is_file():
        raise InputError(f"Matrix {name!r}", "is neither a known matrix nor a file", suggest(name, _BUILT_IN))
    return _read_matrix(name)


def load_scoring(matrix: StrPath, gap_open: int | None = None, gap_extend: int | None = None) -> Scoring:
    """Gap costs that are left out are BLAST's for a known matrix."""
    name = str(matrix).upper() if str(matrix).upper() in _BUILT_IN else str(matrix)
    letters, scores = _matrix(name)
    unknown = "X" if set("EFILPQ") & set(letters) else "N"
    if unknown not in letters:
        letters, scores = letters + unknown, np.pad(scores, (0, 1), constant_values=-1 - (unknown == "N"))
    usual = _GAP_COSTS.get(name, (None, None))
    opening, extending = (
        (usual[0] if gap_open is None else gap_open),
        (usual[1] if gap_extend is None else gap_extend),
    )
    if opening is None or extending is None:
        raise InputError(f"Matrix {name!r}", "has no usual gap costs", "Give `gap_open` and `gap_extend`.")
    if opening not in range(_MOST) or extending not in range(1, _MOST + 1 - opening):
        remedy = f"Give whole costs, `gap_open` from 0 and `gap_extend` from 1, of at most {_MOST} together."
        raise InputError("Gap costs", f"{opening} and {extending} cannot be used", remedy)
    padded = np.pad(scores.astype(np.int8), (0, CODES - len(letters)), constant_values=-_MOST)
    return Scoring(name, letters, padded, int(opening), int(extending))
