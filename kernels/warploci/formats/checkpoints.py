"""Saving long work as it goes, so that a job that was stopped ends as an unbroken one would."""

import errno
import fcntl
import hashlib
import json
import logging
import os
import shutil
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from warploci.digest import code_digest
from warploci.errors import InputError
from warploci.formats.output import NoRoomError, StrPath, needing_room
from warploci.formats.saved_arrays import load_arrays, save_arrays

logger = logging.getLogger(__name__)

VERSION = 1
SAVE_SECONDS = 30.0
_LEAST_WORK_A_SAVE = 20  # times as long as saving takes
_MOST_HASHED_BYTES = 1 << 22  # a larger file is known by its size and time
_READ_BYTES = 1 << 24


class Saved(NamedTuple):
    """`about` is stored as JSON."""

    about: dict[str, Any]
    arrays: dict[str, NDArray]


class _Prefix(NamedTuple):
    """The part of a growing file that belongs to a saved state."""

    size: int = 0
    checksum: int = 0

    def grown(self, path: Path, size: int) -> "_Prefix":
        checksum = self.checksum
        with path.open("rb") as file:
            file.seek(self.size)
            while chunk := file.read(min(size - file.tell(), _READ_BYTES)):
                checksum = zlib.crc32(chunk, checksum)
            return _Prefix(file.tell(), checksum)


def _hashed(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


def _identity(path: StrPath) -> str:
    status = Path(path).stat()
    if status.st_size > _MOST_HASHED_BYTES or not Path(path).is_file():
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def job_key(module: str, inputs: Iterable[StrPath], *settings: Any) -> str:
    """Changes with the code of `module` and all that it imports, the `inputs` and the `settings`."""
    return _hashed(code_digest(module), list(map(_identity, inputs)), settings)


class Checkpoint:
    """One state in one file. With no path, it saves and finds nothing.

    Work calls `load`, and then, within `keeping`, changes its state only within `step`.
    """

    def __init__(self, path: StrPath | None = None, key: str = "", *, is_reused: bool = False) -> None:
        self.path, self._key, self._is_reused = None if path is None else Path(path), key, is_reused
        self._files: dict[str, _Prefix] = {}
        self._state: Callable[[], Saved] | None = None
        self._due, self._last_handler = 0.0, signal.getsignal(signal.SIGTERM)
        self._is_changing = self._has_changed = self._is_told_to_stop = False

    def _beside(self, name: str) -> Path:
        assert self.path is not None
        return self.path.with_name(name)

    def part(self, name: str, *facts: Any) -> "Checkpoint":
        """Another of the same job, in its folder. Those with other `facts` take the same file in turn."""
        file = self.path and self._beside(f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.npz")
        return Checkpoint(file, _hashed(self._key, name, facts), is_reused=bool(facts))

    def depend_on(self, *facts: Any) -> None:
        """Add to the key what shows only as the work starts."""
        self._key = _hashed(self._key, facts)

    def _is_whole(self, name: str, prefix: _Prefix) -> bool:
        with suppress(OSError):
            return _Prefix().grown(self._beside(name), prefix.size) == prefix
        return False

    def load(self) -> Saved | None:
        """What this very work saved, if it is whole. Growing files are cut back to that moment."""
        if self.path is None or not self.path.exists():
            return None
        stored = load_arrays(self.path)
        if stored and (stored[0].get("version"), stored[0].get("key")) != (VERSION, self._key):
            if not self._is_reused:
                logger.info("%s is of other data, settings or code, so the work starts afresh", self.path)
            return None
        files = {name: _Prefix(*each) for name, each in stored[0].get("files", {}).items()} if stored else {}
        if not stored or not all(self._is_whole(*each) for each in files.items()):
            logger.warning("%s is damaged, so the work starts afresh", self.path)
            return None
        self._files = files
        for name, prefix in files.items():
            os.truncate(self._beside(name), prefix.size)
        logger.info("Resuming from %s", self.path)
        return Saved(*stored)

    def growing_file(self, name: str) -> Path:
        """A file to append to within steps, which is then part of the state."""
        if name not in self._files:
            self._beside(name).unlink(missing_ok=True)
            self._beside(name).touch()
            self._files[name] = _Prefix()
        return self._beside(name)

    @property
    def growing_files(self) -> list[str]:
        return list(self._files)

    def hand_over(self, name: str, path: Path) -> None:
        """Give a growing file a second name, so that a kill from here on loses nothing."""
        try:
            os.link(self._beside(name), path)
        except OSError:
            shutil.copyfile(self._beside(name), path)

    def save(self) -> None:
        started = time.monotonic()
        if self.path and self._state:
            self._is_changing = True
            try:
                for name, prefix in self._files.items():
                    self._files[name] = prefix.grown(self._beside(name), self._beside(name).stat().st_size)
                about, arrays = self._state()
                save_arrays(
                    self.path, about | {"version": VERSION, "key": self._key, "files": self._files}, arrays
                )
            finally:
                self._is_changing = False
                self._due = started + max(SAVE_SECONDS, _LEAST_WORK_A_SAVE * (time.monotonic() - started))
        self._has_changed = False

    def _try_to_save(self) -> None:
        try:
            if self._has_changed:
                self.save()
        except NoRoomError:
            logger.warning("There is no room to save the progress in %s", self.path)

    def _stop(self, *_: Any) -> None:
        """If the signal comes within a step, its end calls this again."""
        self._is_told_to_stop = True
        if not self._is_changing:
            self._try_to_save()
            logger.warning("Stopped. Run again to go on from %s", self.path)
            self._is_told_to_stop = False
            signal.signal(signal.SIGTERM, self._last_handler)
            signal.raise_signal(signal.SIGTERM)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Change the state. What an error leaves half changed is never saved."""
        self._is_changing = True
        yield
        self._is_changing, self._has_changed = False, True
        if time.monotonic() >= self._due:
            self._try_to_save()
        if self._is_told_to_stop:
            self._stop()

    @contextmanager
    def keeping(self, state: Callable[[], Saved], *, at_end: bool = False) -> Iterator[None]:
        """Save `state()` now and then, on SIGTERM and on errors. Short work is saved only if `at_end`."""
        self._state, self._due = state, time.monotonic() + SAVE_SECONDS
        self._last_handler = signal.getsignal(signal.SIGTERM)
        listens = self.path and threading.current_thread() is threading.main_thread()
        if listens := listens and self._last_handler not in (None, signal.SIG_IGN):
            signal.signal(signal.SIGTERM, self._stop)
        try:
            yield
            if at_end or (self._has_changed and self.path and self.path.exists()):
                self.save()
        except BaseException as error:
            if not self._is_changing and not isinstance(error, InputError):
                self._try_to_save()
            raise
        finally:
            if listens:
                signal.signal(signal.SIGTERM, self._last_handler)
            if self._is_told_to_stop:
                signal.raise_signal(signal.SIGTERM)


def _locked(path: Path) -> IO[str]:
    """A job that outlived its Snakemake may still be at work, and removes the lock as it ends."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                return file  # a file system without locks
            logger.warning("Waiting for another job that works in %s", path.parent)
            fcntl.lockf(file, fcntl.LOCK_EX)
        with suppress(OSError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


@contextmanager
def checkpoint_beside(output: StrPath, key: str = "") -> Iterator[Checkpoint]:
    """In a hidden folder, which goes when the block succeeds. Snakemake would delete a declared output."""
    folder = Path(output).absolute().with_name(f".{Path(output).name}.checkpoint")
    with needing_room(folder, output), _locked(folder / "lock"):
        try:
            yield Checkpoint(folder / "state.npz", key)
        except BaseException:
            if not any(folder.glob("*.npz")):
                shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # NFS keeps the lock, and so the folder, until it is closed
        folder.rmdir()
