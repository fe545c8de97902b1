"""The statistics that people filter sites on, on the scales that GATK gives them."""

import math
from typing import Any

from warploci.calling.evidence import ELSEWHERE
from warploci.calling.regions import sample_stop
from warploci.device.jit import subroutine
from warploci.formats.aligned_reads import base_at

_MOST_FOR_FISHER = 400  # a larger table is scaled down to half of this, or any slight bias would count
_MOST_FOR_RANKS = 200  # likewise, Z is scaled to so many reads
_FARTHEST_END = 250
RANKED = 3  # mapping quality, distance from the read's end, and base quality


@subroutine
def _log_table_chance(corner: int, top: int, left: int, total: int) -> float:
    cells = (corner, top - corner, left - corner, total - top - left + corner)
    return -(
        math.lgamma(cells[0] + 1)
        + math.lgamma(cells[1] + 1)
        + math.lgamma(cells[2] + 1)
        + math.lgamma(cells[3] + 1)
    )


@subroutine
def fisher_strand(a: int, b: int, c: int, d: int) -> float:
    """The Phred-scaled p-value of Fisher's two-sided test on the table [[a, b], [c, d]]."""
    total = a + b + c + d
    if total > _MOST_FOR_FISHER:
        scale = _MOST_FOR_FISHER / 2 / total
        a, b, c, d = int(a * scale), int(b * scale), int(c * scale), int(d * scale)
    top, left, total, tail, whole = a + b, a + c, a + b + c + d, 0.0, 0.0
    seen = _log_table_chance(a, top, left, total)
    for corner in range(max(0, top + left - total), min(top, left) + 1):
        ratio = math.exp(_log_table_chance(corner, top, left, total) - seen)
        tail, whole = tail + ratio * (ratio <= 1 + 1e-7), whole + ratio
    return 10 * math.log10(whole / tail)


@subroutine
def strand_odds_ratio(a: int, b: int, c: int, d: int) -> float:
    """Of the forward and reverse reads of the reference, and then those of the other alleles."""
    ratio = (a + 1) * (d + 1) / ((b + 1) * (c + 1))
    return math.log(
        (ratio + 1 / ratio) * (min(a, b) + 1) / (max(a, b) + 1) * (max(c, d) + 1) / (min(c, d) + 1)
    )


@subroutine
def rank_sum_z(values: Any, is_alternate: Any) -> float:
    """Mann and Whitney's Z with ties, negative if the alternate reads' values are lower."""
    count, alternates, wins, ties = len(values), 0, 0.0, 0.0
    for n in range(count):
        lower = equal = 0
        for other in values:
            lower, equal = lower + (other < values[n]), equal + (other == values[n])
        ties, alternates = ties + equal * equal - 1, alternates + is_alternate[n]
        wins += is_alternate[n] * (lower + equal / 2 - count / 2)
    variance = alternates * (count - alternates) / 12 * (count + 1 - ties / (count * (count - 1)))
    return wins / math.sqrt(variance) if variance > 1e-9 else 0.0


@subroutine
def annotate(reads: Any, members: Any, favoured: Any, position: int, values: Any, site: Any) -> None:
    """Fill in the site's statistics from its region's reads. `values` is scratch space of RANKED + 1 rows."""
    reference = reference_reverse = alternate = alternate_reverse = squares = present = compared = first = 0
    mapping = distance = quality = 0.0
    while first < len(members):
        stop, count, before = sample_stop(reads.table, members, first), 0, alternate
        for n in range(first, stop):
            read = reads.table[members[n]]
            if favoured[n] != ELSEWHERE:
                squares, present = squares + read.mapping_quality**2, present + 1
            if favoured[n] == 0:
                reference, reference_reverse = reference + 1, reference_reverse + read.is_reverse
            elif favoured[n] > 0:
                alternate, alternate_reverse = alternate + 1, alternate_reverse + read.is_reverse
        for n in range(first, stop if alternate > before else first):
            if favoured[n] >= 0:
                read = reads.table[members[n]]
                base = min(base_at(read, reads.gaps, position), read.stop_base - 1)
                values[0, count], values[2, count] = read.mapping_quality, reads.qualities[base]
                values[1, count] = min(base - read.first_base, read.stop_base - 1 - base, _FARTHEST_END)
                values[RANKED, count], count = favoured[n] > 0, count + 1
        # Samples are compared within themselves, so that Z does not grow with the cohort.
        if count > alternate - before:
            thinned = math.sqrt(min(_MOST_FOR_RANKS / count, 1.0))
            mapping += thinned * rank_sum_z(values[0, :count], values[RANKED])
            distance += thinned * rank_sum_z(values[1, :count], values[RANKED])
            quality += thinned * rank_sum_z(values[2, :count], values[RANKED])
            compared += 1
        first = stop
    strands = (
        reference - reference_reverse,
        reference_reverse,
        alternate - alternate_reverse,
        alternate_reverse,
    )
    site.FS, site.SOR, site.MQ = (
        fisher_strand(*strands),
        strand_odds_ratio(*strands),
        math.sqrt(squares / present),
    )
    scale = 1 / compared if compared else math.nan
    site.MQRankSum, site.ReadPosRankSum, site.BaseQRankSum = (
        mapping * scale,
        distance * scale,
        quality * scale,
    )
