"""The one batch pipeline: reading, computing and writing overlap, within a memory budget."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from warploci.device.select import Device

logger = logging.getLogger(__name__)

Batch = TypeVar("Batch")
Result = TypeVar("Result")

DEFAULT_BUDGET_BYTES = 1 << 30
_REPORT_SECONDS = 5.0


class Budget:
    """Admits batches while they fit. One always fits, however large."""

    def __init__(self, most_bytes: int, most_batches: int) -> None:
        self._bytes_left, self._most_batches, self._held = most_bytes, most_batches, 0
        self._changed, self._closed = threading.Condition(), False

    def take(self, size: int) -> bool:
        def fits() -> bool:
            return not self._held or (size <= self._bytes_left and self._held < self._most_batches)

        with self._changed:
            self._changed.wait_for(lambda: self._closed or fits())
            self._bytes_left, self._held = self._bytes_left - size, self._held + 1
            return not self._closed

    def give_back(self, size: int) -> None:
        with self._changed:
            self._bytes_left, self._held = self._bytes_left + size, self._held - 1
            self._changed.notify_all()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.take(size)
        try:
            yield
        finally:
            self.give_back(size)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()


class Progress:
    """Logs how far long work has come. Short work stays quiet."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._started = time.monotonic()
        self._next_report = self._started + _REPORT_SECONDS

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        now = time.monotonic()
        if now < self._next_report:
            return
        elapsed = now - self._started
        self._next_report = now + max(_REPORT_SECONDS, elapsed / 10)
        if self._total:
            left = elapsed * (self._total / self._done - 1)
            logger.info(
                "%s: %.0f%% done, about %.0f s left", self._label, 100 * self._done / self._total, left
            )
        else:
            logger.info("%s: %d batches in %.0f s", self._label, self._done, elapsed)


def map_batches(
    compute: Callable[[Batch], Result],
    batches: Iterable[Batch],
    device: Device,
    *,
    label: str,
    batch_bytes: int | Callable[[Batch], int] = 0,
    budget_bytes: int = DEFAULT_BUDGET_BYTES,
    workers: int | None = None,
    total: int | None = None,
) -> Iterator[Result]:
    """Yield `compute(batch)` for each batch, in order.

    One thread iterates over `batches` (reading), workers compute, and the caller consumes (writing).
    On a GPU each worker has its own stream. An error anywhere reaches the caller and stops the rest.

    Parameters
    ----------
    batch_bytes, budget_bytes
        What a batch needs until its result is consumed, and what all batches under way may need together.
    workers
        `device.threads` by default. Several workers each get one BLAS thread.
    total
        The number of batches, for the progress log, where `batches` has no length.
    """
    workers = workers or device.threads
    total = len(batches) if isinstance(batches, Sized) else total
    if total == 1:  # nothing to overlap
        yield from map(compute, batches)
        return
    budget, progress = Budget(budget_bytes, 2 * workers + 1), Progress(label, total)
    under_way: SimpleQueue[tuple[Future[Result], int] | None] = SimpleQueue()
    worker = threading.local()

    def work(batch: Batch) -> Result:
        if not hasattr(worker, "stream"):
            worker.stream = device.own_stream()
        with worker.stream:
            result = compute(batch)
            device.synchronize()
        return result

    def read() -> None:
        try:
            for n, batch in enumerate(batches):
                size = batch_bytes(batch) if callable(batch_bytes) else batch_bytes
                if not budget.take(size):
                    return
                under_way.put((future := pool.submit(work, batch), size))
                if device.is_gpu and n == 0:  # or every worker would compile the same kernels
                    wait([future])
        finally:
            under_way.put(None)

    device.synchronize()
    blas: Any = threadpool_limits(1, "blas") if workers > 1 else nullcontext()
    with blas, ThreadPoolExecutor(workers) as pool, ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read)
        try:
            while (entry := under_way.get()) is not None:
                yield entry[0].result()
                budget.give_back(entry[1])
                progress.advance()
            reading.result()
        finally:
            budget.close()
            pool.shutdown(cancel_futures=True)
