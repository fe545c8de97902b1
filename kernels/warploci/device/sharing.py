"""Sharing work between CPU threads and cards, each taking as much as its measured rate deserves."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import Progress
from warploci.device.select import Device

Work = TypeVar("Work")
Result = TypeVar("Result")

THREADS_A_CARD = 3  # so that it has work while the others prepare or finish theirs
_LONGEST_TURN, _SHORTEST_TURN = 0.2, 0.01  # seconds
_GRAINS_A_CARD = 32
_RATE_DECAY = 0.7  # one slow turn, such as one that compiles, says little


class Job(NamedTuple, Generic[Work]):
    """Work with items that can be done apart. `costs` has the dearest first.

    A thread is slow on less than the cost `grain`.
    """

    work: Work
    costs: NDArray
    grain: float = 0


class Rates(NamedTuple):
    """First guesses of the cost that is done in a second, and the threads that it takes to feed a card."""

    thread: float
    card: float
    feeders: int = THREADS_A_CARD


class _Worker:
    def __init__(self, device: Device, rate: float, held: ExitStack) -> None:
        self.device, self.rate, self.thread = device, rate, held.enter_context(ThreadPoolExecutor(1))
        self._stream, self.most_cost = self.thread.submit(device.own_stream).result(), np.inf

    def _in_parts(self, compute: Callable[..., Any], work: Any, items: slice, cost: float) -> list[Any]:
        """What does not fit a card is halved, and a single item goes to the CPU."""
        try:
            with self._stream:
                result = compute(work, items, self.device)
                self.device.synchronize()
            return [result]
        except MemoryError:
            if not self.device.is_gpu:
                raise
        if (middle := (items.start + items.stop) // 2) == items.start:
            return [compute(work, items, Device(1))]
        self.most_cost = min(self.most_cost, cost / 2)
        halves = slice(items.start, middle), slice(middle, items.stop)
        return [result for half in halves for result in self._in_parts(compute, work, half, cost)]

    def run(self, compute: Callable[..., Any], work: Any, items: slice, cost: float) -> list[Any]:
        started = time.perf_counter()
        results = self._in_parts(compute, work, items, cost)
        self.rate = max(cost / (time.perf_counter() - started), _RATE_DECAY * self.rate)
        return results


def _workers(devices: Sequence[Device], rates: Rates, held: ExitStack) -> list[_Worker]:
    feeders = [replace(device, threads=1) for device in devices if device.is_gpu] * rates.feeders
    return [_Worker(device, rates.card / rates.feeders, held) for device in feeders] + [
        _Worker(Device(1), rates.thread, held) for _ in range(devices[0].threads - len(feeders))
    ]


def _best_free(idle: list[_Worker], least_rate: float) -> _Worker | None:
    """A slower thread would finish after the cards."""
    able = (each for each in idle if each.device.is_gpu or each.rate >= least_rate)
    return max(able, key=lambda each: (each.device.is_gpu, each.rate), default=None)


def share_work(
    compute: Callable[[Work, slice, Device], Result],
    jobs: Iterable[Job[Work]],
    devices: Sequence[Device],
    rates: Rates,
    *,
    label: str,
) -> Iterator[Result]:
    """Yield `compute(work, some of its items, one thread or card)` until all are done, in any order.

    Cards take the dearest items, and threads beside them the cheapest. Turns shorten toward the end, so that
    all finish together. Who gets an item is chance, so its result must not depend on that. Items may be
    done again after a card has run out of memory.
    """
    running: dict[Future[list[Result]], _Worker] = {}
    progress, has_card = Progress(label, None), any(device.is_gpu for device in devices)

    def collect(timeout: float | None) -> Iterator[Result]:
        for future in wait(running, timeout, FIRST_COMPLETED).done:
            idle.append(running.pop(future))
            yield from future.result()

    with ExitStack() as held:
        workers = _workers(devices, rates, held)
        idle = workers.copy()
        for job, following in pairwise(chain(jobs, [None])):
            assert job is not None
            totals = np.cumulative_sum(job.costs, dtype=float, include_initial=True)
            first, stop, later = 0, len(job.costs), following.costs.sum(dtype=float) if following else 0
            while first < stop:
                left = totals[stop] - totals[first]
                seconds = (left + later) / sum(each.rate for each in workers)
                yield from collect(0)
                while not (worker := _best_free(idle, job.grain / seconds if has_card else 0)):
                    yield from collect(None)
                idle.remove(worker)
                grain = job.grain * (_GRAINS_A_CARD if worker.device.is_gpu else 1)
                cost = min(
                    max(worker.rate * np.clip(seconds, _SHORTEST_TURN, _LONGEST_TURN), grain),
                    worker.most_cost,
                )
                if has_card and not worker.device.is_gpu:
                    cut = int(np.clip(totals.searchsorted(totals[stop] - cost), first, stop - 1))
                    items, stop = slice(cut, stop), cut
                else:
                    cost = left / max(round(left / cost), 1)  # leave no crumb
                    cut = int(np.clip(totals.searchsorted(totals[first] + cost - 0.5), first + 1, stop))
                    items, first = slice(first, cut), cut
                cost = totals[items.stop] - totals[items.start]
                running[worker.thread.submit(worker.run, compute, job.work, items, cost)] = worker
            progress.advance()
        while running:
            yield from collect(None)
