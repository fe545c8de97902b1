"""What work costs in time and memory, from its operations and their measured rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_START_SECONDS, _GPU_START_SECONDS = 0.7, 2.5
_BASE_BYTES, _GPU_HOST_BYTES = 330e6, 1.5e9  # the libraries, and a card's pinned buffers
_SECONDS_A_THREAD = 0.5  # less work is not worth another
_LEAST_SECONDS_SAVED = 30  # by a card that is worth queueing for


class Ceiling(NamedTuple):
    """A kind of operation, and how many one AVX-512 core and one Hopper card do in a second.

    With no rate for a card it stays on the CPU.
    """

    name: str
    core: float
    card: float = 0
    is_serial: bool = False


READING = Ceiling("reading the file", 1.5e9, is_serial=True)


@dataclass(frozen=True)
class Cost:
    operations: Mapping[Ceiling, float] = field(default_factory=dict)
    held_bytes: float = 0
    bytes_a_thread: float = 0
    most_threads: int = 16

    def __add__(self, other: "Cost") -> "Cost":
        kinds = {*self.operations, *other.operations}
        return Cost(
            {kind: self.operations.get(kind, 0) + other.operations.get(kind, 0) for kind in kinds},
            self.held_bytes + other.held_bytes,
            self.bytes_a_thread + other.bytes_a_thread,
            min(self.most_threads, other.most_threads),
        )

    def share(self, jobs: int) -> "Cost":
        """That of one job among so many."""
        operations = {kind: count / jobs for kind, count in self.operations.items()}
        return Cost(operations, self.held_bytes, self.bytes_a_thread, self.most_threads)

    @property
    def cpu_seconds(self) -> float:
        """Of the work that a card could take, on one core."""
        return sum(count / kind.core for kind, count in self.operations.items() if kind.card)

    @property
    def threads(self) -> int:
        shared = sum(count / kind.core for kind, count in self.operations.items() if not kind.is_serial)
        return max(min(math.ceil(shared / _SECONDS_A_THREAD), self.most_threads), 1)

    def parts(self, threads: int, on_gpu: bool) -> dict[str, float]:
        """Seconds, by what takes them."""
        return {"start-up": _START_SECONDS + _GPU_START_SECONDS * on_gpu} | {
            kind.name: count / ((on_gpu and kind.card) or kind.core * (1 if kind.is_serial else threads))
            for kind, count in self.operations.items()
        }

    def seconds(self, threads: int, on_gpu: bool) -> float:
        return sum(self.parts(threads, on_gpu).values())

    def megabytes(self, threads: int, on_gpu: bool) -> float:
        return (
            _BASE_BYTES + _GPU_HOST_BYTES * on_gpu + self.held_bytes + threads * self.bytes_a_thread
        ) / 1e6

    @property
    def is_worth_a_gpu(self) -> bool:
        return self.seconds(self.threads, False) - self.seconds(self.threads, True) > _LEAST_SECONDS_SAVED
