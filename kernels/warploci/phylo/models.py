"""Substitution models, written as in IQ-TREE: "GTR+G4", "LG+I{0.2}+G4{0.8}"."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, suggest
from warploci.formats.paml import read_paml
from warploci.phylo.layout import MOST_CATEGORIES

# Which of AC, AG, AT, CG, CT and GT share a rate, and whether the base frequencies are equal.
_DNA_MODELS = {
    "JC": ("000000", True), "F81": ("000000", False), "K80": ("010010", True), "HKY": ("010010", False),
    "TNe": ("010020", True), "TN": ("010020", False), "K81": ("012210", True), "K81u": ("012210", False),
    "TPM2": ("010212", True), "TPM2u": ("010212", False), "TPM3": ("012012", True),
    "TPM3u": ("012012", False), "TIMe": ("012230", True), "TIM": ("012230", False),
    "TIM2e": ("010232", True), "TIM2": ("010232", False), "TIM3e": ("012032", True),
    "TIM3": ("012032", False), "TVMe": ("012314", True), "TVM": ("012314", False),
    "SYM": ("012345", True), "GTR": ("012345", False),
}  # fmt: skip
# As RAxML-NG, PartitionFinder and others spell them.
_DNA_SYNONYMS = {
    "JC69": "JC", "K2P": "K80", "HKY85": "HKY", "TN93": "TN", "TrN": "TN", "TN93ef": "TNe", "TrNef": "TNe",
    "K3P": "K81", "TPM1": "K81", "K3Pu": "K81u", "K81uf": "K81u", "TPM1uf": "K81u", "TPM2uf": "TPM2u",
    "TPM3uf": "TPM3u", "TIMef": "TIMe", "TIM1uf": "TIM", "TIM2uf": "TIM2", "TIM3uf": "TIM3", "TVMef": "TVMe",
}  # fmt: skip
_MATRICES = Path(__file__).with_name("matrices")
_PROTEIN_MODELS = ["Poisson", "Dayhoff", "JTT", "WAG", "LG", "mtREV", "mtMam", "cpREV"]
_TERM = re.compile(r"([^{}+]+)(?:\{([^{}]*)\})?\s*(?:\+(?=.)|$)")
_TERM_SYNONYMS = {"FC": "F", "FE": "FQ", "X": "FO", "IO": "I", "IU": "I", "G4M": "G4", "ASC_LEWIS": "ASC"}
_SMALLEST_FREQUENCY = 1e-4


class Matrix(NamedTuple):
    name: str
    exchangeabilities: NDArray  # [state, state]
    frequencies: NDArray


@dataclass
class Model:
    """A reversible model. A value of None is not given: it is a parameter to sample."""

    text: str
    matrices: list[Matrix]  # one, or several to choose from
    rate_classes: NDArray  # [state, state]
    rates: NDArray | None = field(default_factory=lambda: np.ones(1))  # one for each class
    frequencies: NDArray | None = None
    counts_frequencies: bool = False
    follows_matrix: bool = False  # the frequencies are those of whichever matrix is chosen
    categories: int = 1
    alpha: float | None = 1.0
    invariant: float | None = 0.0
    variable_only: bool = False

    @property
    def states(self) -> int:
        return len(self.rate_classes)

    @property
    def exchangeabilities(self) -> NDArray:
        return self.matrices[0].exchangeabilities

    @property
    def matrix_files(self) -> list[str]:
        return [each.name for each in self.matrices if each.name not in (*_DNA_MODELS, *_PROTEIN_MODELS)]

    def refuse(self, problem: str, remedy: str) -> InputError:
        return InputError(f"Model {self.text!r}", problem, remedy)


def _numbers(model: Model, name: str, text: str, count: int) -> NDArray:
    try:
        values = np.array(re.split(r"[,/\s]+", text.strip()), float)
    except ValueError:
        values = np.array([np.nan])
    if len(values) != count or not (np.isfinite(values) & (values >= 0)).all():
        raise model.refuse(f"{name} takes {count} number(s), none negative, not {{{text}}}", "Correct them.")
    return values


def _protein_matrix(text: str, name: str, choices: list[str]) -> Matrix:
    choice = {choice.lower(): choice for choice in _PROTEIN_MODELS}.get(name.lower())
    if choice == "Poisson":
        return Matrix(choice, 1 - np.eye(20), np.full(20, 0.05))
    if choice is None and not Path(name).is_file():
        raise InputError(
            f"Model {text!r}", f"{name!r} is neither a known model nor a PAML file", suggest(name, choices)
        )
    return Matrix(choice or name, *read_paml(_MATRICES / f"{choice}.txt" if choice else name))


def _base_model(text: str, name: str, values: str | None) -> Model:
    choices = ["GTR", *_PROTEIN_MODELS, "mixed", *_DNA_MODELS]  # an error lists only the first
    known = {choice: choice for choice in choices} | _DNA_SYNONYMS
    choice = {spelling.lower(): choice for spelling, choice in known.items()}.get(name.lower())
    if choice in _DNA_MODELS:
        sharing, is_equal = _DNA_MODELS[choice]
        classes = np.zeros((4, 4), np.int64)
        classes[np.triu_indices(4, 1)] = list(map(int, sharing))
        count = classes.max() + 1
        model = Model(
            text,
            [Matrix(choice, 1 - np.eye(4), np.full(4, 0.25))],
            classes + classes.T,
            np.ones(1) if count == 1 else None,
        )
        model.frequencies = np.full(4, 0.25) if is_equal else None
        if values is not None and values.count("/") == count - 1 > 0:  # RAxML-NG writes every class
            model.rates = _numbers(model, name, values, count)
            if not model.rates.any():
                raise model.refuse("all its rates are 0", "Correct them.")
        elif values is not None:  # the class of GT has rate 1
            model.rates = np.insert(_numbers(model, name, values, count - 1), int(sharing[-1]), 1.0)
        return model
    if choice == "mixed":
        names = re.split(r"[,/\s]+", values.strip()) if values else _PROTEIN_MODELS
        matrices = {
            matrix.name: matrix for matrix in (_protein_matrix(text, each, _PROTEIN_MODELS) for each in names)
        }
        return Model(text, list(matrices.values()), np.zeros((20, 20), np.int64), follows_matrix=True)
    matrix = _protein_matrix(text, name, choices)
    model = Model(text, [matrix], np.zeros((20, 20), np.int64), frequencies=matrix.frequencies)
    if values is not None:
        raise model.refuse(f"{name} takes no numbers", "Remove the braces.")
    return model


def _add_term(model: Model, name: str, values: str | None) -> None:
    model.follows_matrix &= not name.startswith("F")
    if gamma := re.fullmatch(r"G(\d*)", name):
        model.categories = int(gamma[1] or 4)
        model.alpha = None if values is None else _numbers(model, "+G", values, 1)[0]
        if not 2 <= model.categories <= MOST_CATEGORIES or model.alpha == 0:
            raise model.refuse(f"+G needs 2 to {MOST_CATEGORIES} categories and a shape above 0", "Try +G4.")
    elif name == "I":
        model.invariant = None if values is None else _numbers(model, "+I", values, 1)[0]
        if model.invariant is not None and model.invariant >= 1:
            raise model.refuse("the share of invariant sites must be below 1", "Write 20% as +I{0.2}.")
    elif name in ("F", "FU") and values is not None:
        given = _numbers(model, "+F", values, model.states)
        if abs(given.sum() - 1) > 0.02 or not given.all():
            raise model.refuse("the frequencies must be above 0 and sum to 1", "Correct them.")
        model.frequencies = given / given.sum()
    elif name in ("F", "FO", "FQ") and values is None:
        model.frequencies = np.full(model.states, 1 / model.states) if name == "FQ" else None
        model.counts_frequencies = name == "F"
    elif name == "ASC" and values is None:
        model.variable_only = True
    else:
        raise model.refuse(f"+{name} is not supported as written", "Use +G, +I, +F, +FO, +FQ or +ASC.")


def parse_model(text: str) -> Model:
    """The model that a string describes."""
    if old_style := re.fullmatch(rf"({'|'.join(_PROTEIN_MODELS)})([FX])", text, re.IGNORECASE):  # RAxML 8
        text = old_style[1] + ("+F" if old_style[2] in "Ff" else "+FO")
    matches = list(_TERM.finditer(text))
    if not matches or "".join(match[0] for match in matches) != text:
        raise InputError(f"Model {text!r}", "cannot be read", "Write it like GTR+G4 or LG+I{0.2}+G4{0.8}.")
    model = _base_model(text, matches[0][1].strip(), matches[0][2])
    written = [(match[1].strip().upper(), match[2]) for match in matches[1:]]
    terms = [(_TERM_SYNONYMS.get(name, name), values) for name, values in written]
    for name, values in terms:
        _add_term(model, name, values)
    if len({name[0] for name, _ in terms}) < len(terms):
        raise model.refuse("sets the same thing twice", "Keep one each of +G, +I and +F.")
    if model.variable_only and model.invariant != 0:
        raise model.refuse("+ASC rules out the invariant sites that +I adds", "Keep one of the two.")
    return model


def looks_like_model(text: str) -> bool:
    """Whether it is a model, or has the marks of one, so that a mistyped model is still reported."""
    try:
        return bool({"+", "{"} & set(text) or parse_model(text))
    except InputError:
        return False


def counted_frequencies(allows: NDArray, code_counts: NDArray) -> NDArray:
    """Frequencies of the states, with ambiguous characters shared out in eight rounds as IQ-TREE does."""
    frequencies = np.full(allows.shape[1], 1 / allows.shape[1])
    for _ in range(8 if code_counts.any() else 0):
        frequencies = frequencies * ((code_counts / np.maximum(allows @ frequencies, 1e-300)) @ allows)
        frequencies /= frequencies.sum()
    frequencies = np.maximum(frequencies, _SMALLEST_FREQUENCY)
    frequencies[frequencies.argmax()] += 1 - frequencies.sum()
    return frequencies


def gamma_rates(alpha: NDArray, categories: int) -> NDArray:
    """[alpha, category]: mean rates of equally likely parts of a gamma (Yang, J Mol Evol 39:306, 1994)."""
    if categories == 1:
        return np.ones((len(alpha), 1))
    from scipy.special import gammainc, gammaincinv  # slow to import, and needed for +G only

    bounds = gammaincinv(alpha[:, None], np.linspace(0, 1, categories + 1))
    return np.diff(gammainc(alpha[:, None] + 1, bounds)) * categories
