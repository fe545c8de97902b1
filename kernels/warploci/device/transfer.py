"""Filling an array on the card from files, with every thread reading."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warploci.device.select import Device

# Pinning memory is slower than reading into it, so each thread reuses a little.
PIECE_BYTES = 1 << 24
_mover = threading.local()


@cache
def _movers(device: Device) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(device.threads)


def upload_rows(
    read: Callable[[slice], NDArray], shape: tuple[int, int], dtype: DTypeLike, device: Device
) -> Any:
    """An array on the device from `read(some rows)`, which is fastest with `device.host_buffer`."""
    step = max(1, PIECE_BYTES // max(shape[1] * np.dtype(dtype).itemsize, 1))
    if not device.is_gpu or shape[0] <= step:
        return device.upload(read(slice(None)))
    out = device.xp.empty(shape, dtype)

    def move(start: int) -> None:
        if not hasattr(_mover, "stream"):
            _mover.stream = device.own_stream()
        found = read(slice(start, start + step))
        with _mover.stream:
            out[start : start + step].set(found)
            device.synchronize()

    device.synchronize()  # what this thread has queued may still use that memory
    moves = [_movers(device).submit(move, start) for start in range(0, len(out), step)]
    wait(moves)
    for each in moves:
        each.result()
    return out
