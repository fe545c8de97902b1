"""Running sweep.cu: many queries against many subjects on a card."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.align.cells import UNFIT, local_cell
from warploci.align.scoring import CODES, PADDING, Scoring
from warploci.device.cuda import CudaKernel, Variant, blocks_for
from warploci.device.jit import kernel
from warploci.device.select import Device, card_properties

ROWS, _THREADS, _BLOCKS_A_PROCESSOR = 24, 128, 4
_MOST_RUNS = 1 << 17  # so that the blocks fit a grid
_MOST_EDGE_BYTES = 2 << 30
_LEAST_TAPE_USE = 0.96


# The newest architecture whose instructions a variant may use. Before Ampere, all three count in 32 bits.
NARROW, HALVES_ONLY, WIDE = 900, 800, 0


def _variant(features: int, first_cost: int, next_cost: int) -> Variant:
    sizes = {"ROWS": ROWS, "THREADS": _THREADS, "BLOCKS": _BLOCKS_A_PROCESSOR, "CODES": CODES, "UNFIT": UNFIT}
    return {"FEATURES": features, "FIRST_COST": first_cost, "NEXT_COST": next_cost, **sizes}


@cache
def _sweep(*costs: int) -> CudaKernel:
    variants = [_variant(features, *costs) for features in (NARROW, HALVES_ONLY, WIDE)]
    return CudaKernel(__file__, "sweep.cu", "sweep", [local_cell], variants)


USUAL_SWEEP = _sweep(12, 1)
LAY_OUT = CudaKernel(__file__, "sweep.cu", "lay_out", [local_cell], USUAL_SWEEP.variants[:1])


class Paired(NamedTuple):
    """Subjects in pairs, the longest first. Pair p has the steps starts[p]:starts[p + 1]."""

    subjects: int
    host_starts: NDArray[np.int64]
    starts: Any
    steps: Any
    places: Any  # of each pair's two subjects in the results
    runs: dict[tuple[int, int], Any]  # of pairs, by the width and the number of tapes


def pair_up(
    codes: Any, firsts: NDArray, lengths: NDArray, order: NDArray, scoring: Scoring, device: Device
) -> Paired:
    """Subject k is lengths[k] of the card's codes from firsts[k]. `order` has the longest first."""
    count, order = len(order), np.append(order, order[-1:])[: len(order) + len(order) % 2]
    firsts, lengths = firsts[order], lengths[order]
    starts = np.cumulative_sum(np.maximum((lengths[::2] + 1) // 2, 1), include_initial=True)
    steps = device.xp.empty(int(starts[-1]), np.uint32)
    paired = Paired(count, starts, device.upload(starts), steps, device.upload(order, np.int32), {})
    spans, pairs = (device.upload(firsts), device.upload(lengths), paired.starts), len(starts) - 1
    LAY_OUT.launch(
        blocks_for(pairs, 8),
        256,
        codes,
        *spans,
        pairs,
        len(scoring.letters),
        steps,
        shared_bytes=0,
        **LAY_OUT.variants[0],
    )
    return paired


@kernel(_nrt=False)
def _cut_runs(starts: Any, share: float, least: int, runs: Any) -> int:
    """Each has a share of the steps that are left, so that neighbours are alike and the last are short."""
    count = 0
    while runs[count] < len(starts) - 1:
        first = runs[count]
        end = starts[first] + max(np.int64(share * (starts[-1] - starts[first])), least)
        stop = first + 1
        while stop < len(starts) - 1 and starts[stop + 1] <= end:
            stop += 1
        runs[count + 1], count = stop, count + 1
    return count


def _best_width(strips: int) -> int:
    """Of a wavefront. Lanes idle unless it divides a warp and the strips, and each pass costs a little."""
    return min(range(1, 33), key=lambda width: blocks_for(strips, width) / (32 // width) * (1 + 0.25 / width))


def _tapes(queries: Sequence[NDArray], width: int, least: int) -> tuple[NDArray, NDArray, NDArray]:
    """Strips of codes, the query of each or -1, and the bounds of tapes: whole passes of whole queries."""
    firsts, bounds, used = [], [0], 0
    for number, query in enumerate(queries, 1):
        firsts.append(bounds[-1] + used)
        used += blocks_for(len(query), ROWS)
        whole = used + -used % width
        if number == len(queries) or used >= max(least, _LEAST_TAPE_USE * whole):
            bounds, used = [*bounds, bounds[-1] + whole], 0
    strips, owners = np.full(bounds[-1] * ROWS, PADDING, np.uint8), np.full(bounds[-1] + 2, -1, np.int32)
    for number, (first, query) in enumerate(zip(firsts, queries, strict=True)):
        strips[first * ROWS :][: len(query)] = query
        owners[first + 1 :][: blocks_for(len(query), ROWS)] = number
    return strips, owners, np.array(bounds, np.int32)


def score_paired(
    queries: Sequence[NDArray[np.uint8]], paired: Paired, scoring: Scoring, features: int, device: Device
) -> NDArray[np.int32]:
    """[query, subject]. A score that does not fit the variant of these `features` is UNFIT."""
    assert device.card is not None
    xp, card, steps = device.xp, card_properties(device.card), len(paired.steps)
    strips = sum(blocks_for(len(query), ROWS) for query in queries)
    width = _best_width(strips)
    fronts = _THREADS // 32 * (32 // width)
    at_once = fronts * _BLOCKS_A_PROCESSOR * card["multiProcessorCount"]
    edge_bytes = (32 if features == WIDE or card["major"] < 8 else 16) * steps
    # More tapes keep the card busy while the longest pair goes through one.
    wanted = 2 * max(paired.host_starts[1], 16 * width) * at_once // steps
    allowed = min(_MOST_EDGE_BYTES, card["totalGlobalMem"] // 32) // edge_bytes
    strip_codes, owners, tapes = _tapes(queries, width, blocks_for(strips, max(min(wanted, allowed), 1)))
    tape_count = len(tapes) - 1
    if (width, tape_count) not in paired.runs:
        cuts = np.zeros(len(paired.host_starts), np.int32)
        count = _cut_runs(
            paired.host_starts, tape_count / (1.5 * at_once), max(16 * width, 2 * steps // _MOST_RUNS), cuts
        )
        paired.runs[width, tape_count] = device.upload(cuts[: count + 1])
    runs = paired.runs[width, tape_count]
    edges = xp.empty(edge_bytes * tape_count if np.diff(tapes).max() > width else 1, np.uint8)
    scores, blank = xp.zeros((len(queries), paired.subjects), np.int32), len(scoring.letters)
    costs = scoring.gap_open + scoring.gap_extend, scoring.gap_extend
    _sweep(*costs).launch(
        (tape_count, blocks_for(len(runs) - 1, fronts)),
        _THREADS,
        *(device.upload(scoring.matrix), blank, *map(device.upload, (strip_codes, owners, tapes)), width),
        *(paired.steps, paired.starts, runs, len(runs) - 1, paired.places, edges, scores, paired.subjects),
        shared_bytes=(blank + 1) * ROWS * 32 * 2,
        **_variant(features, *costs),
    )
    return scores.get(out=device.host_buffer(scores.shape, np.int32))
