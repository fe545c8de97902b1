"""A gVCF's blocks: how sure it is that one sample has the reference between its variants."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.calling.events import LEAST_BASE_QUALITY, Observed
from warploci.calling.fragments import scratch_places
from warploci.calling.genotyping import MOST_GQ
from warploci.device.jit import kernel
from warploci.formats.aligned_reads import UNALIGNED, AlignedReads, find_places
from warploci.formats.genome import N
from warploci.formats.read_stream import STEP
from warploci.formats.vcf_calls import Blocks

BANDS = (0, 1, 10, 20, 30, 40, 50, 60, MOST_GQ + 1)
_MOST_QUALITY, _GAP_QUALITY = 45, 30
_AGREES, _DIFFERS = range(2)


@kernel(_nrt=False)
def _pile_up(
    reads: Any, counted: Any, reference: Any, ploidies: Any, costs: Any, places: Any, piles: Any
) -> None:
    """piles[position] gets the depth, and then the Phred cost of each number of other copies."""
    for number in range(len(counted)):
        read, position = reads.table[number], counted[number, 0]
        find_places(read, reads.gaps, places)
        for base in range(read.first_aligned, read.stop_aligned):
            place = places[base - read.first_base]
            # A deleted base speaks against the reference, as does the one before a gap.
            while position <= place and position < counted[number, 1]:
                after = places[base + 1 - read.first_base] if base + 1 < read.stop_aligned else place + 1
                if position < place or after == UNALIGNED or after > place + 1:
                    kind, quality = _DIFFERS, _GAP_QUALITY
                else:
                    kind, quality = int(reads.bases[base] != reference[place]), reads.qualities[base]
                quality = min(quality, read.mapping_quality, _MOST_QUALITY)
                if quality >= LEAST_BASE_QUALITY and reads.bases[base] != N and reference[position] != N:
                    piles[position, 0] += 1
                    for copies in range(ploidies[position] + 1):
                        piles[position, 1 + copies] += costs[ploidies[position], kind, quality, copies]
                position += 1


def _costs(highest: int) -> NDArray[np.float32]:
    """In Phred, by ploidy, _AGREES or _DIFFERS, base quality and copies of another allele."""
    ploidies, errors = (
        np.arange(highest + 1)[:, None, None],
        10 ** (np.arange(_MOST_QUALITY + 1)[:, None] / -10),
    )
    other = np.minimum(np.arange(highest + 1) / np.maximum(ploidies, 1), 1)
    chances = [share * (1 - errors) + (1 - share) * errors / 3 for share in (1 - other, other)]
    return (-10 * np.log10(np.maximum(np.stack(chances, axis=1), 1e-9))).astype(np.float32)


def find_blocks(
    reads: AlignedReads,
    observed: Observed,
    reference: NDArray[np.uint8],
    ploidies: NDArray[np.int64],
    is_open: NDArray[np.bool_],
) -> Blocks:
    """The blocks over the `is_open` positions. They end at multiples of STEP, so windows do not show."""
    highest = int(ploidies.max())
    piles = np.zeros((len(reference), highest + 2), np.float32)
    _pile_up(reads, observed.counted, reference, ploidies, _costs(highest), scratch_places(reads), piles)
    positions = np.flatnonzero(is_open & (ploidies > 0))
    depths, ploidies = piles[positions, 0].astype(np.int64), ploidies[positions]
    # Where the reference is not the best, no genotype is claimed to be better: that takes a variant's record.
    likelihoods = np.rint(np.maximum(piles[positions, 1:] - piles[positions, 1:2], 0)).astype(np.int64)
    qualities = np.minimum(likelihoods[:, 1:2].sum(axis=1), MOST_GQ)
    kinds = (ploidies * 2 + (depths > 0)) * len(BANDS) + np.searchsorted(BANDS, qualities, "right")
    firsts = np.flatnonzero(
        (np.diff(kinds, prepend=-1) != 0) | (np.diff(positions, prepend=-1) != 1) | (positions % STEP == 0)
    )
    lengths = np.diff(firsts, append=len(positions))
    return Blocks(
        np.stack([positions[firsts], positions[firsts] + lengths], axis=1),
        np.rint(np.add.reduceat(depths, firsts) / lengths).astype(np.int64),
        np.minimum.reduceat(depths, firsts),
        np.minimum.reduceat(qualities, firsts),
        np.where(
            np.arange(highest + 1) <= ploidies[firsts, None], np.minimum.reduceat(likelihoods, firsts), -1
        ),
    )
