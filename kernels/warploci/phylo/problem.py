"""Data and their models."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from warploci.errors import InputError, suggest
from warploci.formats.alignments import Alignment, read_alignment
from warploci.formats.output import StrPath
from warploci.formats.partitions import Subset, read_partitions
from warploci.phylo.models import Model, counted_frequencies, looks_like_model, parse_model
from warploci.phylo.patterns import (
    DNA,
    PROTEIN,
    Alphabet,
    Patterns,
    check_alphabet,
    likely_alphabet,
    unique_patterns,
)

logger = logging.getLogger(__name__)

MOST_TAXA, MOST_PARTITIONS = 20_000, 2000
Models = str | Mapping[str, str] | None  # for all sites, or by partition


class Partition(NamedTuple):
    patterns: Patterns
    model: Model
    sites: int = 1
    name: str = ""


@dataclass(frozen=True)
class Problem:
    """All partitions have the same taxa and alphabet."""

    partitions: list[Partition]
    note: str = ""  # what a reader of the results must know

    @property
    def taxa(self) -> list[str]:
        return self.partitions[0].patterns.taxa

    @property
    def alphabet(self) -> Alphabet:
        return self.partitions[0].patterns.alphabet

    @property
    def categories(self) -> int:
        return max(part.model.categories for part in self.partitions)

    @property
    def description(self) -> str:
        if len(self.partitions) > 1:
            return f"{len(self.partitions)} partitions"
        return "SNPs" if self.note else self.partitions[0].model.text

    @property
    def pattern_count(self) -> int:
        return sum(len(part.patterns.counts) for part in self.partitions)


def check_size(source: StrPath, taxa: int) -> None:
    if not 3 <= taxa <= MOST_TAXA:
        problem = f"has {taxa:,} sequence(s), and a tree takes 3 to {MOST_TAXA:,}"
        raise InputError(source, problem, "Add sequences." if taxa < 3 else "Choose fewer.")


def _models(subsets: list[Subset], given: Models, alignment: Alignment, source: StrPath) -> list[Model]:
    """A model that is given holds over the one in the file of partitions."""
    names = [subset.name for subset in subsets]
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    for name in by_name.keys() - set(names):
        remedy = suggest(name, names) if names[0] else "Give `partitions`, or one model for all sites."
        raise InputError(source, f"has no partition {name!r}", remedy, "model")
    default = "LG+G4" if likely_alphabet(alignment) is PROTEIN else "GTR+G4"
    texts = [by_name.get(subset.name) or subset.model or default for subset in subsets]
    parsed = {text: parse_model(text) for text in dict.fromkeys(texts)}
    if len({model.states for model in parsed.values()}) > 1:
        raise InputError(
            source, "has models for DNA and for protein", "Analyse one kind of sequence at a time."
        )
    if len({model.categories for model in parsed.values()} - {1}) > 1:
        raise InputError(source, "has models with different numbers of rate categories", "Use +G4 in each.")
    return [parsed[text] for text in texts]


def read_problem(
    alignment_path: StrPath,
    models: Models,
    partitions: StrPath | None = None,
    count_frequencies: bool = False,
) -> Problem:
    """With no model, GTR+G4 or LG+G4. `count_frequencies` counts them wherever a model leaves them open."""
    alignment = read_alignment(alignment_path, warns_of_sets=partitions is None)
    check_size(alignment_path, len(alignment.taxa))
    sites = alignment.characters.shape[1]
    subsets = (
        [Subset("", np.arange(sites), None)]
        if partitions is None
        else read_partitions(partitions, sites, looks_like_model)
    )
    if len(subsets) > MOST_PARTITIONS:
        raise InputError(
            partitions, f"has {len(subsets):,} partitions", f"Merge them into {MOST_PARTITIONS:,} or fewer."
        )
    parsed, found = _models(subsets, models, alignment, partitions or alignment_path), []
    alphabet = DNA if parsed[0].states == DNA.states else PROTEIN
    all_codes = check_alphabet(alignment, alphabet)
    for subset, model in zip(subsets, parsed, strict=True):
        codes = all_codes[:, subset.sites]
        patterns = unique_patterns(alignment.taxa, alphabet, codes)
        if model.frequencies is None and (model.counts_frequencies or count_frequencies):
            code_counts = np.bincount(codes.ravel(), minlength=len(alphabet.allows))
            model = replace(model, frequencies=counted_frequencies(alphabet.allows, code_counts))
        if model.variable_only:
            patterns = patterns.variable_only(f"{alignment_path} {subset.name}".strip())
        found.append(Partition(patterns, model, len(subset.sites), subset.name))
        if partitions is not None:
            logger.info(
                "Partition %d, %s: %d sites, %s", len(found), subset.name, len(subset.sites), model.text
            )
    return Problem(found)
