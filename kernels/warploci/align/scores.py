"""Exact local scores. They start in 8 bits, and those that do not fit are redone wider."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from warploci.align.many import LANES, Interleaved, interleave, score_many
from warploci.align.pair import best_cell, profile_of
from warploci.align.scoring import Scoring, load_scoring
from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.errors import DeviceError
from warploci.formats.fasta import BATCH_LETTERS, residues
from warploci.formats.output import StrPath

_LANES_A_PAIR = LANES / 3  # a pair alone takes as long as so many lanes of a group
_CELLS_A_TASK, _ROWS_A_QUERY = 2e10, 30


class Subjects:
    """Coded sequences. Subject k is codes[starts[k]:starts[k + 1]]."""

    def __init__(self, codes: NDArray[np.uint8], starts: NDArray[np.int64], scoring: Scoring) -> None:
        self.codes, self.starts, self.lengths, self.scoring = (
            codes,
            np.array(starts),
            np.diff(starts),
            scoring,
        )

    def __getitem__(self, number: int) -> NDArray[np.uint8]:
        return self.codes[self.starts[number] : self.starts[number + 1]]

    def _grouped(self, chosen: NDArray[np.intp], lanes_a_pair: float) -> Interleaved:
        """Without the longest, where they would keep too many lanes waiting."""
        chosen = chosen[np.argsort(-self.lengths[chosen], kind="stable")]
        lengths = np.append(self.lengths[chosen], 0)[: LANES + 1]
        costs = (lanes_a_pair - 1) * (np.cumsum(lengths) - lengths) + LANES * lengths
        return interleave(self.codes, self.starts, chosen[costs.argmin() :])

    @cached_property
    def _all(self) -> Interleaved:
        return self._grouped(np.arange(len(self.lengths)), _LANES_A_PAIR)

    def scores(self, query: NDArray[np.uint8], chosen: NDArray[np.intp] | None = None) -> NDArray[np.int32]:
        """Of all subjects. Those that are not `chosen` get 0."""
        scores = np.zeros(len(self.lengths), np.int32)
        scores[slice(None) if chosen is None else chosen] = -1
        groups = self._all if chosen is None else self._grouped(chosen, _LANES_A_PAIR)
        narrow = scores[groups.subjects] = score_many(query, groups, self.scoring, np.int8)
        if (narrow < 0).any():
            groups = self._grouped(groups.subjects[narrow < 0], _LANES_A_PAIR / 1.5)
            scores[groups.subjects] = score_many(query, groups, self.scoring, np.int16)
        if len(left := np.flatnonzero(scores < 0)):
            profile = profile_of(query, self.scoring)
            scores[left] = [best_cell(profile, self[number])[0] for number in left.tolist()]
        return scores


def query_ranges(lengths: Sequence[int], letters: int) -> Iterator[range]:
    """Runs of queries that are each worth a thread's while against so many letters."""
    tasks = np.cumsum(np.add(lengths, _ROWS_A_QUERY)) * letters // _CELLS_A_TASK
    return (
        range(*bounds)
        for bounds in pairwise([*np.flatnonzero(np.diff(tasks, prepend=-1)).tolist(), len(lengths)])
    )


def cpu_only(device: str | Device) -> str | Device:
    if device == "gpu" or (isinstance(device, Device) and device.is_gpu):
        raise DeviceError("Sequences are aligned on the CPU only. Set the device to 'auto' or 'cpu'.")
    return "cpu" if device == "auto" else device


def residues_of(sequences: Iterable[str | bytes], kind: str) -> list[bytes]:
    if isinstance(sequences, str | bytes):
        raise ValueError(f"give a list of each {kind}, not one sequence")
    letters = []
    for number, sequence in enumerate(sequences):
        try:
            letters.append(residues(sequence.decode() if isinstance(sequence, bytes) else str(sequence)))
        except ValueError as error:
            raise ValueError(f"{kind} {number}: {error}") from None
    return letters


def _coded(sequences: Iterable[str | bytes], scoring: Scoring, kind: str) -> Subjects:
    letters = residues_of(sequences, kind)
    return Subjects(scoring.encode(b"".join(letters).upper()), np.cumsum([0, *map(len, letters)]), scoring)


def local_scores(
    queries: Iterable[str | bytes],
    targets: Iterable[str | bytes],
    matrix: StrPath = "BLOSUM62",
    gap_open: int | None = None,
    gap_extend: int | None = None,
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> NDArray[np.int32]:
    """The Smith-Waterman score [query, target] of each pair, as given and with no masking.

    Parameters
    ----------
    matrix
        A BLOSUM or PAM by name, "DNA" (+2 and -3), or a file in NCBI's format.
    gap_open, gap_extend
        A gap of k residues costs gap_open + k * gap_extend. BLAST's by default: 11 and 1 for BLOSUM62.
    """
    scoring = load_scoring(matrix, gap_open, gap_extend)
    asked, held = _coded(queries, scoring, "query"), _coded(targets, scoring, "target")
    scores = np.zeros((len(asked.lengths), len(held.lengths)), np.int32)
    cuts = [
        *np.flatnonzero(np.diff(held.starts[:-1] // BATCH_LETTERS, prepend=-1)).tolist(),
        len(held.lengths),
    ]

    def compute(task: tuple[int, int, range]) -> None:
        first, stop, numbers = task
        batch = Subjects(held.codes, held.starts[first : stop + 1], scoring)
        for number in numbers:
            scores[number, first:stop] = batch.scores(asked[number])

    tasks = [
        (first, stop, numbers)
        for first, stop in pairwise(cuts)
        for numbers in query_ranges(asked.lengths.tolist(), held.starts[stop] - held.starts[first])
    ]
    with use(cpu_only(device), threads) as chosen:
        for _ in map_batches(compute, tasks, chosen, label="Aligning"):
            pass
    return scores
