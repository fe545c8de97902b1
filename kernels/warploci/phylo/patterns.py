"""Alphabets, and an alignment reduced to its unique site patterns."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.alignments import Alignment
from warploci.formats.alphabets import looks_like_dna

_NOT_A_CODE = 255


@dataclass(frozen=True)
class Alphabet:
    """States, then ambiguity codes. The last code allows every state."""

    name: str
    letters: str
    ambiguous: dict[str, str]
    synonyms: dict[str, str]

    @property
    def states(self) -> int:
        return len(self.letters)

    @property
    def unknown(self) -> int:
        return self.states + len(self.ambiguous) - 1

    @cached_property
    def allows(self) -> NDArray:
        """[code, state]: whether the code may stand for the state."""
        meanings = [*self.letters, *self.ambiguous.values()]
        return np.array([[letter in meaning for letter in self.letters] for meaning in meanings])

    def encode(self, characters: NDArray | str) -> NDArray:
        """The codes of upper-case ASCII characters."""
        symbols = [*self.letters, *self.ambiguous]
        table = np.full(256, _NOT_A_CODE, np.uint8)
        for symbol in [*symbols, *self.synonyms]:
            table[ord(symbol)] = symbols.index(self.synonyms.get(symbol, symbol))
        return table[list(characters.encode()) if isinstance(characters, str) else characters]


DNA = Alphabet(
    "DNA",
    "ACGT",
    {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "B": "CGT", "D": "AGT", "H": "ACT",
     "V": "ACG", "N": "ACGT", "?": "ACGT"},
    {"U": "T", "N": "?", "X": "?", "-": "?"},
)  # fmt: skip
_AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
PROTEIN = Alphabet(
    "protein",
    _AMINO_ACIDS,
    {"B": "ND", "Z": "QE", "J": "IL", "?": _AMINO_ACIDS},
    dict.fromkeys("X-*UO", "?"),
)


@dataclass(frozen=True)
class Patterns:
    """Unique columns and how often each occurs. Columns with no data are left out: their likelihood is 1."""

    taxa: list[str]
    alphabet: Alphabet
    codes: NDArray  # uint8 [taxon, pattern]
    counts: NDArray
    # The sites that could not have been in the data: {a code that every taxon shows: its sign in the sum}.
    left_out: dict[int, int] = field(default_factory=dict)

    @cached_property
    def shared_codes(self) -> NDArray:
        """For each pattern, the code of the states that every taxon allows; `unknown` if there are none."""
        bits = (self.alphabet.allows @ (1 << np.arange(self.alphabet.states))).astype(np.uint32)
        matches = np.bitwise_and.reduce(bits[self.codes]) == bits[:, None]
        return np.where(matches.any(axis=0), matches.argmax(axis=0), self.alphabet.unknown)

    def variable_only(self, source: object) -> "Patterns":
        """The same data, conditioned on every site being variable (Lewis, Syst Biol 50:913, 2001)."""
        if constant := self.counts[self.shared_codes != self.alphabet.unknown].sum():
            problem = f"has {constant} sites that are or may be constant, which +ASC rules out"
            raise InputError(source, problem, "Remove those sites, or +ASC from the model.")
        return replace(self, left_out=dict.fromkeys(range(self.alphabet.states), 1))

    def padded(self, multiple: int) -> tuple[NDArray, NDArray]:
        """Codes and weights as the engines read them, with the left-out patterns after the real ones."""
        real, used = len(self.counts), len(self.counts) + len(self.left_out)
        columns = max(1, -(-used // multiple)) * multiple
        codes = np.full((len(self.taxa) + 1, columns), self.alphabet.unknown, np.uint8)
        weights = np.zeros((2, columns), np.float32)
        codes[:-1, :real], codes[-1, :real], weights[0, :real] = self.codes, self.shared_codes, self.counts
        codes[:, real:used], weights[1, real:used] = list(self.left_out), list(self.left_out.values())
        return codes, weights


def unique_patterns(taxa: list[str], alphabet: Alphabet, codes: NDArray) -> Patterns:
    """From codes of shape [taxon, site]."""
    columns = np.ascontiguousarray(codes[:, (codes != alphabet.unknown).any(axis=0)].T)
    unique, counts = np.unique(columns.view(f"V{len(taxa)}").ravel(), return_counts=True)
    return Patterns(taxa, alphabet, unique.view(np.uint8).reshape(-1, len(taxa)).T, counts)


def likely_alphabet(alignment: Alignment) -> Alphabet | None:
    return {True: DNA, False: PROTEIN, None: None}[looks_like_dna(alignment.characters)]


def check_alphabet(alignment: Alignment, alphabet: Alphabet) -> NDArray:
    """The codes of the characters, which must all be of `alphabet`."""
    if (likely := likely_alphabet(alignment)) and likely is not alphabet:
        problem = f"looks like {likely.name}, but the model is for {alphabet.name}"
        raise InputError(alignment.source, problem, f"Choose a {likely.name} model.")
    codes = alphabet.encode(alignment.characters)
    if (wrong := codes == _NOT_A_CODE).any():
        taxon, site = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(
            alignment.source,
            f"{chr(alignment.characters[taxon, site])!r} is not a {alphabet.name} code",
            "Write the residue out, or use '-' for a gap and '?' for missing data.",
            f"sequence {alignment.taxa[taxon]!r}, site {site + 1}",
        )
    return codes
