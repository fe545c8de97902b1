"""From a window's reads to its records."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.calling.assembly import assemble
from warploci.calling.blocks import find_blocks
from warploci.calling.candidates import ASSEMBLED, Candidates, find_candidates
from warploci.calling.events import LONGEST_INDEL, START, Observed, is_break, is_indel, observe
from warploci.calling.filters import failed_filters
from warploci.calling.fragments import prepare_fragments
from warploci.calling.haplotypes import build_haplotypes
from warploci.calling.packed import starts_of
from warploci.calling.ploidy import Ploidies
from warploci.calling.realignment import realign
from warploci.calling.regions import Members, Regions, find_members, find_regions
from warploci.calling.scores import score_reads
from warploci.calling.sites import Genotyper, call_sites, find_sites
from warploci.calling.tally import Tally
from warploci.calling.windows import MARGIN, Window
from warploci.device.select import Device
from warploci.formats.aligned_reads import SPARE_BASES, AlignedReads, joined
from warploci.formats.genome import Genome, N, Spans, mask_of
from warploci.formats.vcf_calls import Calls, block_lines, call_lines

_BATCH_ITEMS = 200_000  # reads of regions, and genotypes of their sites


class Setup(NamedTuple):
    """What all windows share. `limits` are those of the soft filters."""

    genome: Genome
    targets: Spans
    ploidies: Ploidies
    genotyper: Genotyper
    limits: dict[str, float]
    is_tallied: bool


class _Pileup(NamedTuple):
    """Positions count from `offset` on the genome. Assembled contigs follow the `sequenced` reads."""

    offset: int
    reference: NDArray[np.uint8]
    reads: AlignedReads
    sequenced: int
    observed: Observed
    candidates: Candidates

    def without_contigs(self) -> tuple[AlignedReads, Observed]:
        observed = self.observed._replace(counted=self.observed.counted[: self.sequenced])
        return self.reads._replace(table=self.reads.table[: self.sequenced]), observed


def _discover(
    reads: AlignedReads, offset: int, reference: NDArray[np.uint8], ploidies: NDArray[np.int64]
) -> _Pileup:
    """Assemble where the mapper had trouble, and realign the reads to all the indels found."""
    observed, count = observe(reads, reference), len(reads.table)
    candidates = find_candidates(reads, observed, ploidies)
    if len(breaks := candidates.events[is_break(candidates.events), START]):
        contigs = assemble(reads, observed, reference, breaks, ploidies)
        assembled = find_candidates(contigs, observe(contigs, reference), ploidies)
        indels = candidates.beside(assembled, len(reads.bases))
        reads = realign(joined(reads, contigs), observed, indels.chosen(is_indel(indels.events)), reference)
        observed = observe(reads, reference)
        candidates = find_candidates(reads, observed, ploidies)
    return _Pileup(offset, reference, reads, count, observed, candidates.chosen(~is_break(candidates.events)))


def _batches(regions: Regions, members: Members, genotypes: int) -> Iterator[tuple[Regions, Members]]:
    sizes = np.diff(members.starts)
    numbers = np.cumsum(sizes + genotypes * np.diff(regions.event_starts) // 10) // _BATCH_ITEMS
    for number in np.unique(numbers):
        first, stop = np.searchsorted(numbers, [number, number + 1])
        reads = members.reads[members.starts[first] : members.starts[stop]]
        yield regions.chosen(numbers == number), Members(reads, starts_of(sizes[first:stop]))


def _call(
    pileup: _Pileup, is_wanted: NDArray[np.bool_], setup: Setup, device: Device
) -> Iterator[tuple[Calls, list[list[str]]]]:
    offset, reference, reads, _, observed, candidates = pileup
    if not len(candidates.events):
        return
    regions = find_regions(candidates, reads.bases, reference)
    places, genotyper = find_sites(regions), setup.genotyper
    regions = regions.chosen(
        np.isin(np.arange(len(regions.cores)), places["region"][is_wanted[places["position"]]])
    )
    genotypes = genotyper.ploidies.shape[1] * genotyper.table.counts[-1, 2]
    for batch, members in _batches(regions, find_members(reads.unclipped(), regions.cores), genotypes):
        haplotypes = build_haplotypes(reads, observed, batch, members, reference)
        is_read = reads.table["sample"][members.reads] != ASSEMBLED
        members = Members(members.reads[is_read], starts_of(is_read)[members.starts])
        zones = setup.ploidies.zones_of(batch.cores + np.array([offset, offset - 1]))
        scores = score_reads(reads, batch, members, haplotypes, zones, genotyper.ploidies, device)
        places = find_sites(batch)
        places["zone"] = setup.ploidies.zones_of(places["position"] + offset)
        yield call_sites(places[is_wanted[places["position"]]], reads, reference, batch, scores, genotyper)


def _located(genome: Genome, places: NDArray[np.int64]) -> tuple[list[str], NDArray[np.int64]]:
    numbers, positions = genome.locate(places)
    return [genome.names[number] for number in numbers.tolist()], positions


def _block_lines(pileup: _Pileup, is_open: NDArray[np.bool_], setup: Setup) -> list[tuple[int, str]]:
    offset, reference = pileup[:2]
    ploidies = setup.ploidies.copies[setup.ploidies.zones_of(offset + np.arange(len(reference))), 0]
    blocks = find_blocks(*pileup.without_contigs(), reference, ploidies, is_open)
    starts = blocks.spans[:, 0]
    contigs, positions = _located(setup.genome, starts + offset)
    placed = blocks._replace(spans=blocks.spans + (positions - starts)[:, None])
    lines = block_lines(contigs, reference[starts].tobytes().decode(), placed)
    return list(zip(starts.tolist(), lines, strict=True))


def call_window(window: Window, setup: Setup, tally: Tally, device: Device) -> str:
    """The window's records. Its counts are added to `tally`."""
    genome, is_gvcf = setup.genome, setup.genotyper.is_gvcf
    offset, stop = window.start - MARGIN, window.stop + MARGIN
    is_target = mask_of(setup.targets, offset, stop + SPARE_BASES)
    is_owned = is_target.copy()
    is_owned[:MARGIN] = is_owned[window.stop - offset :] = False
    if not is_owned.any():
        return ""
    reads = prepare_fragments(window.reads, offset, stop - offset)
    reference = genome.letters(offset, stop + SPARE_BASES)
    pileup = _discover(reads, offset, reference, setup.ploidies.copies.max(axis=0))
    for has_copy, is_there in (
        setup.ploidies.presences(offset, stop + SPARE_BASES) if setup.is_tallied else ()
    ):
        tally.count_depths(*pileup.without_contigs(), is_there & is_owned & (reference != N), has_copy)
    is_wanted, is_open, records = is_owned.copy(), is_owned.copy(), []
    if is_gvcf:  # no block lies under a deletion, which may begin before the window
        is_wanted[MARGIN - LONGEST_INDEL : MARGIN] = is_target[MARGIN - LONGEST_INDEL : MARGIN]
    for calls, alleles in _call(pileup, is_wanted, setup, device):
        positions, filters = calls.sites["position"].tolist(), failed_filters(calls, setup.limits)
        contigs, calls.sites["position"] = _located(genome, calls.sites["position"] + offset)
        lines = call_lines(contigs, calls, alleles, ["."] * len(filters) if is_gvcf else filters)
        records += [
            (position, line) for position, line in zip(positions, lines, strict=True) if position >= MARGIN
        ]
        if setup.is_tallied:
            tally.count_calls(calls, alleles, np.array(filters) == "PASS")
        for position, spelled in zip(positions, alleles, strict=True) if is_gvcf else ():
            is_open[position : position + len(spelled[0])] = False
    if is_gvcf:
        records = sorted(records + _block_lines(pileup, is_open, setup), key=lambda record: record[0])
    return "".join(line for _, line in records)
