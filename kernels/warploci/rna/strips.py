"""Running strips.cu: filling the matrices on a card."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel
from warploci.device.select import Device, card_properties
from warploci.rna import cells, places
from warploci.rna.places import MARGIN, Coded, Model

WIDTHS, _HALO, _HANDED = (128, 96), 32, 5  # the narrower is for cards with 64 kB of shared memory
BYTES_A_CELL, BYTES_A_BASE = 23, 700  # two matrices, the candidates, and what strips hand on
_LINES = 3 * cells.LOOP_STRIDE + 2
_MOST_PINNED_CELLS = 1 << 24  # pinning more takes longer than it saves
_MACROS = {
    **{name: getattr(cells, name) for name in ("NONE", "LOOP_STRIDE", "LEFT_BASES", "RIGHT_BASES")},
    **{name: getattr(places, name) for name in ("BASE", "OPENS", "CLOSES", "ROOM")},
}
FILL = CudaKernel(
    __file__,
    "strips.cu",
    "fill",
    [cells.pair_cell, cells.is_candidate, cells.add_branch, cells.row_start],
    [_MACROS | {"WIDTH": width} for width in WIDTHS],
)


def _strips(coded: Coded, width: int) -> tuple[NDArray[np.int64], int]:
    """As the kernel reads them, and how many rows they hand on."""
    counts = -(-coded.lengths // width)
    firsts, lengths, spans, starts, earlier = np.repeat(
        [coded.firsts, coded.lengths, coded.spans, coded.cells[:-1], np.cumsum(counts) - counts],
        counts,
        axis=1,
    )
    columns = (np.arange(len(firsts)) - earlier) * width
    rows = (width + np.minimum(columns, spans - 1)) * (columns + width < lengths)
    return np.stack([firsts, lengths, spans, starts, columns, np.cumsum(rows) - rows], axis=1), int(
        rows.sum()
    )


def fill_on_card(model: Model, coded: Coded, device: Device) -> NDArray[np.int32]:
    """As `fill_on_cpu`, from a model on the card."""
    assert device.card is not None
    width = WIDTHS[card_properties(device.card)["sharedMemPerBlockOptin"] <= 1 << 16]
    xp, (strips, rows), size = device.xp, _strips(coded, width), int(coded.cells[-1])
    matrices, place_count = xp.empty((2, size + MARGIN), np.int32), coded.places.shape[1]
    scratch = (xp.empty(each, np.int32) for each in (rows * _HANDED * _HALO + 1, place_count, 2 * size))
    FILL.launch(
        len(strips),
        width,
        *model,
        *(device.upload(coded.places), place_count, device.upload(strips)),
        *(xp.zeros(len(strips) + 1, np.int32), *scratch, *matrices),
        shared_bytes=4 * _LINES * (_HALO + width),
        **_MACROS | {"WIDTH": width},
    )
    host = device if size <= _MOST_PINNED_CELLS else Device()
    return matrices.get(out=host.host_buffer(matrices.shape, np.int32))
