"""Multiple alignment: choosing the model and the method."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from warploci.align.costs import FEWEST_FOR_CARD, WINDOW, of_aligning, seed_count
from warploci.align.insertions import place_insertions
from warploci.align.profiles import Model, model_of
from warploci.align.rows import Rows, distinct_sequences
from warploci.align.scores import Subjects, residues_of
from warploci.align.scoring import DNA_MATRIX, PADDING, Scoring, load_scoring
from warploci.align.seeds import place_by_seeds
from warploci.align.statistics import match_odds
from warploci.align.windows import cut_into_windows
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.formats.alphabets import looks_like_dna
from warploci.formats.fasta import texts_of

logger = logging.getLogger(__name__)

LONGEST_SEQUENCE = 1_000_000
_MOST_CELLS, _LONGEST_WHOLE = 25_000_000, 65_535  # of a pair that is not cut into windows
_LEAST_ANCHORED = 0.2  # of each sequence, for windows that only save time
_BY_CHANCE = 0.03  # the share that an unrelated sequence may have anchored


@cache
def _model(is_dna: bool) -> tuple[Scoring, Model]:
    """How sequences are scored in choosing seeds, and the Pair-HMM."""
    if not is_dna:
        scoring = load_scoring("BLOSUM62")
        # Above 1, as a matrix is made for closer relatives than many that are aligned, which it would part.
        return scoring, model_of(1.05 * match_odds(scoring), (0.03, 0.6), (0.028, 0.9))
    scoring = load_scoring(DNA_MATRIX)
    is_letter = scoring.matrix > scoring.matrix[PADDING, PADDING]
    odds, (same, transition, transversion) = is_letter.astype(float), (0.75, 0.13, 0.06)
    odds[:4, :4] = (
        4 * np.array([same, transversion, transition, transversion])[np.bitwise_xor(*np.ogrid[:4, :4])]
    )
    matrix = np.where(is_letter, np.rint(3 * np.log(odds + ~is_letter)), scoring.matrix).astype(np.int8)
    return replace(scoring, matrix=matrix, gap_open=10), model_of(odds, (0.02, 0.65), (0.002, 0.98))


def _eligible_seeds(lengths: NDArray[np.int64], is_dna: bool) -> int:
    """How many of the shortest may be seeds. None may if the sequences must be cut into windows."""
    fitting = np.count_nonzero(lengths * lengths[-1] <= _MOST_CELLS) if lengths[-1] <= _LONGEST_WHOLE else 0
    if fitting >= len(lengths) - 1:
        return len(lengths)
    # A few giant proteins share a domain with the rest. Long DNA is what the rest are parts of.
    return int(fitting) if 2 * fitting > len(lengths) and not is_dna else 0


def _by_windows(model: Model, sequences: Subjects, cuts: NDArray, device: Device) -> NDArray[np.int32]:
    windows = [bounds for bounds in pairwise(cuts + sequences.starts[:-1]) if (bounds[1] > bounds[0]).any()]
    is_on_card = device.is_gpu and len(sequences.lengths) >= FEWEST_FOR_CARD
    workers = 1 if is_on_card else min(device.threads, len(windows))
    each = device if is_on_card else Device(-(-device.threads // workers))

    def compute(bounds: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray]:
        pieces, lengths = map(sequences.codes.__getitem__, map(slice, *bounds)), bounds[1] - bounds[0]
        codes, starts, firsts = distinct_sequences([piece.tobytes() for piece in pieces])
        found = _place(model, Subjects(codes, starts, sequences.scoring), each, len(windows))
        steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(bounds[0], lengths) + steps, found[np.repeat(firsts, lengths) + steps]

    def needs(bounds: tuple[NDArray, NDArray]) -> int:
        return 64 * min(int((bounds[1] - bounds[0]).max()) ** 2, _MOST_CELLS)

    columns, width = np.empty(len(sequences.codes), np.int32), 0
    done = map_batches(compute, windows, each, label="Aligning windows", batch_bytes=needs, workers=workers)
    for residues, found in done:
        columns[residues], width = width + found, width + found.max() + 1
    return columns


def _place(model: Model, sequences: Subjects, device: Device, parts: int = 1) -> NDArray[np.int32]:
    """Each residue's column. `sequences` are in order of length, and one of so many `parts` of the work."""
    lengths, eligible = sequences.lengths, _eligible_seeds(sequences.lengths, sequences.scoring.is_dna)
    count = eligible and seed_count(eligible, parts * np.mean(lengths[:eligible] ** 2.0))
    if not eligible or (count < eligible and np.median(lengths) > 2 * WINDOW):
        cuts, anchored = cut_into_windows(model, sequences, Device(device.threads))
        if not eligible and anchored < _BY_CHANCE and parts == 1:
            logger.warning("Some sequences are hardly like the longest. Check their strand and origin.")
        if not eligible or anchored >= _LEAST_ANCHORED:
            return _by_windows(model, sequences, cuts, device)
    columns = place_by_seeds(model, sequences, count, eligible, device)
    place_insertions(columns, sequences.starts)
    return columns


def _letters_of(sequences: Iterable[str]) -> list[bytes]:
    """Checking each in turn would take as long as a card takes to align them."""
    given = texts_of(sequences, "sequence")
    if "".join(given).encode().isalpha():
        return list(map(str.encode, given))
    return residues_of(given, "sequence")


def aligned_rows(sequences: Iterable[str], device: str | Device, threads: int | None) -> Rows:
    given = _letters_of(sequences)
    letters, starts, firsts = distinct_sequences(list(map(bytes.upper, given)))
    if (longest := (lengths := np.diff(starts)).max(initial=0)) > LONGEST_SEQUENCE:
        raise ValueError(f"a sequence has {longest:,} residues, and may have {LONGEST_SEQUENCE:,}")
    if not longest:
        return Rows(given, firsts, np.zeros(0, np.int32), 0)
    scoring, model = _model(bool(looks_like_dna(letters)))
    with use(device, threads, of_aligning(len(lengths), lengths.mean()).cpu_seconds) as chosen:
        columns = _place(model, Subjects(scoring.encode(letters), starts, scoring), chosen)
    return Rows(given, firsts, columns, int(columns.max()) + 1)


def align_sequences(
    sequences: Iterable[str], *, device: str | Device = "auto", threads: int | None = None
) -> list[str]:
    """Proteins, or DNA or RNA, as rows of equal length with '-' for gaps, in the order and case given.

    The rows do not depend on that order, and equal sequences get equal rows.
    """
    return list(aligned_rows(sequences, device, threads))
