"""Scoring stretches of coded sequences. Scores start narrow, and those that do not fit are redone wider."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align import sweep
from warploci.align.cells import UNFIT
from warploci.align.many import LANES, Interleaved, interleave, score_many
from warploci.align.pair import score_each
from warploci.align.scoring import Scoring
from warploci.device.select import Device

Queries = Sequence[NDArray[np.uint8]]
# A pair alone takes as long as so many lanes of a group.
_LANES_A_PAIR: dict[Any, float] = {np.int8: LANES / 3, np.int16: LANES / 4.5}


class Source(NamedTuple):
    """Codes, and their copy on the card if the device is one."""

    codes: NDArray[np.uint8]
    scoring: Scoring
    device: Device
    on_card: Any = None


class Stretches:
    """Stretch k is lengths[k] codes from firsts[k]. Their layout for the device is kept for more queries."""

    def __init__(self, source: Source, firsts: NDArray[np.int64], lengths: NDArray[np.int64]) -> None:
        self._source, self.firsts, self.lengths = source, firsts, lengths
        self._groups: dict[type, Interleaved] = {}

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(-self.lengths, kind="stable")

    @cached_property
    def _paired(self) -> sweep.Paired:
        _, scoring, device, on_card = self._source
        return sweep.pair_up(on_card, self.firsts, self.lengths, self._order, scoring, device)

    def _part(self, chosen: NDArray[np.intp]) -> "Stretches":
        return Stretches(self._source, self.firsts[chosen], self.lengths[chosen])

    def _in_lanes(self, queries: Queries, dtype: type) -> NDArray[np.int32]:
        """Leaves out the longest, where they would keep too many lanes waiting."""
        if dtype not in self._groups:
            longest = np.append(self.lengths[self._order[: LANES + 1]], 0)[: LANES + 1]
            costs = (_LANES_A_PAIR[dtype] - 1) * (np.cumsum(longest) - longest) + LANES * longest
            chosen = self._order[costs.argmin() :]
            self._groups[dtype] = interleave(self._source.codes, self.firsts, self.lengths, chosen)
        groups, scores = self._groups[dtype], np.full((len(queries), len(self.lengths)), UNFIT, np.int32)
        for query, row in zip(queries, scores, strict=True):
            row[groups.subjects] = score_many(query, groups, self._source.scoring, dtype)
        return scores

    def _on_card(self, queries: Queries, features: int) -> NDArray[np.int32]:
        """What is redone goes in one launch, as a card is slow on little."""
        scores = sweep.score_paired(
            queries, self._paired, self._source.scoring, features, self._source.device
        )
        if len(numbers := np.flatnonzero(scores.max(axis=1) == UNFIT)):
            left = np.flatnonzero(scores.max(axis=0) == UNFIT)
            scores[np.ix_(numbers, left)] = self._part(left)._on_card(
                [queries[n] for n in numbers.tolist()], sweep.WIDE
            )
        return scores

    def scores(self, queries: Queries, bits: int = 8) -> NDArray[np.int32]:
        """[query, stretch], on the CPU first in numbers of 8, 16 or 32 bits."""
        codes, scoring, device, _ = self._source
        if not (len(self.lengths) and any(map(len, queries))):
            return np.zeros((len(queries), len(self.lengths)), np.int32)
        if device.is_gpu:
            return self._on_card(queries, sweep.NARROW)
        if bits < 32:
            scores = self._in_lanes(queries, np.int8 if bits == 8 else np.int16)
        else:
            scores = score_each(queries[0], codes, self.firsts, self.lengths, scoring)[None]
        for number in np.flatnonzero(scores.max(axis=1) == UNFIT).tolist():
            left = np.flatnonzero(scores[number] == UNFIT)
            scores[number, left] = self._part(left).scores([queries[number]], 2 * bits)[0]
        return scores
