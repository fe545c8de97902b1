"""The events that the cohort shows too often for errors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import IS_ECHO, KEY, READ, SOURCE, Observed, position_of
from warploci.formats.aligned_reads import AlignedReads

ASSEMBLED = 1 << 30  # the sample of a read that is an assembled contig
LEAST_READS = 2
LEAST_SHARE_OF_A_COPY = 0.2  # of the reads that one chromosome copy is expected to give
# Single reads of different samples add up, but errors repeat in so large a share of a cohort's reads.
POOLED_ERROR_SHARE = 0.005


class Candidates(NamedTuple):
    """A row of `Observed.events` for each, in order, and the fragments that show it."""

    events: NDArray[np.int64]
    support: NDArray[np.int64]
    is_assembled: NDArray[np.bool_]

    def chosen(self, which: Any) -> "Candidates":
        return Candidates(*(column[which] for column in self))

    def beside(self, others: "Candidates", first_base: int) -> "Candidates":
        """Both sets, with `others` for those in both. Their reads' bases now begin at `first_base`."""
        both = Candidates(*map(np.concatenate, zip(others, self, strict=True)))  # type: ignore[arg-type]
        both.events[: len(others.events), SOURCE] += first_base
        return both.chosen(np.unique(both.events[:, KEY], return_index=True)[1])


def _depths(spans: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
    begun, ended = (np.searchsorted(np.sort(spans[:, side]), positions, "right") for side in (0, 1))
    return begun - ended


def find_candidates(reads: AlignedReads, observed: Observed, ploidies: NDArray[np.int64]) -> Candidates:
    """`ploidies` has each sample's highest. What assembly found needs no other support."""
    rows = np.flatnonzero(observed.events[:, IS_ECHO] == 0)
    rows = rows[np.argsort(observed.events[rows, KEY], kind="stable")]
    keys, all_samples = observed.events[rows, KEY], reads.table["sample"].astype(np.int64)
    samples = all_samples[observed.events[rows, READ]]
    is_repeated = np.diff(keys, prepend=-1) == 0
    is_kept = is_repeated | np.roll(is_repeated, -1) | (samples == ASSEMBLED)
    rows, keys, samples, is_new = rows[is_kept], keys[is_kept], samples[is_kept], ~is_repeated[is_kept]
    firsts = np.flatnonzero(is_new)

    runs = np.flatnonzero(is_new | (np.diff(samples, prepend=-1) != 0))
    counts, numbers, samples = np.diff(runs, append=len(keys)), np.cumsum(is_new)[runs] - 1, samples[runs]
    is_real, spans = samples != ASSEMBLED, observed.counted[: np.searchsorted(all_samples, ASSEMBLED)]
    # The samples are laid end to end on one axis, so that one search serves them all.
    depths = _depths(
        spans + (all_samples[: len(spans), None] << 32), position_of(keys[runs]) + (samples << 32)
    )
    share = LEAST_SHARE_OF_A_COPY / np.maximum(ploidies, 2).take(samples, mode="clip")
    credible = counts * (is_real & (counts >= share * depths))

    def total(values: NDArray) -> NDArray[np.int64]:
        return np.bincount(numbers, values, len(firsts)).astype(np.int64)

    errors = (POOLED_ERROR_SHARE * _depths(spans, position_of(keys[firsts]))).astype(np.int64)
    found = Candidates(observed.events[rows[firsts]], total(counts * is_real), total(~is_real) > 0)
    return found.chosen(
        (total(credible >= LEAST_READS) > 0) | (total(credible) >= LEAST_READS + errors) | found.is_assembled
    )
