"""Compiling with Numba, and keeping the machine code between runs."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock
from numba.extending import register_jitable

from warploci.device.simd import INSTRUCTION_SET, NUMBA_CONFIG, PROCESSOR
from warploci.digest import file_digest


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
    _save_in_turn(compiled._cache)
    return compiled


def _save_in_turn(cache: Any) -> None:
    """Two jobs that save different signatures at once would otherwise pick the same file name."""
    save = cache.save_overload

    def locked(signature: Any, code: Any) -> None:
        with FileLock(Path(cache.cache_path) / "lock"):
            save(signature, code)

    cache.save_overload = locked


def subroutine(function: Callable[..., Any]) -> Any:
    """A plain Python function that kernels may call too. Cheaper to compile than a kernel."""
    return register_jitable(error_model="numpy")(function)


def cell(function: Callable[..., Any]) -> Any:
    """A formula that is inlined into kernels, on scalars or `Lanes`.

    It stays a plain function, so it also runs on arrays and can be traced into CUDA.
    """
    return register_jitable(error_model="numpy", forceinline=True)(function)
