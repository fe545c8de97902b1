"""Faults in a sequence or its constraint that show without folding."""

import re

from warploci.rna.cells import SHORTEST_HAIRPIN
from warploci.rna.energies import PAIRS

BASE_LETTERS = b"ACGTUNRYKMSWBDHVXIacgtunrykmswbdhvxi"
_NO_BASE = re.compile(f"[^{BASE_LETTERS.decode()}]")


def check_bases(sequence: str) -> None:
    if odd := _NO_BASE.search(sequence):
        raise ValueError(f"{odd[0]!r} at {odd.start() + 1} is no base")


def check_constraint(sequence: str, constraint: str, span: int) -> None:
    """Raises a ValueError that names the place."""
    if len(constraint) != len(sequence):
        raise ValueError(f"the constraint has {len(constraint):,} marks for {len(sequence):,} bases")
    bases, opened = sequence.upper().replace("T", "U"), []
    for mark in re.finditer("[^.x|<>]", constraint):
        last = mark.start()
        if mark[0] == "(":
            opened.append(last)
        elif mark[0] != ")":
            raise ValueError(f"the constraint has {mark[0]!r} at {last + 1}, and may have . x | < > ( )")
        elif not opened:
            raise ValueError(f"the constraint's ')' at {last + 1} closes nothing")
        else:
            first = opened.pop()
            pair = f"the constraint pairs {bases[first]}{first + 1} with {bases[last]}{last + 1}"
            if bases[first] + bases[last] not in PAIRS:
                raise ValueError(f"{pair}, which cannot pair")
            if not SHORTEST_HAIRPIN < last - first < span:
                raise ValueError(
                    f"{pair}, which are too {'far apart for the span' if last - first >= span else 'close'}"
                )
    if opened:
        raise ValueError(f"the constraint's '(' at {opened[-1] + 1} is never closed")
