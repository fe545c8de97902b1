"""Transcripts, proteins or metabolites as the predictors of a scan: a row a sample, a column a feature."""

from dataclasses import replace
from typing import Any

import numpy as np

from warploci.errors import InputError
from warploci.formats.genotypes import ArrayStore, Genotypes, marker_table
from warploci.formats.phenotypes import match_samples


def as_predictors(records: Any, source: str) -> Genotypes:
    """From a table with a row for each sample, held as `Phenotypes` or the like."""
    names = [name for name in records.names if name != records.id_column and name.upper() != "FID"]
    if not names:
        raise InputError(source, "has no column but the IDs", "Give it a column for each predictor.")
    values = np.array([records.numbers(name) for name in names])
    # A shift changes no test, and leaves float32's digits for what varies.
    values -= np.nansum(values, axis=1, keepdims=True) / np.maximum(
        (~np.isnan(values)).sum(axis=1, keepdims=True), 1
    )
    table = marker_table(len(names), marker=names)
    return replace(
        Genotypes.whole(records.ids, table, ArrayStore(values.astype(np.float32)), source),
        are_measurements=True,
    )


def aligned(predictors: Genotypes, cohort: Genotypes) -> tuple[Genotypes, Genotypes, Any]:
    """Both on their shared samples, in the cohort's order; and those samples' indexes in the cohort."""
    places = match_samples(
        predictors.samples, cohort.samples, predictors.source, cohort.source, removed=cohort.removed_samples
    )
    order = np.flatnonzero(places >= 0)[np.argsort(places[places >= 0])]
    store = ArrayStore(np.ascontiguousarray(predictors.dosages()[:, order]))
    reordered = Genotypes.whole(predictors.samples[order], predictors.markers, store, predictors.source)
    return replace(reordered, are_measurements=True), cohort.subset(samples=places[order]), places[order]
