"""Writing results so that a half-written file never looks finished."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """A hidden path to write to, with the same suffix. It becomes `path` only if the block succeeds."""
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{os.getpid()}-{final.name}")
    try:
        yield partial
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def indexed_path(path: StrPath, usual_suffix: str, is_csi: bool) -> Iterator[tuple[Path, Path]]:
    """Absolute paths to write a file and its index to. An earlier index of the other kind is removed."""
    suffix, other = (".csi", usual_suffix) if is_csi else (usual_suffix, ".csi")
    with atomic_path(f"{path}{suffix}") as index, atomic_path(path) as partial:
        yield partial.absolute(), index.absolute()
        Path(f"{path}{other}").unlink(missing_ok=True)
