"""Choosing where a computation runs, and holding that device while it does."""

import importlib.util
import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock, Timeout
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import threadpool_limits

from warploci.errors import DeviceError, suggest

logger = logging.getLogger(__name__)

INSTALL_HINT = "In the warploci checkout, run `pip install '.[cuda13]'` (or '.[cuda12]' for an older driver)."
# Importing CuPy and opening a card take about this long, so `auto` keeps shorter work on the CPU.
_GPU_START_SECONDS = 2.0


@dataclass(frozen=True)
class Device:
    """CPU threads, and a card if there is one. Made by `use`."""

    threads: int = 1
    card: int | None = None

    @property
    def is_gpu(self) -> bool:
        return self.card is not None

    @property
    def xp(self) -> Any:
        """The array library: NumPy or CuPy."""
        return importlib.import_module("cupy") if self.is_gpu else np

    @property
    def linalg(self) -> Any:
        """scipy.linalg or its CuPy twin."""
        return importlib.import_module("cupyx.scipy.linalg" if self.is_gpu else "scipy.linalg")

    @property
    def name(self) -> str:
        return card_properties(self.card)["name"].decode() if self.card is not None else "CPU"

    def upload(self, array: Any, dtype: DTypeLike | None = None) -> Any:
        """A C-contiguous array on this device, copied only if it must be."""
        return self.xp.asarray(array, dtype=dtype, order="C")

    def host_buffer(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray:
        """Uninitialised host memory that this device transfers fastest."""
        return (importlib.import_module("cupyx").empty_pinned if self.is_gpu else np.empty)(shape, dtype)

    def free_bytes(self) -> int:
        """Memory that arrays on this device can still take."""
        if not self.is_gpu:
            return min(int(psutil.virtual_memory().available), _left_of_allocation())
        return int(
            self.xp.cuda.Device(self.card).mem_info[0] + self.xp.get_default_memory_pool().free_bytes()
        )

    def synchronize(self) -> None:
        """Wait for the work that this thread has queued."""
        if self.is_gpu:
            self.xp.cuda.get_current_stream().synchronize()

    def own_stream(self) -> AbstractContextManager[Any]:
        """Bind this thread to the card, with a stream of its own so that copies overlap kernels."""
        if not self.is_gpu:
            return nullcontext()
        self.xp.cuda.Device(self.card).use()
        return self.xp.cuda.Stream()


def _left_of_allocation() -> int:
    """A Slurm job is killed at its own limit, however much the node has free."""
    cores = int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or cores * int(
        os.environ.get("SLURM_MEM_PER_CPU", 0)
    )
    return (megabytes << 20) - int(psutil.Process().memory_info().rss) if megabytes else sys.maxsize


def download(array: Any) -> NDArray:
    """The array in host memory."""
    return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)


def available_threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def find_cards() -> tuple[int, str]:
    """How many cards are usable and, if none, why."""
    if importlib.util.find_spec("cupy") is None:
        return 0, f"CuPy is not installed. {INSTALL_HINT}"
    try:
        cupy = importlib.import_module("cupy")
        # Each kind of sum would compile CUB's templates first, for seconds. Its prebuilt routines stay on.
        cupy._core.set_reduction_accelerators([])
        return cupy.cuda.runtime.getDeviceCount(), "CUDA sees no card."
    except (ImportError, RuntimeError) as error:
        return 0, f"CUDA does not start ({error}). Check the NVIDIA driver with nvidia-smi."


def require_card() -> None:
    cards, why_none = find_cards()
    if not cards:
        raise DeviceError(f"The device is 'gpu', but {why_none} Or set the device to 'auto' or 'cpu'.")


@cache
def card_properties(card: int) -> dict[str, Any]:
    """CUDA's description of a card."""
    return dict(importlib.import_module("cupy").cuda.runtime.getDeviceProperties(card))


def _card_lock(card: int) -> Any:
    # Snakemake counts GPUs but hands out no ids, so the jobs of one user on one node take turns by lock.
    bus = importlib.import_module("cupy").cuda.Device(card).pci_bus_id.replace(":", "-")
    return FileLock(Path(tempfile.gettempdir()) / f"warploci-{os.getuid()}-{bus}.lock", is_singleton=True)


@contextmanager
def _free_card() -> Iterator[int]:
    with ExitStack() as held:
        for attempt in range(2**62):
            card = attempt % find_cards()[0]
            try:
                held.enter_context(_card_lock(card).acquire(blocking=False))
                break
            except Timeout:
                if attempt + 1 == find_cards()[0]:
                    logger.info("Waiting for another warploci job to finish with the GPU")
                time.sleep(0.02)
        held.enter_context(importlib.import_module("cupy").cuda.Device(card))
        yield card


@contextmanager
def use(
    device: "str | Device" = "auto", threads: int | None = None, cpu_seconds: float = np.inf
) -> Iterator[Device]:
    """Hold a device for the length of a `with` block.

    Parameters
    ----------
    device
        "cpu", "gpu" (an error if there is none), "auto", or a device that the caller already holds.
    threads
        CPU threads, BLAS included. All available cores by default.
    cpu_seconds
        Roughly how long one core would take. "auto" does not start a GPU for less than it saves.
    """
    if isinstance(device, Device):
        yield device
        return
    if device not in ("auto", "cpu", "gpu"):
        raise DeviceError(f"There is no device {device!r}. {suggest(device, ('auto', 'cpu', 'gpu'))}")
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    threads = threads or available_threads()
    if device == "gpu":
        require_card()
    on_gpu = device == "gpu" or (
        device == "auto" and cpu_seconds / threads > _GPU_START_SECONDS and find_cards()[0]
    )
    spinning = min(threads, available_threads())  # more BLAS threads than cores are a hundred times slower
    with _free_card() if on_gpu else nullcontext() as card, threadpool_limits(spinning, "blas"):
        chosen = Device(threads, card)
        logger.debug("Running on %s with %d threads", chosen.name, threads)
        yield chosen


@contextmanager
def with_more_cards(device: Device, most: int) -> Iterator[list[Device]]:
    """The device and, if it is a card, others that are free now, up to `most` in all."""
    devices = [device]
    with ExitStack() as held:
        for card in range(find_cards()[0] if device.is_gpu else 0):
            if card != device.card and len(devices) < most:
                with suppress(Timeout):
                    held.enter_context(_card_lock(card).acquire(blocking=False))
                    devices.append(Device(device.threads, card))
        yield devices
