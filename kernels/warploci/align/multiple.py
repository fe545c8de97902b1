"""Multiple alignment. Seeds that stand for all are aligned from all their pairs, and each of the rest is then
fitted to its nearest seeds, so the time grows only in step with the number of sequences.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import Pairer
from warploci.align.progressive import UNPLACED, align_all, match_columns
from warploci.align.scores import Subjects, cpu_only, residues_of
from warploci.align.scoring import DNA_MATRIX, load_scoring
from warploci.device.jit import kernel
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.formats.alphabets import looks_like_dna

LONGEST_SEQUENCE = 5000
_FEWEST_SEEDS, _MOST_SEEDS, _SEED_CELLS = 16, 160, 3e10
_SEEDS_BY_ROOT = 8  # times the square root of the number of sequences
_NEIGHBOURS, _SEQUENCES_A_TASK = 16, 100
_MOST_CELLS = 40_000_000
_GAP = ord("-")


def _choose_seeds(sequences: Subjects, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Each is drawn more likely the further it is from those before. Also the likeness [seed, sequence]."""
    own = np.add.reduceat(
        sequences.scoring.matrix.diagonal().clip(1)[sequences.codes], sequences.starts[:-1], dtype=np.int64
    )
    generator, seeds, likeness = (
        np.random.default_rng(0),
        np.zeros(count, np.intp),
        np.zeros((count, len(own)), np.float32),
    )
    # A fragment would be a poor seed.
    fitness, distances = (
        np.minimum(sequences.lengths / np.median(sequences.lengths), 1) ** 4,
        np.ones(len(own)),
    )
    for number in range(count):
        chances = fitness * (distances**4 + 1e-9)
        seeds[number] = seed = generator.choice(len(own), p=chances / chances.sum())
        likeness[number] = sequences.scores(sequences[seed]) / own
        fitness[seed], distances = 0, np.minimum(distances, np.maximum(1 - likeness[number], 0))
    order = np.argsort(seeds)
    return seeds[order], likeness[order]


@kernel(_nrt=False)
def _gather(pairings: Any, bounds: Any, firsts: Any, weights: Any, columns: Any, gains: Any) -> None:
    for number, first in enumerate(firsts):
        for pairing in pairings[bounds[number] : bounds[number + 1]]:
            gains[pairing.first, columns[first + pairing.second]] += weights[number] * pairing.probability


@kernel(_nrt=False)
def _measure_insertions(columns: Any, starts: Any, widths: Any) -> None:
    """The most residues that any sequence has unplaced after each column, and before the first."""
    for number in range(len(starts) - 1):
        slot, run = 0, 0
        for residue in range(starts[number], starts[number + 1]):
            if columns[residue] == UNPLACED:
                run += 1
            else:
                widths[slot] = max(widths[slot], run)
                slot, run = columns[residue] + 1, 0
        widths[slot] = max(widths[slot], run)


@kernel(_nrt=False)
def _spell(letters: Any, columns: Any, places: Any, lead: int, row: Any) -> None:
    """An insertion follows its column, but the one at the start ends at the first column of all."""
    at = lead
    for column in columns:
        if column != UNPLACED:
            break
        at -= 1
    for residue, column in enumerate(columns):
        at = at if column == UNPLACED else places[column]
        row[at], at = letters[residue], at + 1


def _place(sequences: Subjects, device: Device) -> NDArray[np.int32]:
    """Each residue's column among those of the seeds, or UNPLACED. `sequences` are in order of length."""
    count, typical = len(sequences.lengths), float(np.mean(sequences.lengths**2.0))
    wanted = int(
        np.clip(min(_SEEDS_BY_ROOT * count**0.5, (_SEED_CELLS / typical) ** 0.5), _FEWEST_SEEDS, _MOST_SEEDS)
    )
    # Each thread keeps a vector for each cell of its largest pair.
    device = Device(max(min(device.threads, _MOST_CELLS // int(sequences.lengths[-1]) ** 2), 1))
    if count <= wanted:
        return align_all(sequences, device)
    seeds, likeness = _choose_seeds(sequences, wanted)
    is_seed, columns = np.isin(np.arange(count), seeds), np.empty(sequences.starts[-1], np.int32)
    of_seeds = np.repeat(is_seed, sequences.lengths)
    starts = np.cumulative_sum(sequences.lengths[seeds], include_initial=True)
    columns[of_seeds] = align_all(Subjects(sequences.codes[of_seeds], starts, sequences.scoring), device)
    width, pairer = columns[of_seeds].max() + 1, Pairer(sequences)

    def fit(numbers: NDArray) -> None:
        nearest = np.argsort(-likeness[:, numbers], axis=0, kind="stable")[:_NEIGHBOURS].T
        for number, near in zip(numbers.tolist(), nearest, strict=True):
            gains, others = np.zeros((sequences.lengths[number], width), np.float32), seeds[near]
            _gather(
                *pairer.pair(number, others),
                sequences.starts[others],
                likeness[near, number] ** 2,
                columns,
                gains,
            )
            match_columns(gains, columns[sequences.starts[number] : sequences.starts[number + 1]])

    rest = np.flatnonzero(~is_seed)
    for _ in map_batches(
        fit, np.array_split(rest, 1 + len(rest) // _SEQUENCES_A_TASK), device, label="Adding sequences"
    ):
        pass
    return columns


def align_sequences(
    sequences: Iterable[str], *, device: str | Device = "auto", threads: int | None = None
) -> list[str]:
    """Proteins, or DNA or RNA, as rows of equal length with '-' for gaps, in the order and case given.

    The rows do not depend on that order, and equal sequences get equal rows.
    """
    given = residues_of(sequences, "sequence")
    distinct = sorted({each.upper() for each in given if each}, key=lambda letters: (len(letters), letters))
    if not distinct:
        return [""] * len(given)
    if len(distinct[-1]) > LONGEST_SEQUENCE:
        raise ValueError(f"a sequence has {len(distinct[-1]):,} residues, and may have {LONGEST_SEQUENCE:,}")
    letters, starts = np.frombuffer(b"".join(distinct), np.uint8), np.cumsum([0, *map(len, distinct)])
    scoring = load_scoring(DNA_MATRIX if looks_like_dna(letters) else "BLOSUM62")
    with use(cpu_only(device), threads) as chosen:
        columns = _place(Subjects(scoring.encode(letters), starts, scoring), chosen)
    insertions = np.zeros(columns.max() + 2, np.int64)
    _measure_insertions(columns, starts, insertions)
    places = np.cumsum(insertions + 1) - 1
    of_distinct = dict(zip(distinct, np.split(columns, starts[1:-1]), strict=True)) | {b"": columns[:0]}
    rows = []
    for each in given:
        row = np.full(places[-1], _GAP, np.uint8)
        _spell(np.frombuffer(each, np.uint8), of_distinct[each.upper()], places, insertions[0], row)
        rows.append(row.tobytes().decode())
    return rows
