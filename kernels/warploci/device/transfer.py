"""Filling an array on the card from files, with every thread reading."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warploci.device.select import Device

# Pinning memory is slower than reading into it, so each thread reuses a little.
PIECE_BYTES = 1 << 25
_mover = threading.local()


@cache
def _movers(device: Device) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(device.threads)


def in_parallel(move: Callable[[Any], None], pieces: Iterable[Any], device: Device) -> None:
    """Run `move` on each piece, in threads that outlast the call and each have a stream."""

    def on_own_stream(piece: Any) -> None:
        if not hasattr(_mover, "stream"):
            _mover.stream = device.own_stream()
        with _mover.stream:
            move(piece)
            device.synchronize()

    device.synchronize()  # what this thread has queued may still use the target's memory
    moves = [_movers(device).submit(on_own_stream, piece) for piece in pieces]
    try:
        wait(moves)
    finally:
        for each in moves:  # after an interrupt
            each.cancel()
    for each in moves:
        each.result()


def upload_rows(
    read: Callable[[slice], NDArray], shape: tuple[int, int], dtype: DTypeLike, device: Device
) -> Any:
    """An array on the device from `read(some rows)`, which is fastest with `device.host_buffer`."""
    step = max(1, PIECE_BYTES // max(shape[1] * np.dtype(dtype).itemsize, 1))
    if not device.is_gpu or shape[0] <= step:
        return device.upload(read(slice(None)))
    out = device.xp.empty(shape, dtype)

    def move(rows: slice) -> None:
        out[rows].set(found := read(rows))
        device.synchronize()
        del found  # only now may its pinned memory be reused

    in_parallel(move, (slice(start, start + step) for start in range(0, len(out), step)), device)
    return out


def upload_bytes(read_into: Callable[[NDArray, int], None], size: int, device: Device) -> Any:
    """So many bytes on a card. `read_into(buffer, offset)` should not hold the interpreter's lock."""
    out = device.xp.empty(size, np.uint8)

    def move(start: int) -> None:
        if len(getattr(_mover, "buffer", ())) != PIECE_BYTES:
            _mover.buffer = device.host_buffer(PIECE_BYTES, np.uint8)
        read_into(piece := _mover.buffer[: size - start], start)
        (out.data + start).copy_from_host_async(piece.ctypes.data, len(piece), _mover.stream)

    in_parallel(move, range(0, size, PIECE_BYTES), device)
    return out
