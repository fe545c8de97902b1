"""What calling counts for each sample on its way. Tallies of parts of the genome add up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import Observed
from warploci.formats.aligned_reads import AlignedReads
from warploci.formats.read_stream import ReadCounts
from warploci.formats.vcf_calls import Calls

DEEPEST = 1000
SITES, UNCALLED, HETEROZYGOUS, HOMOZYGOUS, TRANSITIONS, TRANSVERSIONS, INDELS = range(7)
_TRANSITIONS = {"AG", "GA", "CT", "TC"}
_QUALITIES = 100


class Tally(NamedTuple):
    """By sample.

    Attributes
    ----------
    reads, cycles
        As in `ReadCounts`.
    depths, bases
        The positions with each depth up to DEEPEST, and the sum of their depths.
    calls, qualities
        At sites that pass the filters: SITES, UNCALLED and so on, and the genotypes with each GQ.
    """

    reads: NDArray[np.int64]
    cycles: NDArray[np.int64]
    depths: NDArray[np.int64]
    bases: NDArray[np.int64]
    calls: NDArray[np.int64]
    qualities: NDArray[np.int64]

    @staticmethod
    def zeros(samples: int) -> "Tally":
        shapes = ((samples, DEEPEST + 1), samples, (samples, INDELS + 1), (samples, _QUALITIES))
        return Tally(*ReadCounts.zeros(samples), *(np.zeros(shape, np.int64) for shape in shapes))

    def add(self, other: "Tally") -> None:
        for total, part in zip(self, other, strict=True):
            total += part

    def count_depths(
        self,
        reads: AlignedReads,
        observed: Observed,
        is_counted: NDArray[np.bool_],
        has_copy: NDArray[np.bool_],
    ) -> None:
        """By a sweep over the reads' ends, as a table of samples by positions could be huge and empty."""
        samples, weights = reads.table["sample"].astype(np.int64), reads.table["stands_for"]
        weights = weights * has_copy[samples]
        ends = (observed.counted + (samples[:, None] << 32)).T.ravel()
        order = np.argsort(ends, kind="stable")
        ends, depths = ends[order], np.cumsum(np.concatenate([weights, -weights])[order])[:-1]
        before = np.cumulative_sum(is_counted, include_initial=True)
        lengths, samples = np.diff(before[ends & 0xFFFFFFFF]) * (depths > 0), ends[:-1] >> 32
        np.add.at(self.depths.reshape(-1), samples * (DEEPEST + 1) + np.minimum(depths, DEEPEST), lengths)
        np.add.at(self.bases, samples, lengths * depths)
        covered = np.bincount(samples, lengths, len(self.bases)).astype(np.int64)
        self.depths[:, 0] += before[-1] * has_copy - covered

    def count_calls(self, calls: Calls, alleles: list[list[str]], is_counted: NDArray[np.bool_]) -> None:
        copies, ploidies, is_snp = (
            calls.copies[is_counted],
            calls.ploidies[is_counted],
            calls.sites["is_snp"][is_counted],
        )
        is_transition = np.zeros((len(alleles), 1, calls.copies.shape[2]), bool)
        for site, spelled in enumerate(alleles):
            is_transition[site, 0, : len(spelled)] = [
                spelled[0] + allele in _TRANSITIONS for allele in spelled
            ]
        has, most = copies[:, :, 1:] > 0, copies.max(axis=2)
        transitions = (has & is_transition[is_counted, :, 1:]).sum(axis=2)
        by_site = (
            ploidies > 0,
            (ploidies > 0) & (most == 0),
            (most > 0) & (most < ploidies),
            (most > 0) & (most == ploidies) & (copies[:, :, 0] == 0),
            transitions,
            has.sum(axis=2) * is_snp[:, None] - transitions,
            has.sum(axis=2) * ~is_snp[:, None],
        )
        self.calls[:] += np.stack([counts.sum(axis=0) for counts in by_site], axis=1)
        sites, samples = np.nonzero(most)
        np.add.at(
            self.qualities.reshape(-1), samples * _QUALITIES + calls.qualities[is_counted][sites, samples], 1
        )
