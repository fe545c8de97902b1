"""What searching and aligning cost."""

from warploci.device.costs import READING, Ceiling, Cost

CELLS = Ceiling("Smith-Waterman cells", 7e10, 4e12)
_PARSING = Ceiling("parsing FASTA", 1.5e8, is_serial=True)
_LAYING_OUT = Ceiling("laying out the subjects", 7e8, 3e9)
_TRACING = Ceiling("aligning the hits", 7e3)
_PAIRING, _CHOOSING = Ceiling("pairing residues", 2e9, 1e11), Ceiling("choosing seeds", 5e10, 3e12)
WINDOW = 500  # of a long sequence that is aligned in parts
_FEWEST_SEEDS, _MOST_SEEDS, _SEED_CELLS = 16, 128, 2e10
FEWEST_FOR_CARD = 2000  # sequences, for a window to be worth a card's while
_BYTES_A_HIT, _BYTES_A_LETTER_HELD = 600, 7


def of_preparing(letters: float, longest: float) -> Cost:
    return Cost({_PARSING: letters}, _BYTES_A_LETTER_HELD * max(longest, 4e6))


def of_scan(rows: float, letters: float) -> Cost:
    """Queries of so many `rows` in all against so many `letters`."""
    return Cost(
        {CELLS: rows * letters, _LAYING_OUT: letters, READING: letters},
        100 * rows + min(2 * letters, 1e8),
        2e7,
    )


def of_hits(hits: float, longest: float) -> Cost:
    """Each thread may hold a subject, which matters for chromosomes."""
    return Cost({_TRACING: hits}, _BYTES_A_HIT * hits + 4 * longest, 1e7 + 2 * longest)


def seed_count(count: int, cells: float) -> int:
    """Of a multiple alignment. `cells` are those of a typical pair."""
    return int(min(count, max(min((_SEED_CELLS / cells) ** 0.5, _MOST_SEEDS), _FEWEST_SEEDS)))


def of_aligning(count: int, length: float) -> Cost:
    """The part of a multiple alignment that a card could take."""
    if length > 2 * WINDOW and count < FEWEST_FOR_CARD:
        count = 0
    seeds = seed_count(count, cells := max(length * min(length, 2 * WINDOW), 1))
    return Cost({_PAIRING: cells * (seeds**2 / 2 + count), _CHOOSING: cells * seeds * count})
