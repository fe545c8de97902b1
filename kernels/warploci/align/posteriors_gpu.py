"""Running posteriors.cu on as many pairs at a time as the card's memory holds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.align import posteriors
from warploci.align.posteriors import HEADROOM, MOST_PAIRINGS, PAIRING, UNPLACED, Pairs
from warploci.align.profiles import MOVES, Profiles
from warploci.align.scoring import CODES
from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.select import Device, download

_WARP, _STRIDE = 32, 16
_MOST_BYTES = 8 << 30
_SIZES = {
    "STRIDE": _STRIDE,
    "CODES": CODES,
    "MOVES": MOVES,
    "HEADROOM": HEADROOM,
    "MOST_PAIRINGS": MOST_PAIRINGS,
}
_PLACE, _COUNT, _COLLECT = (_SIZES | {"STEP": step} for step in range(3))
_CELLS = "posterior_cell", "bounded_power", "rescale", "chance_cell", "is_likely", "gain_cell"
_KERNEL = CudaKernel(
    __file__,
    "posteriors.cu",
    "posteriors",
    cells=[getattr(posteriors, name) for name in _CELLS],
    variants=[_PLACE, _COUNT, _COLLECT],
)


def card_holds(rows: int, columns: int, device: Device) -> bool:
    """Whether a warp of such pairs fits."""
    return 4 * _WARP * (rows + 4) * (columns + _STRIDE + 1) < min(_MOST_BYTES, device.free_bytes() // 2)


def _launches(profiles: Profiles, pairs: Pairs, device: Device) -> Iterator[tuple[Callable[..., None], Any]]:
    """For each batch a function of the marks, the output and the step, and room for the marks."""
    rows, lengths = np.diff(profiles.starts)[pairs.profiles], np.diff(pairs.starts)[pairs.sequences]
    warps, (warp_rows, warp_lengths) = (
        np.arange(len(rows)) // _WARP,
        (np.maximum.reduceat(sizes, np.arange(0, len(rows), _WARP)) for sizes in (rows, lengths)),
    )
    columns = -(-warp_lengths // _STRIDE) * _STRIDE
    chances = _WARP * (3 * columns + warp_rows)
    starts = np.cumulative_sum(chances + _WARP * warp_rows * columns, include_initial=True)
    floats = int(max(min(starts[-1], _MOST_BYTES // 4, device.free_bytes() // 8), np.diff(starts).max()))
    inputs = [device.upload(each) for each in (profiles.odds, profiles.moves, profiles.columns, pairs.codes)]
    room, first = device.xp.empty(floats, np.float32), 0
    places = profiles.starts[pairs.profiles], rows, pairs.starts[pairs.sequences], lengths
    tasks = np.stack([*places, columns[warps], starts[warps], chances[warps]], axis=1)
    while first < len(columns):
        stop = int(np.searchsorted(starts, starts[first] + floats, "right")) - 1
        batch = tasks[first * _WARP : stop * _WARP] - [0, 0, 0, 0, 0, starts[first], 0]
        grid, own = blocks_for(len(batch), _WARP), device.upload(batch)
        yield (
            partial(_KERNEL.launch, grid, _WARP, own, len(batch), *inputs, room),
            device.xp.empty(len(batch), np.int64),
        )
        first = stop


def pairings_on_gpu(profiles: Profiles, pairs: Pairs, device: Device) -> tuple[list[NDArray], NDArray]:
    """The likely pairings in parts, and how many each pair has."""
    parts, counts, xp = [], [], device.xp
    for launch, marks in _launches(profiles, pairs, device):
        launch(marks, xp.empty(1, np.int32), **_COUNT)
        counts.append(download(marks))
        found = xp.empty(2 * int(counts[-1].sum()), np.int32)
        launch(device.upload(np.cumsum(counts[-1]) - counts[-1]), found, **_COLLECT)
        parts.append(download(found).view(PAIRING))
    return parts, np.concatenate(counts)


def columns_on_gpu(profiles: Profiles, pairs: Pairs, device: Device) -> NDArray[np.int32]:
    columns = device.xp.full(len(pairs.codes), UNPLACED, np.int32)
    for launch, marks in _launches(profiles, pairs, device):
        launch(marks, columns, **_PLACE)
    return download(columns)
