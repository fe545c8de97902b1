"""Writing results so that a half-written file never looks finished."""

import errno
import os
import re
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warploci.errors import WarplociError

StrPath = str | os.PathLike[str]

_PARTIAL = re.compile(r"(?:\.partial-[0-9a-f]+-)+(.*)")
_STARTED = time.time()
_LEAST_FREE_BYTES = 1 << 16


class NoRoomError(WarplociError, OSError):
    """The disk is full, or a quota is used up."""


def _is_out_of_room(error: Exception, path: Path) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    with suppress(OSError):  # htslib does not pass on why a write failed
        disk, limit = shutil.disk_usage(path.parent), resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if disk.free < _LEAST_FREE_BYTES < disk.total:
            return True
        return any(0 <= limit <= file.stat().st_size for file in (path, *path.glob("*")))
    return False


@contextmanager
def needing_room(path: Path, output: StrPath) -> Iterator[None]:
    """Say so plainly if writing to the file or folder `path`, for `output`, fails for want of room."""
    try:
        yield
    except Exception as error:
        if isinstance(error, WarplociError) or not _is_out_of_room(error, path):
            raise
        raise NoRoomError(
            f"{output}: there is no room to write it, as the disk is full or a quota or a limit on "
            "file size is reached. Make room and run again."
        ) from error


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def scratch_path(path: StrPath) -> Iterator[Path]:
    """A hidden path beside `path`, with the same suffix, for a file or folder that goes with the block.

    So does what killed jobs left for the same `path`: that which is older than this process.
    """
    final = Path(path)
    scratch = final.with_name(f".partial-{os.urandom(4).hex()}-{final.name}")
    try:
        with needing_room(scratch, final):
            final.parent.mkdir(parents=True, exist_ok=True)
            for entry in list(os.scandir(final.parent)):
                with suppress(OSError):
                    match = _PARTIAL.fullmatch(entry.name)
                    if match and match[1] == final.name and entry.stat().st_mtime < _STARTED:
                        _remove(Path(entry))
            yield scratch
    finally:
        _remove(scratch)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """A hidden path to write to, with the same suffix. It becomes `path` only if the block succeeds."""
    with scratch_path(path) as partial:
        yield partial
        partial.replace(path)


@contextmanager
def indexed_path(path: StrPath, usual_suffix: str, is_csi: bool) -> Iterator[tuple[Path, Path]]:
    """Absolute paths to write a file and its index to. An earlier index of the other kind is removed."""
    suffix, other = (".csi", usual_suffix) if is_csi else (usual_suffix, ".csi")
    with atomic_path(f"{path}{suffix}") as index, atomic_path(path) as partial:
        yield partial.absolute(), index.absolute()
        Path(f"{path}{other}").unlink(missing_ok=True)
