"""Digests of the package's own code, so that caches and finished jobs notice an edit."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(r"^\s*from (warploci[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SCHEDULE = re.compile(r"\"(\w+\.cu)\"")


def _file_of(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _scan(path: Path) -> tuple[bytes, frozenset[Path]]:
    """A file's hash, and the modules and CUDA schedules that it names."""
    text = path.read_text(encoding="utf-8")
    named = {path.with_name(name) for name in _SCHEDULE.findall(text)}
    for module, names in _IMPORT.findall(text):
        named.add(_file_of(module))
        named.update(_file_of(f"{module}.{name}") for name in re.findall(r"\w+", names))
    return hashlib.sha256(text.encode()).digest(), frozenset(file for file in named if file.is_file())


@cache
def file_digest(path: Path) -> str:
    """Digest of a source file and of all the package's code that it imports, directly or not."""
    seen, pending = {path}, [path]
    while pending:
        found = _scan(pending.pop())[1] - seen
        seen |= found
        pending.extend(found)
    return hashlib.sha256(b"".join(sorted(_scan(file)[0] for file in seen))).hexdigest()[:16]


def code_digest(module: str) -> str:
    """Digest of a module such as "warploci.scan.stage", without importing it."""
    return file_digest(_file_of(module))


def path_digest(path: str) -> str:
    """A name for what is made from a user's file, which does not depend on the other files."""
    return hashlib.sha256(path.encode()).hexdigest()[:16]
