"""How far a search has come. Its comparisons end in any order, so that is up to the first unfinished."""

from collections.abc import Iterable, Iterator

import numpy as np

from warploci.align.leaders import Leaders, Origins
from warploci.align.scores import Comparison
from warploci.device.select import Device
from warploci.device.sharing import Job
from warploci.formats.checkpoints import Checkpoint, Saved

# A block's first and last batches, and the end of the queries that are compared with it.
_Place = tuple[int, int, int]


def _place(work: Comparison[Origins]) -> _Place:
    subjects = work.label.subjects
    return int(subjects[0] >> 32), int(subjects[-1] >> 32), work.queries.stop


class Frontier:
    """Hits from beyond it are saved too, and `leaders` takes no hit twice."""

    def __init__(self, leaders: Leaders, checkpoint: Checkpoint) -> None:
        self._leaders, self._checkpoint = leaders, checkpoint
        self._items_left: dict[_Place, int] = {}
        self._done = (0, 0, 0)
        if saved := checkpoint.load():
            self._done = tuple(saved.about["done"])
            leaders.merge(saved.arrays["hits"])
        first, last, queries = self._done
        self.first_batch = last + 1 if queries == len(leaders.hits) else first

    def saved(self) -> Saved:
        return Saved({"done": self._done}, {"hits": np.concatenate(self._leaders.hits.copy())})

    def unfinished(self, jobs: Iterable[Job[Comparison[Origins]]]) -> Iterator[Job[Comparison[Origins]]]:
        """Of the jobs from `first_batch` on."""
        done = self._done
        for job in jobs:
            if len(job.costs) and ((place := _place(job.work))[:2] != done[:2] or place > done):
                self._items_left[place] = len(job.costs)
                yield job

    def compare(self, work: Comparison[Origins], items: slice, worker: Device) -> tuple[_Place, int]:
        self._leaders.compare(work, items, worker)
        return _place(work), items.stop - items.start

    def advance(self, place: _Place, items: int) -> None:
        """Takes what `compare` returns."""
        self._items_left[place] -= items
        while self._items_left and not self._items_left[first := next(iter(self._items_left))]:
            with self._checkpoint.step():
                del self._items_left[first]
                self._done = first
