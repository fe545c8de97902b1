"""Compiling with Numba, and keeping the machine code between runs."""

import hashlib
import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.serialize import dumps
from numba.extending import register_jitable

from warploci.device.simd import INSTRUCTION_SET, NUMBA_CONFIG, PROCESSOR
from warploci.digest import file_digest
from warploci.formats.output import atomic_path

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Where compiled kernels go: never beside the code, as a shared install is often read-only."""
    return Path(os.environ.get("WARPLOCI_CACHE") or platformdirs.user_cache_dir("warploci"))


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if function is None:
        return partial(kernel, **options)
    # Numba's cache misses edits to other files, so the folder is named after all the code in reach.
    digest = file_digest(Path(function.__code__.co_filename))
    folder = cache_folder() / f"{PROCESSOR}-{INSTRUCTION_SET}-numba{numba.__version__}" / digest
    previous, NUMBA_CONFIG.CACHE_DIR = NUMBA_CONFIG.CACHE_DIR, str(folder)
    try:
        compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        NUMBA_CONFIG.CACHE_DIR = previous
    compiled._cache._cache_file = _CodeFiles(folder, compiled._cache._impl.filename_base)
    return compiled


class _CodeFiles:
    """A file with a checksum for each signature of a function.

    Numba's own numbers its files in an index, so jobs that are killed, or save at once, can mix them up.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.code"

    def load(self, key: Any) -> Any:
        """None has the function compiled, and saved again."""
        with suppress(OSError):
            content = self._path(key).read_bytes()
            if hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
                stored_key, code = pickle.loads(content[_CHECKSUM_BYTES:])
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        try:
            with atomic_path(self._path(key)) as unfinished:
                unfinished.write_bytes(hashlib.sha256(content).digest() + content)
        except OSError as error:
            logger.warning("A kernel could not be cached, so the next job compiles it again. %s", error)

    def flush(self) -> None:
        for path in self._folder.glob(f"{self._name}.*.code"):
            path.unlink(missing_ok=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """A plain Python function that kernels may call too. Cheaper to compile than a kernel."""
    return register_jitable(error_model="numpy")(function)


def cell(function: Callable[..., Any]) -> Any:
    """A formula that is inlined into kernels, on scalars or `Lanes`.

    It stays a plain function, so it also runs on arrays and can be traced into CUDA.
    """
    return register_jitable(error_model="numpy", forceinline=True)(function)
