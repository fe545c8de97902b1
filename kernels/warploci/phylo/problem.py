"""Data and a model, put together in the form that the kernels read."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.alignments import read_alignment
from warploci.formats.output import StrPath
from warploci.phylo import spectrum
from warploci.phylo.models import Model, counted_frequencies, gamma_rates, parse_model
from warploci.phylo.patterns import DNA, PROTEIN, Patterns, likely_alphabet, patterns_of

_GAMMA_POINTS = 4096  # interpolating between so many gives every rate within 1e-6


@dataclass(frozen=True)
class Problem:
    patterns: Patterns
    model: Model
    note: str = ""  # what a reader of the results must know

    def process(self) -> spectrum.Process:
        model = self.model
        grid = np.geomspace(spectrum.SMALLEST_ALPHA, spectrum.LARGEST_ALPHA, _GAMMA_POINTS)
        rates = gamma_rates(grid if model.alpha is None else np.full(2, model.alpha), model.categories)
        allows = self.patterns.alphabet.allows.astype(float)
        return spectrum.Process(model.exchangeabilities, model.rate_classes, allows, rates)

    def parameters(self) -> NDArray:
        """The given values, and a neutral start for the others."""
        model = self.model
        values = np.zeros(spectrum.FREQUENCIES + model.states)
        rates = np.ones(model.rate_classes.max() + 1) if model.rates is None else model.rates
        invariant = 0.1 if model.invariant is None else model.invariant
        values[: spectrum.RATES] = model.alpha or 1.0, invariant, 1 - invariant
        values[spectrum.RATES : spectrum.RATES + len(rates)] = rates / rates.sum()
        values[spectrum.FREQUENCIES :] = 1 / model.states if model.frequencies is None else model.frequencies
        return values

    @property
    def conditioned_sites(self) -> float:
        """How many sites the ascertainment correction applies to."""
        return float(self.patterns.counts.sum()) if self.patterns.left_out else 0.0


def read_problem(alignment_path: StrPath, model_text: str | None, count_frequencies: bool = False) -> Problem:
    """With no model, GTR+G4 or LG+G4. `count_frequencies` counts them wherever the model leaves them open."""
    model = None if model_text is None else parse_model(model_text)
    alignment = read_alignment(alignment_path)
    if len(alignment.taxa) < 3:
        problem = f"has {len(alignment.taxa)} sequence(s), and an unrooted tree needs 3"
        raise InputError(alignment_path, problem, "Add sequences.")
    model = model or parse_model("LG+G4" if likely_alphabet(alignment) is PROTEIN else "GTR+G4")
    alphabet = DNA if model.states == DNA.states else PROTEIN
    patterns = patterns_of(alignment, alphabet)
    if model.frequencies is None and (model.counts_frequencies or count_frequencies):
        code_counts = np.bincount(
            alphabet.encode(alignment.characters).ravel(), minlength=len(alphabet.allows)
        )
        model = replace(model, frequencies=counted_frequencies(alphabet.allows, code_counts))
    return Problem(patterns.variable_only(alignment_path) if model.variable_only else patterns, model)
