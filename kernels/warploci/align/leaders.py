"""Keeping each query's best hits, so that they come out the same whatever the order of the comparisons."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.queries import Query, Search
from warploci.align.scores import Comparison, Subjects
from warploci.device.select import Device

# `subject` is the number of its batch, times 2^32, plus its place there. It aligns within `start` to `stop`.
HIT = np.dtype(
    [
        ("query", "i4"),
        ("score", "i4"),
        *((name, "i8") for name in ("subject", "length", "start", "stop")),
        ("is_reverse", "?"),
    ]
)
# A hit stands if it keeps this share of its score, or these bits, without the query's low complexity; or if
# the query read backward, which has the same composition and repeats, gets under this share of it.
_KEPT_SHARE, _KEPT_BITS, _BACKWARD_SHARE = 0.75, 45, 0.6
_FEWEST_CELLS_FOR_A_CARD = 3e8
_LENGTH_CLASSES = np.array([1, *2 ** np.arange(4, 13)])
_EVALUE_MARGIN = 4  # of the screen, as an E-value does not quite grow with the subject's length


class Origins(NamedTuple):
    """Of a block's subjects: their names in a HIT, and the size of the database up to their batches' ends.

    No score under least_scores[query, class of the subject's length] has an E-value that is low enough.
    """

    subjects: NDArray[np.int64]
    sizes: NDArray[np.int64]
    least_scores: NDArray[np.int32]


def least_scores(search: Search, size: NDArray[np.int64]) -> NDArray[np.int32]:
    """For `Origins`, in a database of at least this size."""
    lengths = np.array([len(query.letters) for query in search.queries])[:, None]
    too_low = np.zeros((len(lengths), len(_LENGTH_CLASSES)), np.int32)
    for step in 2 ** np.arange(9, -1, -1, dtype=np.int32):
        evalues = search.statistics.evalues(too_low + step, lengths, _LENGTH_CLASSES, *size)
        too_low += step * (evalues > _EVALUE_MARGIN * search.options.max_evalue)
    return too_low + 1


def best_of(hits: NDArray[np.void], most: int) -> NDArray[np.void]:
    """By query, then falling score, then the database's order."""
    hits = hits[np.lexsort((hits["subject"], -hits["score"], hits["query"]))]
    return hits[np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"]) < most]


def _stand(
    search: Search, query: Query, subjects: Subjects, chosen: NDArray, scores: NDArray, worker: Device
) -> NDArray[np.bool_]:
    """Which of these subjects' scores do not rest on the query's low complexity."""

    def rescored(strands: list[NDArray[np.uint8]], which: NDArray) -> NDArray:
        is_large = subjects.lengths[chosen[which]].sum() * len(query.letters) > _FEWEST_CELLS_FOR_A_CARD
        return (subjects.on(worker) if is_large else subjects).all_scores(strands, chosen[which]).max(axis=0)  # type: ignore[no-any-return]

    def losing(which: NDArray, left: NDArray) -> NDArray:
        return which[(left < _KEPT_SHARE * scores[which]) & (search.statistics.bits(left) < _KEPT_BITS)]

    stands, doubted = np.ones(len(chosen), bool), losing(np.arange(len(chosen)), scores - query.most_lost)
    if len(doubted):
        doubted = losing(doubted, rescored(query.masked, doubted))
    if len(doubted):
        backward = rescored([codes[::-1].copy() for codes in query.strands], doubted)
        stands[doubted] = backward < _BACKWARD_SHARE * scores[doubted]
    return stands


class Leaders:
    def __init__(self, search: Search) -> None:
        self._search, self._most, self._merging = search, search.options.max_hits, threading.Lock()
        self.hits = [np.zeros(0, HIT)] * len(search.queries)
        self._last_scores = np.zeros(len(search.queries), np.int32)  # of the queries with enough hits

    def _contenders(
        self, number: int, work: Comparison[Origins], chosen: NDArray, scores: NDArray, worker: Device
    ) -> NDArray[np.intp]:
        """Those of the subjects that may be among the query's best."""
        search, query, places = self._search, self._search.queries[number], np.arange(len(scores))
        kept, wanted = places[:0], self._most
        while len(places) and len(kept) < self._most:
            # Ties come along, as the database's order decides them.
            is_next = scores[places] >= np.partition(scores[places], -min(wanted, len(places)))[-wanted:][0]
            best, places, wanted = places[is_next], places[~is_next], 2 * wanted
            # What is too weak for the database so far is too weak for the whole.
            lengths, sizes = work.subjects.lengths[chosen[best]], work.label.sizes[:, chosen[best]]
            best = best[
                search.statistics.evalues(scores[best], len(query.letters), lengths, *sizes)
                <= search.options.max_evalue
            ]
            if query.masked:
                best = best[_stand(search, query, work.subjects, chosen[best], scores[best], worker)]
            kept = np.append(kept, best)
        return kept

    def _add(self, number: int, hits: NDArray[np.void]) -> None:
        with self._merging:
            self.hits[number] = best = best_of(
                np.concatenate([self.hits[number], hits], dtype=HIT), self._most
            )
            self._last_scores[number] = best["score"][self._most - 1 :].sum()

    def compare(self, work: Comparison[Origins], items: slice, worker: Device) -> None:
        chosen, numbers = work.subjects.longest_first[items], np.array(work.queries)
        strands = [codes for number in work.queries for codes in self._search.queries[number].strands]
        pieces, sides = work.subjects.on(worker).pieces(strands, chosen), len(strands) // len(numbers)
        of_pieces, lengths = pieces.stretches.scores(strands), work.subjects.lengths[chosen]
        of_strands = pieces.best(of_pieces)
        scores = np.maximum(of_strands[::2], of_strands[1::2]) if sides == 2 else of_strands
        least = np.maximum(work.label.least_scores[numbers], self._last_scores[numbers, None])
        classes = np.maximum(_LENGTH_CLASSES.searchsorted(lengths, "right") - 1, 0)
        rows, columns = np.divmod(np.flatnonzero(scores >= least.take(classes, axis=1)), len(chosen))
        for row, first, count in zip(*np.unique(rows, return_index=True, return_counts=True), strict=True):
            places = columns[first : first + count]
            kept = places[self._contenders(numbers[row], work, chosen[places], scores[row, places], worker)]
            hits = np.zeros(len(kept), HIT)
            hits["query"], hits["score"], hits["subject"] = (
                numbers[row],
                scores[row, kept],
                work.label.subjects[chosen[kept]],
            )
            hits["is_reverse"] = hits["score"] > of_strands[sides * row, kept]
            hits["length"] = hits["stop"] = lengths[kept]
            for n in np.flatnonzero(pieces.bounds[kept + 1] - pieces.bounds[kept] > 1):
                hits["start"][n], hits["stop"][n] = pieces.best_span(
                    of_pieces[sides * row + hits["is_reverse"][n]], kept[n]
                )
            if len(hits):
                self._add(numbers[row], hits)
