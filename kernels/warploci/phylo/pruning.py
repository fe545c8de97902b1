"""The CPU schedule of the pruning likelihood: one site pattern in each lane."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import cell, kernel, subroutine
from warploci.device.lookup import look_up
from warploci.device.simd import lanes_of
from warploci.device.vectors import convert, lane_sum, load, load_as, splat, store
from warploci.phylo import cells, layout
from warploci.phylo.layout import DNA_CODES, PROTEIN_CODES, VECTORS, Work

_LANES, _WIDE_LANES = lanes_of(np.float32), lanes_of(np.float64)
# Two registers share each load of a transition probability.
TILE = 2 * _LANES
# These patterns pass through all the steps together, so that a message is still in cache when it is used.
GROUP = 256


class Buffers(NamedTuple):
    states: tuple[int, ...]  # its length is a constant to the compiler, which then unrolls the loops
    codes: NDArray  # uint8 [taxon, pattern]; the last row is what all taxa allow
    weights: NDArray  # float32 [(count, sign in the ascertainment correction), pattern]
    groups: NDArray  # [group, (partition, first pattern, stop)]
    # Where there are more chains than these have room for, the chains take turns.
    tables: NDArray  # float32 [chain, partition, table, category, state, code]
    messages: NDArray  # float32 [chain, message, tile, category, state or exponent, lane]
    scratch: NDArray  # float32 [chain, group, state * lane]


@cell
def _code_count(states: int) -> int:
    return DNA_CODES if states == 4 else PROTEIN_CODES


@subroutine
def _fill_tables(buffers: Buffers, work: Work, chain: int, partition: int) -> None:
    """P(t) = U exp(Lt) U^-1 for each stale branch, with a column for each ambiguity code as well."""
    states, held, spectrum = len(buffers.states), chain % len(buffers.tables), work.spectra[chain, partition]
    codes, tables, decays = (
        _code_count(states),
        buffers.tables[held, partition],
        buffers.scratch[held, 0].view(np.float64),
    )
    for job in range(work.plans[chain, 0, layout.TABLE_COUNT]):
        table = work.plans[chain, job, layout.STALE_TABLE] ^ work.flips[chain, partition]
        for category in range(tables.shape[1]):
            rate, length = spectrum[layout.CATEGORY_RATES, category], work.lengths[chain, table >> 1]
            for k in range(states):
                decays[k] = cells.decay(spectrum[layout.EIGENVALUES, k], rate, length)
            out = tables[table, category]
            for code in range(0, codes, _WIDE_LANES):
                for i in range(0, states, 4):
                    p0 = p1 = p2 = p3 = splat(0.0)
                    for k in range(states):
                        left = load(spectrum, (VECTORS + states + k) * codes + code) * decays[k]
                        p0 = cells.add_term(spectrum[VECTORS + i, k], left, p0)
                        p1 = cells.add_term(spectrum[VECTORS + i + 1, k], left, p1)
                        p2 = cells.add_term(spectrum[VECTORS + i + 2, k], left, p2)
                        p3 = cells.add_term(spectrum[VECTORS + i + 3, k], left, p3)
                    store(out, i * codes + code, cells.as_probability(p0))
                    store(out, (i + 1) * codes + code, cells.as_probability(p1))
                    store(out, (i + 2) * codes + code, cells.as_probability(p2))
                    store(out, (i + 3) * codes + code, cells.as_probability(p3))


@cell
def _look_up_code(table: NDArray, start: int, states: int, codes: Any) -> Any:
    if states == 4:
        return look_up(table, start, DNA_CODES, codes)
    return look_up(table, start, PROTEIN_CODES, codes)


@cell
def _locate(
    codes: NDArray, messages: NDArray, states: int, source: int, category: int, pattern: int
) -> tuple[int, Any, Any]:
    """Where a source's values start, its codes if it is a tip, and its exponents."""
    tiles, categories = messages.shape[1], messages.shape[2]
    if source < 0:
        start = (~source * categories + category) * states * _code_count(states)
        return (
            start,
            load_as(codes, (~source >> 1) * codes.shape[1] + pattern, np.int32),
            splat(np.float32(0)),
        )
    tile, lane = pattern // TILE, pattern % TILE
    start = ((source * tiles + tile) * categories + category) * (states + 1) * TILE + lane
    return start, splat(np.int32(0)), load(messages, start + states * TILE)


@cell
def _incoming(tables: NDArray, messages: NDArray, states: int, source: int, place: Any, state: int) -> Any:
    if source < 0:
        return _look_up_code(tables, place[0] + state * _code_count(states), states, place[1])
    return load(messages, place[0] + state * TILE)


@cell
def _stored(buffers: Buffers, source: int, flip: int) -> int:
    """Where a source lies. Without spare copies, a node's two messages are one."""
    has_no_spares = buffers.messages.shape[1] < len(buffers.codes) - 2
    return (source ^ flip) >> (has_no_spares and source >= 0)


@subroutine
def _send(buffers: Buffers, held: int, group: int, flip: int, step: NDArray) -> None:
    """Join two sources and carry the product along a branch, for the patterns of one group."""
    partition, start, stop = buffers.groups[group, 0], buffers.groups[group, 1], buffers.groups[group, 2]
    states, tables, messages = len(buffers.states), buffers.tables[held, partition], buffers.messages[held]
    codes, joined = _code_count(states), buffers.scratch[held, group]
    target, table = _stored(buffers, step[layout.TARGET], flip), step[layout.TABLE] ^ flip
    left, right = _stored(buffers, step[layout.LEFT], flip), _stored(buffers, step[layout.RIGHT], flip)
    zero = splat(np.float32(0))
    for first in range(start, stop, TILE):
        for category in range(tables.shape[1]):
            out = messages[target, first // TILE, category]
            low = high = zero
            for lane in range(0, TILE, _LANES):
                at_left = _locate(buffers.codes, messages, states, left, category, first + lane)
                at_right = _locate(buffers.codes, messages, states, right, category, first + lane)
                peak = zero
                for j in range(states):
                    both, peak = cells.join(
                        _incoming(tables, messages, states, left, at_left, j),
                        _incoming(tables, messages, states, right, at_right, j),
                        peak,
                    )
                    store(joined, j * TILE + lane, both)
                factor, exponent = cells.rescale(peak, at_left[2] + at_right[2])
                store(out, states * TILE + lane, exponent)
                low, high = high, factor
            p = tables[table, category].reshape(states * codes)
            for i in range(0, states, 4):
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                for j in range(states):
                    a, b, at = load(joined, j * TILE), load(joined, j * TILE + _LANES), i * codes + j
                    p0, p1, p2, p3 = p[at], p[at + codes], p[at + 2 * codes], p[at + 3 * codes]
                    a0, b0 = cells.add_term(p0, a, a0), cells.add_term(p0, b, b0)
                    a1, b1 = cells.add_term(p1, a, a1), cells.add_term(p1, b, b1)
                    a2, b2 = cells.add_term(p2, a, a2), cells.add_term(p2, b, b2)
                    a3, b3 = cells.add_term(p3, a, a3), cells.add_term(p3, b, b3)
                _store_tile(out, i, a0 * low, b0 * high)
                _store_tile(out, i + 1, a1 * low, b1 * high)
                _store_tile(out, i + 2, a2 * low, b2 * high)
                _store_tile(out, i + 3, a3 * low, b3 * high)


@cell
def _store_tile(out: NDArray, state: int, low: Any, high: Any) -> None:
    store(out, state * TILE, low)
    store(out, state * TILE + _LANES, high)


@subroutine
def _sum_at_root(buffers: Buffers, work: Work, chain: int, group: int) -> None:
    partition, start, stop = buffers.groups[group, 0], buffers.groups[group, 1], buffers.groups[group, 2]
    states, held, flip = len(buffers.states), chain % len(buffers.tables), work.flips[chain, partition]
    tables, messages, weights = (
        buffers.tables[held, partition],
        buffers.messages[held],
        buffers.scratch[held, group],
    )
    codes, patterns, root = buffers.codes, buffers.codes.shape[1], work.plans[chain, layout.ROOT_ROW]
    first, second, third = (
        _stored(buffers, root[0], flip),
        _stored(buffers, root[1], flip),
        _stored(buffers, root[2], flip),
    )
    for code in range(_code_count(states)):
        weights[code] = work.spectra[chain, partition, layout.ROOT_WEIGHTS, code]
        weights[PROTEIN_CODES + code] = work.spectra[chain, partition, layout.INVARIANT_WEIGHTS, code]
    zero = splat(np.float32(0))
    logs = left_out = convert(zero, np.float64)
    for pattern in range(start, stop, _LANES):
        shared = load_as(codes, (len(codes) - 1) * patterns + pattern, np.int32)
        total = _look_up_code(weights, PROTEIN_CODES, states, shared)
        exponent = cells.invariant_exponent(total)
        for category in range(tables.shape[1]):
            a = _locate(codes, messages, states, first, category, pattern)
            b = _locate(codes, messages, states, second, category, pattern)
            c = _locate(codes, messages, states, third, category, pattern)
            value = zero
            for j in range(states):
                product = _incoming(tables, messages, states, first, a, j)
                product *= _incoming(tables, messages, states, second, b, j)
                product *= _incoming(tables, messages, states, third, c, j)
                value = cells.add_term(weights[j], product, value)
            total, exponent = cells.add_category(total, exponent, value, a[2] + b[2] + c[2])
        factor, exponent = cells.rescale(total, exponent)
        site_log = cells.scaled_log(convert(total * factor, np.float64), convert(exponent, np.float64))
        logs = cells.add_term(convert(load(buffers.weights, pattern), np.float64), site_log, logs)
        signed = load(buffers.weights, patterns + pattern) * cells.unscaled(total * factor, exponent)
        left_out += convert(signed, np.float64)
    work.sums[chain, group, 0], work.sums[chain, group, 1] = lane_sum(logs), lane_sum(left_out)


@kernel(_nrt=False)
def follow_plans(
    buffers: Buffers, work: Work, chains: tuple[int, int], groups: tuple[int, int], fill_tables: bool
) -> None:
    """Carry out the plans of a range of chains on a range of pattern groups."""
    mode = flush_denormals()
    for chain in range(chains[0], chains[1]):
        plan, held = work.plans[chain], chain % len(buffers.tables)
        for partition in range(work.flips.shape[1] * fill_tables):
            _fill_tables(buffers, work, chain, partition)
        for group in range(groups[0], groups[1]):
            flip = work.flips[chain, buffers.groups[group, 0]]
            for step in range(plan[0, layout.STEP_COUNT]):
                _send(buffers, held, group, flip, plan[layout.FIRST_STEP + step])
            if plan[0, layout.WANTS_ROOT]:
                _sum_at_root(buffers, work, chain, group)
    restore_denormals(mode)
