"""Opening text files, plain or compressed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from isal.igzip_lib import IsalError
from xopen import xopen

from warploci.errors import InputError
from warploci.formats.output import StrPath

CUT_SHORT = "Copy or download it again, and compare checksums with the original."


@contextmanager
def read_errors(path: StrPath) -> Iterator[None]:
    """Turn a failure to open, decompress or decode `path` into an `InputError`."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(path, f"cannot be opened ({error.strerror})", "Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(path, "is not UTF-8 text", "Save it as plain text or CSV in UTF-8.") from None
    except (EOFError, OSError, zlib.error, IsalError) as error:  # type: ignore[misc]  # isal's stub is wrong
        raise InputError(path, f"is truncated or damaged ({error})", CUT_SHORT) from None


@contextmanager
def open_text(path: StrPath) -> Iterator[IO[str]]:
    """A UTF-8 file with any line endings. Errors in reading it, inside the block too, name the file."""
    with read_errors(path), xopen(path, "rt", encoding="utf-8-sig", threads=0) as file:
        yield file


def read_names(path: StrPath) -> frozenset[str]:
    """Names that are separated by lines, spaces or commas."""
    with open_text(path) as file:
        return frozenset(word.strip('"') for word in file.read().replace(",", " ").split())
