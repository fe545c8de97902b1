"""Keeping each query's best hits, so that they come out the same whatever the order of the comparisons."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.queries import Search
from warploci.align.scores import Comparison, Subjects
from warploci.align.stretches import Queries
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
# the query's decoys get under this share of it.
_KEPT_SHARE, _KEPT_BITS, _DECOY_SHARE = 0.75, 45, 0.6
_LENGTH_CLASSES = 2 ** np.arange(13)
_EVALUE_MARGIN = 4  # of the screen, as an E-value may dip between the ends of a class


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
        ends = (_LENGTH_CLASSES, np.append(_LENGTH_CLASSES[1:], 2**40))
        evalues = np.minimum(
            *(search.statistics.evalues(too_low + step, lengths, end, *size) for end in ends)
        )
        too_low += step * (evalues > _EVALUE_MARGIN * search.options.max_evalue)
    return too_low + 1


def best_of(hits: NDArray[np.void], most: int) -> NDArray[np.void]:
    """By query, then falling score, then the database's order. A resumed search finds some twice."""
    hits = hits[np.lexsort((hits["subject"], -hits["score"], hits["query"]))]
    is_new = np.ones(len(hits), bool)
    is_new[1:] = (hits["subject"][1:] != hits["subject"][:-1]) | (hits["query"][1:] != hits["query"][:-1])
    hits = hits[is_new]
    return hits[np.arange(len(hits)) - np.searchsorted(hits["query"], hits["query"]) < most]


def _loses_much(search: Search, scores: NDArray, left: NDArray) -> NDArray[np.bool_]:
    return (left < _KEPT_SHARE * scores) & (search.statistics.bits(left) < _KEPT_BITS)


def _rescored(
    subjects: Subjects, hits: NDArray, strands_of: Callable[[int], Queries], worker: Device
) -> NDArray:
    """The hits' scores with other strands for their queries."""
    numbers, counts = np.unique(hits["query"], return_counts=True)
    # A card is slow on little, so queries with about as many hits are scored against all of those together.
    groups = np.log2(counts) // 4 if worker.is_gpu else numbers
    scores = np.zeros(len(hits), np.int32)
    for group in (numbers[groups == each] for each in np.unique(groups)):
        own = np.isin(hits["query"], group)
        chosen, columns = np.unique(hits["subject"][own], return_inverse=True)
        found = subjects.on(worker).all_scores([codes for n in group for codes in strands_of(n)], chosen)
        by_query = found.reshape(len(group), -1, len(chosen)).max(axis=1)
        scores[own] = by_query[group.searchsorted(hits["query"][own]), columns]
    return scores


class Leaders:
    def __init__(self, search: Search) -> None:
        self._search, self._most, self._merging = search, search.options.max_hits, threading.Lock()
        self._lengths, self._most_lost = np.array(
            [(len(each.letters), each.most_lost) for each in search.queries]
        ).T
        self.hits = [np.zeros(0, HIT)] * len(search.queries)
        self._last_scores = np.zeros(len(search.queries), np.int32)  # of the queries with enough hits

    def _add(self, hits: NDArray[np.void], origins: Origins) -> None:
        """Hits in order of query, with places in a block for subjects."""
        hits["subject"] = origins.subjects[hits["subject"]]
        self.merge(hits)

    def merge(self, hits: NDArray[np.void]) -> None:
        """Hits in order of query."""
        numbers, firsts = np.unique(hits["query"], return_index=True)
        for number, own in zip(numbers, np.split(hits, firsts)[1:], strict=True):
            with self._merging:
                self.hits[number] = best = best_of(
                    np.concatenate([self.hits[number], own], dtype=HIT), self._most
                )
                self._last_scores[number] = best["score"][self._most - 1 :].sum()

    def _standing(self, hits: NDArray[np.void], subjects: Subjects, worker: Device) -> NDArray[np.void]:
        """Those that do not rest on their query's low complexity."""
        queries = self._search.queries
        left = _rescored(subjects, hits, lambda n: queries[n].masked, worker)
        falls = _loses_much(self._search, hits["score"], left)
        by_decoy = _rescored(subjects, hits[falls], lambda n: queries[n].decoys, worker)
        falls[falls] = by_decoy >= _DECOY_SHARE * hits["score"][falls]
        return hits[~falls]

    def _contenders(
        self, work: Comparison[Origins], chosen: NDArray[np.intp], worker: Device
    ) -> NDArray[np.void]:
        numbers, lengths = np.array(work.queries), work.subjects.lengths[chosen]
        strands = [codes for number in work.queries for codes in self._search.queries[number].strands]
        pieces, sides = work.subjects.on(worker).pieces(strands, chosen), len(strands) // len(numbers)
        of_strands = pieces.best(of_pieces := pieces.stretches.scores(strands))
        scores = np.maximum(of_strands[::2], of_strands[1::2]) if sides == 2 else of_strands
        least = np.maximum(work.label.least_scores[numbers], self._last_scores[numbers, None])
        classes = np.maximum(_LENGTH_CLASSES.searchsorted(lengths, "right") - 1, 0)
        rows, columns = np.divmod(np.flatnonzero(scores >= least.take(classes, axis=1)), len(chosen))
        # What is too weak for the database so far is too weak for the whole.
        evalues = self._search.statistics.evalues(
            scores[rows, columns],
            self._lengths[numbers[rows]],
            lengths[columns],
            *work.label.sizes[:, chosen[columns]],
        )
        rows, columns = (each[evalues <= self._search.options.max_evalue] for each in (rows, columns))
        hits = np.zeros(len(rows), HIT)
        hits["query"], hits["score"], hits["subject"] = numbers[rows], scores[rows, columns], chosen[columns]
        hits["length"] = hits["stop"] = lengths[columns]
        hits["is_reverse"] = hits["score"] > of_strands[sides * rows, columns]
        for n in np.flatnonzero(np.isin(columns, pieces.owners)):
            own = of_pieces[sides * rows[n] + hits["is_reverse"][n]]
            hits["start"][n], hits["stop"][n] = pieces.best_span(own, columns[n])
        return hits

    def compare(self, work: Comparison[Origins], items: slice, worker: Device) -> None:
        hits = self._contenders(work, work.subjects.longest_first[items], worker)
        is_doubted = _loses_much(self._search, hits["score"], hits["score"] - self._most_lost[hits["query"]])
        self._add(hits[~is_doubted], work.label)
        doubted = hits[is_doubted & (hits["score"] >= self._last_scores[hits["query"]])]
        self._add(self._standing(doubted, work.subjects, worker), work.label)
