"""Multiple alignment: choosing the model and the method, and spelling the rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import UNPLACED
from warploci.align.profiles import Model, model_of
from warploci.align.scores import Subjects, residues_of
from warploci.align.scoring import DNA_MATRIX, PADDING, Scoring, load_scoring
from warploci.align.seeds import place_by_seeds
from warploci.align.statistics import match_odds
from warploci.align.windows import WINDOW, cut_into_windows
from warploci.device.jit import kernel
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.formats.alphabets import looks_like_dna

LONGEST_SEQUENCE = 1_000_000
_MOST_CELLS, _LONGEST_WHOLE = 25_000_000, 65_535  # of a pair that is not cut into windows
_ALL_SEEDS, _FEWEST_SEEDS, _USUAL_SEEDS, _MOST_SEEDS = 160, 16, 80, 160
_SEED_CELLS = 2e10
_SECONDS_A_CELL, _SECONDS_A_SEED = 4e-10, 2e-11
_LETTERS_AT_A_TIME = 1 << 22
_GAP = ord("-")


@cache
def _model(is_dna: bool) -> tuple[Scoring, Model]:
    """How sequences are scored in choosing seeds, and the Pair-HMM."""
    if not is_dna:
        scoring = load_scoring("BLOSUM62")
        # Above 1, as a matrix is made for closer relatives than many that are aligned, which it would part.
        return scoring, model_of(1.05 * match_odds(scoring), (0.012, 0.4), (0.0076, 0.9))
    scoring = load_scoring(DNA_MATRIX)
    is_letter = scoring.matrix > scoring.matrix[PADDING, PADDING]
    odds, (same, transition, transversion) = is_letter.astype(float), (0.75, 0.13, 0.06)
    odds[:4, :4] = (
        4 * np.array([same, transversion, transition, transversion])[np.bitwise_xor(*np.ogrid[:4, :4])]
    )
    matrix = np.where(is_letter, np.rint(3 * np.log(odds + ~is_letter)), scoring.matrix).astype(np.int8)
    return replace(scoring, matrix=matrix, gap_open=10), model_of(odds, (0.02, 0.65), (0.002, 0.98))


def _seed_count(count: int, cells: float) -> int:
    """`cells` are those of a typical pair."""
    wanted = count if count <= _ALL_SEEDS else np.clip(1.5 * count**0.5, _USUAL_SEEDS, _MOST_SEEDS)
    return int(min(wanted, max((_SEED_CELLS / cells) ** 0.5, _FEWEST_SEEDS)))


@kernel(_nrt=False)
def _list_runs(columns: Any, starts: Any, width: int, runs: Any) -> int:
    """Each run of unplaced residues: its first, its size, and the columns before and after it."""
    count = 0
    for number in range(len(starts) - 1):
        before, first = -1, starts[number]
        for residue in range(starts[number], starts[number + 1] + 1):
            after = columns[residue] if residue < starts[number + 1] else width
            if after != UNPLACED:
                if residue > first:
                    runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = (
                        first,
                        residue - first,
                        before,
                        after,
                    )
                    count += 1
                before, first = after, residue + 1
    return count


@kernel(_nrt=False)
def _make_room(runs: Any, places: Any, columns: Any) -> None:
    """`runs` are in order of the column after them. Column c moves to places[c + 1]."""
    places[0], number = -1, 0
    for column in range(len(places) - 1):
        places[column + 1] = places[column] + 1
        while number < len(runs) and runs[number, 3] == column:
            places[column + 1] = max(places[column + 1], places[runs[number, 2] + 1] + runs[number, 1] + 1)
            number += 1
    for residue in range(len(columns)):
        columns[residue] = places[columns[residue] + 1]
    for run in runs:
        start = places[run[2] + 1] + 1 if run[2] >= 0 else places[run[3] + 1] - run[1]
        for step in range(run[1]):
            columns[run[0] + step] = start + step


def _place_insertions(columns: NDArray[np.int32], starts: NDArray[np.int64]) -> None:
    """Put the unplaced residues next to their neighbours, with as few new columns as will hold them."""
    width, runs = int(columns.max()) + 1, np.empty((np.count_nonzero(columns == UNPLACED), 4), np.int64)
    runs = runs[: _list_runs(columns, starts, width, runs)]
    _make_room(runs[runs[:, 3].argsort()], np.empty(width + 2, np.int64), columns)


def _distinct(sequences: Sequence[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """The letters and starts of those that differ, in order of length, and where each given one starts."""
    distinct = sorted(sorted(set(sequences) - {b""}), key=len)
    starts = np.cumulative_sum(list(map(len, distinct)), dtype=np.int64, include_initial=True)
    start_of = dict(zip([*distinct, b""], starts.tolist(), strict=True))
    firsts = np.array([start_of[each] for each in sequences], np.int64)
    return np.frombuffer(bytearray().join(distinct), np.uint8), starts, firsts


def _by_windows(model: Model, sequences: Subjects, device: Device) -> NDArray[np.int32]:
    cuts = cut_into_windows(model, sequences, Device(device.threads)) + sequences.starts[:-1]
    columns, width, parts = (
        np.empty(len(sequences.codes), np.int32),
        0,
        len(sequences[len(cuts[0]) - 1]) / WINDOW,
    )

    def compute(bounds: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray]:
        codes, starts, firsts = _distinct(
            [sequences.codes[a:b].tobytes() for a, b in zip(*bounds, strict=True)]
        )
        found, lengths = (
            _place(model, Subjects(codes, starts, sequences.scoring), Device(), parts),
            bounds[1] - bounds[0],
        )
        steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(bounds[0], lengths) + steps, found[np.repeat(firsts, lengths) + steps]

    def needs(bounds: tuple[NDArray, NDArray]) -> int:
        return 64 * min(int((bounds[1] - bounds[0]).max()) ** 2, _MOST_CELLS)

    windows = [bounds for bounds in pairwise(cuts) if (bounds[1] > bounds[0]).any()]
    for residues, found in map_batches(
        compute, windows, Device(device.threads), label="Aligning windows", batch_bytes=needs
    ):
        columns[residues], width = width + found, width + found.max() + 1
    return columns


def _eligible_seeds(lengths: NDArray[np.int64], is_dna: bool) -> int:
    """How many of the shortest may be seeds. None may if the sequences must be cut into windows."""
    if len(lengths) == 1:
        return 1
    fitting = np.count_nonzero(lengths * lengths[-1] <= _MOST_CELLS) * (lengths[-1] <= _LONGEST_WHOLE)
    # A few giant proteins share a domain with the rest. Long DNA is what the rest are parts of.
    return (
        len(lengths) if fitting >= len(lengths) - 1 else fitting * (2 * fitting > len(lengths) and not is_dna)
    )


def _place(model: Model, sequences: Subjects, device: Device, parts: float = 1) -> NDArray[np.int32]:
    """Each residue's column. `sequences` are in order of length, and one of so many `parts` of the work."""
    lengths = sequences.lengths
    if not (eligible := _eligible_seeds(lengths, sequences.scoring.is_dna)):
        return _by_windows(model, sequences, device)
    count = _seed_count(eligible, parts * np.mean(lengths[:eligible] ** 2.0))
    columns = place_by_seeds(model, sequences, count, eligible, device)
    _place_insertions(columns, sequences.starts)
    return columns


def _cpu_seconds(lengths: NDArray[np.int64], is_dna: bool) -> float:
    """Of the work that a card would take."""
    if not _eligible_seeds(lengths, is_dna):
        return 0
    cells, count = np.mean(lengths) ** 2, len(lengths)
    seeds = _seed_count(count, cells)
    return float(cells * (_SECONDS_A_CELL * (seeds**2 / 2 + count) + _SECONDS_A_SEED * seeds * count))


@kernel(_nrt=False)
def _spell(letters: Any, lengths: Any, firsts: Any, columns: Any, rows: Any) -> None:
    used = 0
    for number, row in enumerate(rows):
        for residue in range(lengths[number]):
            row[columns[firsts[number] + residue]] = letters[used + residue]
        used += lengths[number]


def _rows(given: list[bytes], firsts: NDArray[np.int64], columns: NDArray[np.int32]) -> Iterator[str]:
    width = int(columns.max()) + 1
    table = np.empty((min(1 + _LETTERS_AT_A_TIME // width, len(given)), width), np.uint8)
    for first in range(0, len(given), len(table)):
        some, table[:] = given[first : first + len(table)], _GAP
        letters, lengths = np.frombuffer(b"".join(some), np.uint8), np.array(list(map(len, some)))
        _spell(letters, lengths, firsts[first:], columns, table[: len(some)])
        yield from (str(row, "ascii") for row in table[: len(some)])


def align_sequences(
    sequences: Iterable[str], *, device: str | Device = "auto", threads: int | None = None
) -> list[str]:
    """Proteins, or DNA or RNA, as rows of equal length with '-' for gaps, in the order and case given.

    The rows do not depend on that order, and equal sequences get equal rows.
    """
    given = residues_of(sequences, "sequence")
    letters, starts, firsts = _distinct([each.upper() for each in given])
    if not len(lengths := np.diff(starts)):
        return [""] * len(given)
    if lengths[-1] > LONGEST_SEQUENCE:
        raise ValueError(f"a sequence has {lengths[-1]:,} residues, and may have {LONGEST_SEQUENCE:,}")
    scoring, model = _model(bool(looks_like_dna(letters)))
    with use(device, threads, _cpu_seconds(lengths, scoring.is_dna)) as chosen:
        columns = _place(model, Subjects(scoring.encode(letters), starts, scoring), chosen)
    return list(_rows(given, firsts, columns))
