"""What a scan of pairs has found so far, on disk: a killed job's checkpoint, or a finished shard."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from warploci.errors import InputError
from warploci.formats.checkpoints import VERSION, Checkpoint, Saved
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.saved_arrays import load_arrays
from warploci.scan.results import BestRows
from warploci.scan.settings import ScanSettings


class Share(NamedTuple):
    """One job's `shard` of so many `shards`, counted from 0, and where it saves each trait."""

    shard: int = 0
    shards: int = 1
    checkpoint_of: Callable[[str], Checkpoint] = Checkpoint().part


WHOLE = Share()


def best_pairs(settings: ScanSettings) -> BestRows:
    return BestRows(settings.report_p, settings.max_rows, ("marker1", "marker2"))


class Progress:
    """One trait's `best` rows from the first `done` patches of `size`."""

    def __init__(self, best: BestRows, size: int, checkpoint: Checkpoint) -> None:
        self.best, self.done, self.size, self._checkpoint = best, 0, size, checkpoint
        if saved := checkpoint.load():
            best.restore(saved)
            self.done, self.size = saved.about["done"], saved.about["size"]

    def add(self, patch: BestRows) -> None:
        with self._checkpoint.step():
            self.best.add(patch.rows())
            self.best.was_cut |= patch.was_cut
            self.done += 1

    def saved(self) -> Saved:
        return self.best.saved(done=self.done, size=self.size)


def _file(folder: StrPath, trait: str) -> Any:
    return Checkpoint(Path(folder, "state.npz")).part(trait).path


def keep_shard(share: Share, traits: Iterable[str], folder: StrPath) -> None:
    """The finished checkpoints become `folder`."""
    with atomic_path(folder) as partial:
        partial.mkdir()
        for trait in traits:
            shutil.copy(str(share.checkpoint_of(trait).path), partial)
        shutil.rmtree(folder, ignore_errors=True)


def merged(
    shards: Sequence[StrPath], traits: Iterable[str], settings: ScanSettings
) -> Iterator[tuple[str, BestRows]]:
    for trait in traits:
        best, tests = best_pairs(settings), 0
        for shard in shards:
            stored = load_arrays(_file(shard, trait))
            if stored is None or stored[0].get("version") != VERSION:
                raise InputError(shard, f"has no readable pairs of {trait!r}", "Delete it and run again.")
            best.restore(Saved(*stored))
            tests += best.tests
        best.tests = tests
        yield trait, best
