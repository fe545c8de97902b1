"""Cutting long sequences into windows that can be aligned one by one.

Each sequence is anchored to the longest by the best chain of shared words whose surroundings are alike too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.costs import WINDOW
from warploci.align.profiles import Model
from warploci.align.scores import Subjects
from warploci.device.jit import kernel, subroutine
from warploci.device.pipeline import map_batches
from warploci.device.select import Device

_GRID = 10  # cuts are at multiples of this in the longest sequence
_REACH = 32  # how far a word's surroundings go on each side
_SURPRISE = 5.0  # in nats, beyond what is needed to be the best place in the longest sequence
_MOST_REPEATS = 64


class _Index(NamedTuple):
    """Word w is centred at places[starts[w]:starts[w + 1]] of the longest sequence, the last first."""

    codes: NDArray[np.uint8]
    places: NDArray[np.intp]
    starts: NDArray[np.intp]
    log_odds: NDArray[np.float32]
    least: float


def _words(codes: NDArray[np.uint8], letters: int, size: int) -> NDArray[np.int64]:
    """The word around each residue. It is -1 near the ends, and where it has a letter that is not plain."""
    words = np.full(len(codes), -1)
    if len(codes) >= size:
        plain = np.where(codes < letters, codes, np.int64(-(letters**size)))
        words[size // 2 :][: len(codes) - size + 1] = np.convolve(plain, letters ** np.arange(size), "valid")
    return words.clip(-1)


@subroutine
def _extend(index: Any, codes: Any, here: int, there: int, step: int) -> float:
    """The best score of a stretch without gaps that starts here."""
    best = score = 0.0
    for _ in range(_REACH):
        if not (0 <= here < len(codes) and 0 <= there < len(index.codes)):
            break
        score += index.log_odds[codes[here], index.codes[there]]
        best, here, there = max(best, score), here + step, there + step
    return best


@kernel
def _chain(index: Any, codes: Any, words: Any) -> Any:
    """The anchors [place in the sequence, place in the longest] of the best chain, the last first."""
    # A Fenwick tree has the best chain that ends before each place of the longest.
    totals, ends = np.zeros(len(index.codes) + 1), np.zeros(len(index.codes) + 1, np.int64)
    anchors, best, last = [(0, 0, 0)], 0.0, 0
    for here, word in enumerate(words):
        if word < 0 or index.starts[word + 1] - index.starts[word] > _MOST_REPEATS:
            continue
        for there in index.places[index.starts[word] : index.starts[word + 1]]:
            score = _extend(index, codes, here, there, 1) + _extend(index, codes, here - 1, there - 1, -1)
            if score < index.least:
                continue
            total, before, node = 0.0, 0, there
            while node:
                if totals[node] > total:
                    total, before = totals[node], ends[node]
                node &= node - 1
            total, node = total + score, there + 1
            while node < len(totals):
                if total > totals[node]:
                    totals[node], ends[node] = total, len(anchors)
                node += node & -node
            if total > best:
                best, last = total, len(anchors)
            anchors.append((here, there, before))
    chain = []
    while last:
        here, there, last = anchors[last]
        chain.append((here, there))
    return np.array(chain if chain else [(0, 0)])


def _counterparts(anchors: NDArray, length: int, grid: NDArray) -> tuple[NDArray, NDArray]:
    """The sequence's place at each of the grid's, and whether the anchors around agree on it."""
    after = np.searchsorted(anchors[:, 1], grid)
    left, right = anchors[(after - 1).clip(0)].T, anchors[after.clip(max=len(anchors) - 1)].T
    by_left, by_right = grid + left[0] - left[1], grid + right[0] - right[1]
    # What one of the two has more lies midway between the anchors.
    middle, is_between = (left[0] + right[0]) // 2, left[1] < right[1]
    is_nearer_left = 2 * grid < left[1] + right[1]
    between = np.where(is_nearer_left, np.minimum(by_left, middle), np.maximum(by_right, middle))
    places = np.where(is_between, between, by_left).clip(0, length)
    places[0], places[-1] = 0, length
    return places, is_between & (by_left == by_right)


def cut_into_windows(model: Model, sequences: Subjects, device: Device) -> tuple[NDArray[np.int32], float]:
    """[cut, sequence], from the start of each to its end, and the least share of a sequence that is anchored.

    No piece is longer than WINDOW, except what the longest sequence, which is the last, lacks.
    """
    longest, letters = sequences[len(sequences.lengths) - 1], 4 if sequences.scoring.is_dna else 20
    size = round(np.log(len(longest)) / np.log(letters))
    words, grid = _words(longest, letters, size), np.arange(0, len(longest) + _GRID, _GRID)
    order = np.argsort(-words, kind="stable")[::-1].copy()
    starts = np.searchsorted(words[order], np.arange(letters**size + 1))
    index = _Index(longest, order, starts, np.log(model.odds.clip(1e-9)), np.log(len(longest)) + _SURPRISE)

    def compute(number: int) -> tuple[NDArray, NDArray]:
        own = sequences[number]
        return _counterparts(_chain(index, own, _words(own, letters, size))[::-1], len(own), grid)

    places, sure = np.empty((len(grid), len(sequences.lengths)), np.int32), np.zeros(len(grid), int)
    found = map_batches(compute, range(len(sequences.lengths)), device, label="Anchoring")
    anchored = 1.0
    for number, (own, is_sure) in enumerate(found):
        places[:, number], sure = own, sure + is_sure
        anchored = min(anchored, _GRID * np.count_nonzero(is_sure) / own[-1])
    cuts = [0]
    while (first := cuts[-1]) < len(grid) - 1:
        sizes = (places[first : first + WINDOW // _GRID + 2] - places[first]).max(axis=1)
        steps = max(int(np.searchsorted(sizes, WINDOW, "right")) - 1, 1)
        if steps + 1 < len(sizes) and sizes[steps + 1] - sizes[steps] < WINDOW // 2:
            steps -= int(sure[first + steps : first + steps // 2 : -1].argmax())
        cuts.append(first + steps)
    return places[cuts], anchored
