"""Folding many sequences, on CPU threads and a card."""

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import Budget
from warploci.device.select import Device
from warploci.device.sharing import THREADS_A_CARD, Job, Rates, share_work
from warploci.rna import rows, strips
from warploci.rna.costs import CELLS, host_bytes
from warploci.rna.places import Model, code_sequences, matrix_cells
from warploci.rna.traceback import trace_back

CELLS_A_SECOND = Rates(CELLS.core, CELLS.card)
_CELLS_AT_ONCE = {False: 1 << 18, True: 1 << 22}  # on the CPU and on a card
_MOST_FEEDERS = 12  # they trace back too, which takes longer than the card does
_MEMORY_SHARE = 0.8


def usable_bytes(device: Device) -> int:
    return int(_MEMORY_SHARE * device.free_bytes())


def fold_all(
    letters: NDArray[np.uint8],
    marks: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    span: int,
    model: Model,
    device: Device,
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Structures, end to end as the letters are, and energies. `marks` has constraints, or is empty."""
    starts, order = np.cumsum(lengths) - lengths, np.argsort(-lengths)[: np.count_nonzero(lengths)]
    structures, energies = np.empty(len(letters), np.uint8), np.zeros(len(lengths), np.int64)
    cells = matrix_cells(lengths, np.minimum(lengths, span))
    on_card = Model._make([*map(device.upload, model[:-1]), model.allows_lonely])
    card_bytes = usable_bytes(device) if device.is_gpu else 0
    host, card = (Budget(size, len(lengths)) for size in (usable_bytes(Device()), card_bytes))
    device.synchronize()

    def fold(chosen: NDArray[np.intp], worker: Device) -> None:
        coded = code_sequences(letters, marks, starts[chosen], lengths[chosen], span)
        needed = strips.BYTES_A_CELL * int(coded.cells[-1]) + strips.BYTES_A_BASE * int(coded.lengths.sum())
        with host.holding(int(host_bytes(coded.lengths, span).sum())):
            if worker.is_gpu and needed <= card_bytes:
                with card.holding(needed):
                    matrices = strips.fill_on_card(on_card, coded, worker)
            else:
                matrices = rows.fill_on_cpu(model, coded)
            energies[chosen] = trace_back(model, coded, matrices, starts[chosen], structures)

    def compute(_: None, items: slice, worker: Device) -> None:
        chosen = order[items]
        cuts = np.flatnonzero(np.diff(np.cumsum(cells[chosen]) // _CELLS_AT_ONCE[worker.is_gpu]))
        for part in np.split(chosen, cuts + 1):
            fold(part, worker)

    rates = CELLS_A_SECOND._replace(
        feeders=int(np.clip(device.threads * 3 // 4, THREADS_A_CARD, _MOST_FEEDERS))
    )
    for _ in share_work(
        compute, [Job(None, cells[order], _CELLS_AT_ONCE[True] / 32)], [device], rates, label="Folding"
    ):
        pass
    return structures, energies
