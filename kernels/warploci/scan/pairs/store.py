"""What a scan of pairs has found so far, on disk: a killed job's checkpoint, or a finished shard."""

import hashlib
import json
import logging
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from warploci.digest import code_digest
from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.saved_arrays import load_arrays, save_arrays
from warploci.scan.results import BestRows, Rows
from warploci.scan.settings import ScanSettings

logger = logging.getLogger(__name__)

VERSION = 1
SAVE_SECONDS = 120.0
_MOST_HASHED_BYTES = 1 << 26  # a larger file is known by its size and time


class Share(NamedTuple):
    """One job's `shard` of so many `shards`, counted from 0; and the folder and key of its checkpoint."""

    shard: int = 0
    shards: int = 1
    checkpoint: Path | None = None
    key: str = ""


WHOLE = Share()


def job_key(paths: Iterable[StrPath], *settings: Any) -> str:
    """Changes with the inputs, the settings and the code."""
    digest = hashlib.sha256(
        json.dumps([code_digest("warploci.scan.pairs.run"), settings], default=str).encode()
    )
    for path in map(Path, paths):
        status = path.stat()
        small = status.st_size <= _MOST_HASHED_BYTES
        digest.update(path.read_bytes() if small else f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


def best_pairs(settings: ScanSettings) -> BestRows:
    return BestRows(settings.report_p, settings.max_rows, ("marker1", "marker2"))


def _file(folder: Path, trait: str) -> Path:
    return folder / f"{hashlib.sha256(trait.encode()).hexdigest()[:32]}.npz"


def _read(path: Path) -> tuple[dict[str, Any], Rows] | None:
    stored = load_arrays(path)
    return stored if stored and stored[0].get("version") == VERSION else None


def _restore(best: BestRows, about: dict[str, Any], rows: Rows) -> None:
    best.add(rows)
    best.was_cut |= about["was_cut"]


class Progress:
    """One trait's `best` rows from the first `done` patches of `size`, and their checkpoint."""

    def __init__(self, best: BestRows, trait: str, size: int, share: Share) -> None:
        self.best, self.done, self.size = best, 0, size
        self._path, self._key = share.checkpoint and _file(share.checkpoint, trait), share.key
        self._saved, self._is_busy, self._is_told_to_stop = time.monotonic(), False, False
        stored = self._path and _read(self._path)
        if stored and stored[0]["key"] == share.key:
            _restore(best, *stored)
            self.done, self.size = stored[0]["done"], stored[0]["size"]
            logger.info("%s: resuming after %d patches of pairs", trait, self.done)

    def add(self, patch: BestRows) -> None:
        self._is_busy = True
        _restore(self.best, {"was_cut": patch.was_cut}, patch.rows())
        self.done += 1
        if time.monotonic() - self._saved > SAVE_SECONDS:
            self._save()
        self._is_busy = False
        if self._is_told_to_stop:
            self._stop()

    def _save(self) -> None:
        if self._path:
            rows, about = self.best.rows(), {"version": VERSION, "key": self._key, "tests": self.best.tests}
            about |= {"done": self.done, "size": self.size, "was_cut": self.best.was_cut}
            save_arrays(self._path, about, rows)
        self._saved = time.monotonic()

    def _stop(self, *_: Any) -> None:
        """A signal may come in the middle of `add`, which then calls this again."""
        self._is_told_to_stop = True
        if not self._is_busy:
            self._is_busy = True
            self._save()
            logger.warning("Stopped after %d patches of pairs; run again to go on from there", self.done)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    @contextmanager
    def saved(self) -> Iterator[None]:
        """Save at the end, and if the job is told to stop."""
        if not self._path or threading.current_thread() is not threading.main_thread():
            yield
        else:
            previous = signal.signal(signal.SIGTERM, self._stop)
            try:
                yield
            finally:
                signal.signal(signal.SIGTERM, previous)
        self._save()


def merged(
    shards: Sequence[StrPath], traits: Iterable[str], settings: ScanSettings
) -> Iterator[tuple[str, BestRows]]:
    for trait in traits:
        best = best_pairs(settings)
        for shard in shards:
            if (stored := _read(_file(Path(shard), trait))) is None:
                raise InputError(shard, f"has no readable pairs of {trait!r}", "Delete it and run again.")
            _restore(best, *stored)
            best.tests += stored[0]["tests"]
        yield trait, best
