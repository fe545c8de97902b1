"""Running the Pair-HMM on many pairs, with threads or on a card. Pairs of one profile should be adjacent."""

import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.align.posteriors import (
    LANES,
    MOST_PAIRINGS,
    PAIRING,
    UNPLACED,
    Pairs,
    collect_pairings,
    make_room,
    place_residues,
)
from warploci.align.posteriors_gpu import card_holds, columns_on_gpu, pairings_on_gpu
from warploci.align.profiles import Profiles
from warploci.device.pipeline import map_batches
from warploci.device.select import Device

_CELLS_A_TASK, _MOST_BYTES = 1_000_000, 2_500_000_000
# A card's thread is slow, so it takes large pairs only where there are many for each thread of the CPU.
_SMALL_CELLS, _MANY_PAIRS = 500_000, 250


def _sizes(profiles: Profiles, pairs: Pairs) -> tuple[NDArray, NDArray]:
    return np.diff(profiles.starts)[pairs.profiles], np.diff(pairs.starts)[pairs.sequences]


def _suits_card(profiles: Profiles, pairs: Pairs, device: Device) -> bool:
    rows, columns = (int(sizes.max()) for sizes in _sizes(profiles, pairs))
    is_worth_it = rows * columns <= _SMALL_CELLS or len(pairs.profiles) >= _MANY_PAIRS * device.threads
    return device.is_gpu and is_worth_it and card_holds(rows, columns, device)


def _on_threads(compute: Callable[..., Any], profiles: Profiles, pairs: Pairs, device: Device) -> list[Any]:
    """`compute(groups, a thread's store with its room)` for runs of groups. A group fills the lanes once."""
    numbers, (rows, lengths) = np.arange(len(pairs.profiles)), _sizes(profiles, pairs)
    ranks = numbers - np.maximum.accumulate(numbers * (np.diff(pairs.profiles, prepend=-1) != 0))
    groups = np.append(np.flatnonzero(ranks % LANES == 0), len(numbers))
    cells, own = rows[groups[:-1]] * np.maximum.reduceat(lengths, groups[:-1]), threading.local()
    cuts = np.flatnonzero(np.diff(np.cumsum(cells) // _CELLS_A_TASK, prepend=-1)).tolist()

    def work(task: tuple[int, int]) -> Any:
        if not hasattr(own, "room"):  # clearing new pages would take as long as the work
            own.room = make_room(rows.max(), lengths.max(), cells.max())
        return compute(groups[task[0] : task[1] + 1], own)

    threads = Device(max(min(device.threads, _MOST_BYTES // (4 * LANES * int(cells.max()))), 1))
    return list(map_batches(work, list(pairwise([*cuts, len(cells)])), threads, label="Pairing residues"))


def likely_pairings(profiles: Profiles, pairs: Pairs, device: Device) -> tuple[NDArray, NDArray[np.int64]]:
    """All the pairings, and bounds: those of the k-th pair are from the k-th bound to the next."""
    rows, counts = _sizes(profiles, pairs)[0], np.empty(len(pairs.profiles), np.int64)

    def compute(groups: NDArray, own: Any) -> NDArray:
        if len(getattr(own, "found", ())) < (most := MOST_PAIRINGS * rows[groups[0] : groups[-1]].sum()):
            own.found = np.empty(2 * most, PAIRING)
        used = collect_pairings(profiles, pairs, groups, own.room, own.found, counts)
        return own.found[:used].view(np.int64).copy()  # far quicker than field by field

    if _suits_card(profiles, pairs, device):
        parts, counts = pairings_on_gpu(profiles, pairs, device)
    else:
        parts = _on_threads(compute, profiles, pairs, device)
    pairings = parts[0] if len(parts) == 1 else np.concatenate([part.view(np.int64) for part in parts])
    return pairings.view(PAIRING), np.cumulative_sum(counts, include_initial=True)


def best_columns(profiles: Profiles, pairs: Pairs, device: Device) -> NDArray[np.int32]:
    """Each residue's column in its sequence's profile, or UNPLACED. A sequence is in at most one pair."""
    if _suits_card(profiles, pairs, device):
        return columns_on_gpu(profiles, pairs, device)
    columns = np.full(len(pairs.codes), UNPLACED, np.int32)
    _on_threads(
        lambda groups, own: place_residues(profiles, pairs, groups, own.room, columns),
        profiles,
        pairs,
        device,
    )
    return columns
