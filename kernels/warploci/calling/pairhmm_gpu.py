"""Running pairhmm.cu: in float32, and again in float64 for the reads that need it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warploci.calling.packed import GAP_QUALITY, PackedGroups
from warploci.calling.pairhmm_model import (
    ANY_BASE,
    BASE_CODES,
    ERROR_RATES,
    LEAST_TRUSTED_SUM,
    LONGEST_FLOAT32_READ,
    START,
    finish_likelihood,
    forward_cell,
)
from warploci.calling.pairhmm_plan import BLANK, LANES, WARP_WORDS, Shape, copy_results, plan_warps
from warploci.calling.pairhmm_strip import row_coefficients
from warploci.device.cuda import CudaKernel, Variant
from warploci.device.select import Device


class Precision(NamedTuple):
    """A variant of the kernel, with the value of row 0 and the least trusted sum."""

    variant: Variant
    shape: Shape
    start: float
    least_trusted: float


def _precision(real: str, warps: int, shape: Shape, start: float, least_trusted: float) -> Precision:
    sizes = {"ROWS": shape.rows, "STRIDE": shape.stride, "CHECKPOINTS": shape.checkpoints}
    variant: Variant = {
        "REAL": real,
        "WARPS_A_PROCESSOR": warps,
        "ANY_BASE": ANY_BASE,
        "BLANK": BLANK,
        **sizes,
    }
    return Precision(variant, shape, start, least_trusted)


# Eight threads of 19 rows hold a read of 150 or 151, and three such warps fit a scheduler's registers.
NARROW = _precision("float", 12, Shape(LONGEST_FLOAT32_READ, 19, 48, 6, 4), START, LEAST_TRUSTED_SUM)
# Few reads come this far, so their haplotypes are spread over more warps.
_WIDE = _precision("double", 8, Shape(16 * LANES, 16, 4, 1, 1), 2.0**1000, 1e-280)


def flat_row_coefficients(
    is_blank: Any,
    is_first: Any,
    is_last: Any,
    error: Any,
    a: Any,
    d: Any,
    g: Any,
    next_a: Any,
    next_d: Any,
    next_g: Any,
) -> Any:
    """`row_coefficients` without the tuples, which tracing cannot unpack."""
    return row_coefficients(is_blank, is_first, is_last, (error, a, d, g), (None, next_a, next_d, next_g))


_FORWARD = CudaKernel(
    __file__,
    "pairhmm.cu",
    "forward",
    cells=[forward_cell, flat_row_coefficients, finish_likelihood],
    variants=[NARROW.variant, _WIDE.variant],
)


class _Mirror:
    """An array in pinned memory and its twin on the card. They only grow, as allocating either is slow."""

    def __init__(self, dtype: DTypeLike, device: Device) -> None:
        self._device, self.on_host = device, np.empty(0, dtype)
        self.reserve(1 << 16)

    def reserve(self, size: int) -> None:
        """Make room, and keep what the host holds."""
        if size > len(old := self.on_host):
            room = 1 << int(size - 1).bit_length()
            self.on_host, self.on_card = (
                self._device.host_buffer(room, old.dtype),
                self._device.xp.empty(room, old.dtype),
            )
            self.on_host[: len(old)], self.address = old, self.on_host.ctypes.data


class Workspace:
    """A stream and the memory for one batch at a time.

    The threads that feed a card are bound by the interpreter's lock, so the steps make few calls.
    """

    def __init__(self, device: Device) -> None:
        self.stream: Any = device.own_stream()
        with self.stream:
            self._tables = device.upload(BASE_CODES), device.upload(ERROR_RATES)
            self._plan, self._results = _Mirror(np.int32, device), _Mirror(np.float64, device)

    def load(self, packed: PackedGroups, reads: tuple[int, int], results: int) -> None:
        letters = packed.reads[packed.read_starts[reads[0]] : packed.read_starts[reads[1]]].reshape(-1)
        self._usual_extension = ERROR_RATES[letters[GAP_QUALITY]]
        self._reads, self._read_words, self._card_copy = reads, len(letters) // 4 + 1, None
        self._plan.reserve(self._read_words)
        self._plan.on_host.view(np.uint8)[: len(letters)] = letters
        self._results.reserve(results)
        self._result_bytes, self.results = 8 * results, self._results.on_host[:0]
        self._results.on_card.data.memset_async(0xFF, self._result_bytes, self.stream)  # NaN

    def deal(self, packed: PackedGroups, precision: Precision) -> bool:
        """Send a plan for the reads that have no finite results yet. Are there any?"""
        plan, self._precision = self._plan, precision
        while True:
            self._first_warp, self._end = plan_warps(
                packed, *self._reads, precision.shape, self.results, plan.on_host, self._read_words
            )
            if self._end <= len(plan.on_host):
                break
            plan.reserve(self._end)
        if self._end == self._first_warp:
            return False
        first = 4 * self._read_words if self._card_copy is plan.on_card else 0
        (plan.on_card.data + first).copy_from_host_async(
            plan.address + first, 4 * self._end - first, self.stream
        )
        self._card_copy = plan.on_card
        return True

    def launch(self) -> None:
        variant, _, start, least_trusted = self._precision
        warps = (self._end - self._first_warp) // WARP_WORDS
        inputs = self._plan.on_card, self._first_warp, *self._tables, self._usual_extension
        _FORWARD.launch(
            warps, LANES, *inputs, start, least_trusted, self._results.on_card, shared_bytes=0, **variant
        )

    def fetch(self) -> None:
        self._results.on_card.data.copy_to_host_async(self._results.address, self._result_bytes, self.stream)
        self.stream.synchronize()
        self.results = self._results.on_host[: self._result_bytes // 8]


_idle_workspaces: defaultdict[int | None, list[Workspace]] = defaultdict(list)


@contextmanager
def own_workspace(device: Device) -> Iterator[Workspace]:
    """One that no other thread has, with its stream as the current one. After an error it is dropped."""
    device.xp.cuda.Device(device.card).use()
    idle = _idle_workspaces[device.card]
    try:
        workspace = idle.pop()
    except IndexError:
        workspace = Workspace(device)
    with workspace.stream:
        yield workspace
    idle.append(workspace)


def forward_on_gpu(
    packed: PackedGroups, reads: tuple[int, int], out: NDArray[np.float64], device: Device
) -> bool:
    """Fill `out` with the log10 likelihoods of a range of reads.

    Returns whether all are finite. They are not where rows must be rescaled.
    """
    with own_workspace(device) as workspace:
        workspace.load(packed, reads, len(out))
        for precision in (NARROW, _WIDE):
            if workspace.deal(packed, precision):
                workspace.launch()
                workspace.fetch()
        if not len(workspace.results):  # every read is too long
            workspace.fetch()
        return bool(copy_results(workspace.results, out))
