"""Bringing stored genotypes to a device."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.cuda import CudaKernel, blocks_for
from warploci.device.select import Device
from warploci.device.transfer import upload_bytes, upload_rows
from warploci.formats.genotypes import FileStore, Genotypes
from warploci.formats.packing import padded_width

GATHER = CudaKernel(__file__, "loading.cu", "gather_calls")
_ROWS_A_THREAD = 32
_MOST_WASTE = 2  # bytes sent to a card for each one that is wanted


@lru_cache(maxsize=2)
def _columns_on(device: Device, genotypes: Genotypes) -> Any:
    columns = device.upload(genotypes.columns, np.int32)
    device.synchronize()  # for the other streams
    return columns


def _gather(genotypes: Genotypes, store: FileStore, rows: NDArray[np.intp], out: Any, device: Device) -> None:
    first, width = int(rows.min()), store.width
    stored = upload_bytes(
        lambda buffer, at: store.read_bytes(buffer, first * width + at),
        (int(rows.max()) + 1 - first) * width,
        device,
    )
    starts, columns, words = (
        device.upload((rows - first) * width),
        _columns_on(device, genotypes),
        out.shape[1] // 4,
    )
    GATHER.launch(
        (blocks_for(len(rows), _ROWS_A_THREAD), blocks_for(words, 128)), 128,
        stored, starts, len(rows), _ROWS_A_THREAD, columns, len(columns), words, out.view(np.uint32),
    )  # fmt: skip


def load_rows(genotypes: Genotypes, markers: NDArray[np.intp], device: Device) -> Any:
    """As `Genotypes.read`. A card takes stretches of a file as they are, and picks the calls out itself."""
    samples = genotypes.shape[1]
    width, dtype = (padded_width(samples), np.uint8) if genotypes.hard_calls else (samples, np.float32)
    if device.is_gpu and genotypes.hard_calls and genotypes.on_autosomes[markers].all():
        runs: list[Any] = list(genotypes.by_store(genotypes.rows[markers]))
        if all(
            isinstance(store, FileStore)
            and (np.ptp(rows) + 1) * store.width <= _MOST_WASTE * len(rows) * width
            for _, _, store, rows in runs
        ):
            out = device.xp.empty((len(markers), width), dtype)
            for start, stop, store, rows in runs:
                _gather(genotypes, store, rows, out[start:stop], device)
            return out
    return upload_rows(
        lambda piece: genotypes.read(markers[piece], device.host_buffer), (len(markers), width), dtype, device
    )
