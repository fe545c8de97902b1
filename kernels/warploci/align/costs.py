"""What a search costs."""

from warploci.device.costs import READING, Ceiling, Cost

CELLS = Ceiling("Smith-Waterman cells", 5.5e10, 4e12)
_PARSING = Ceiling("parsing FASTA", 1.5e8, is_serial=True)
_LAYING_OUT = Ceiling("laying out the subjects", 7e8, 3e9)
_TRACING = Ceiling("aligning the hits", 7e3)
_BYTES_A_HIT, _BYTES_A_LETTER_HELD = 600, 7


def of_preparing(letters: float, longest: float) -> Cost:
    return Cost({_PARSING: letters}, _BYTES_A_LETTER_HELD * max(longest, 1e7))


def of_scan(rows: float, letters: float) -> Cost:
    """Queries of so many `rows` in all against so many `letters`."""
    return Cost(
        {CELLS: rows * letters, _LAYING_OUT: letters, READING: letters},
        100 * rows + min(2 * letters, 5e7),
        2e7,
    )


def of_hits(hits: float, longest: float) -> Cost:
    """Each thread may hold a subject, which matters for chromosomes."""
    return Cost({_TRACING: hits}, _BYTES_A_HIT * hits + 4 * longest, 1e7 + 2 * longest)
