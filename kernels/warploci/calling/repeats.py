"""Indels in tandem repeats. Polymerase slips there, so true and false changes of length are common."""

from typing import Any

from warploci.calling.genotyping import INDEL_DIVERSITY
from warploci.device.jit import subroutine

_LONGEST_UNIT = 6
# A repeat's diversity doubles with every so many bases past the shortest that slips, up to a plateau.
_SHORTEST_REPEAT, _DOUBLING_BASES, _MOST_DIVERSITY = 5, 1.5, 0.05
# The chance that PCR stutters in a sample at a repeat, against that repeat's diversity; and if it does, the
# share of molecules that gain, or that lose, a unit.
STUTTER_AGAINST_DIVERSITY, STUTTER_SHARE = 0.1, 0.1


@subroutine
def repeat_at(reference: Any, start: int, stop: int) -> tuple[int, float]:
    """The length of the unit that start:stop repeats, or 0, and the diversity of indels there."""
    for unit in range(1, min(_LONGEST_UNIT, (stop - start) // 2) + 1):
        position = start + unit
        while position < stop and reference[position] == reference[position - unit]:
            position += 1
        excess = stop - start - (unit - 1) - _SHORTEST_REPEAT
        if position == stop and excess > 0:
            return unit, min(INDEL_DIVERSITY * 2 ** (excess / _DOUBLING_BASES), _MOST_DIVERSITY)
    return 0, INDEL_DIVERSITY
