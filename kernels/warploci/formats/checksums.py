"""Checksums of users' files, each worked out once for as long as the file stays as it is."""

import fcntl
import hashlib
from contextlib import suppress
from pathlib import Path

from warploci.digest import path_digest
from warploci.formats.output import StrPath

NOTES = Path(".snakemake/warploci")  # what can be worked out again


def note_about(path: StrPath, kind: str) -> Path:
    """Where to keep something that was read from a file. It is elsewhere once the file has changed."""
    status = Path(path).stat()
    return NOTES / kind / path_digest(f"{Path(path).resolve()} {status.st_size} {status.st_mtime_ns}")


def noted_checksum(path: StrPath) -> str | None:
    """The file's SHA-256, if it is known without reading the file."""
    with suppress(FileNotFoundError):
        text = note_about(path, "checksums").read_text()
        return text if len(text) == 2 * hashlib.sha256().digest_size else None
    return None


def note_checksum(path: StrPath) -> None:
    """Read the file, unless its checksum is known or another job is at it."""
    if noted_checksum(path):
        return
    note = note_about(path, "checksums")
    note.parent.mkdir(parents=True, exist_ok=True)
    with note.open("a") as written:
        try:
            fcntl.flock(written, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:
            pass  # some shared file systems have no locks, which only costs a second reading
        with Path(path).open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        written.truncate(0)
        written.write(checksum)
