"""The processor's vector instruction set, chosen at run time. WARPLOCI_SIMD forces one."""

import os
import platform
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numpy.typing import DTypeLike, NDArray

from warploci.errors import DeviceError

NUMBA_CONFIG: Any = numba.config  # its settings are made at run time
REGISTER_BITS = {"sse": 128, "neon": 128, "avx2": 256, "avx512": 512}
_NEEDS = {"sse": ["sse2"], "avx2": ["avx2", "fma"], "avx512": ["avx512bw", "avx512dq", "avx512vl"]}
# The oldest processor of each kind, as LLVM names it.
_BASELINE = {"sse": "x86-64-v2", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
# LLVM cannot list the features of Apple's processors, all of which have this one.
_HOST_FEATURES = (
    {"dotprod": True} if _IS_ARM and platform.system() == "Darwin" else binding.get_host_cpu_features()
)


def supported() -> list[str]:
    """The instruction sets that this processor runs, narrowest first."""
    if _IS_ARM:
        return ["neon"]
    return [name for name, needs in _NEEDS.items() if all(_HOST_FEATURES.get(need) for need in needs)]


def _choose() -> str:
    name = os.environ.get("WARPLOCI_SIMD", supported()[-1]).lower()
    if name not in supported():
        raise DeviceError(f"WARPLOCI_SIMD is {name!r}, but this processor has only {', '.join(supported())}.")
    if name != supported()[-1]:
        # Narrow the compiler's target too, so that the code is what an older processor would get.
        os.environ.update(NUMBA_CPU_NAME=_BASELINE[name], NUMBA_CPU_FEATURES="")
        NUMBA_CONFIG.reload_config()
    return name


INSTRUCTION_SET = _choose()
BITS = REGISTER_BITS[INSTRUCTION_SET]
PROCESSOR = NUMBA_CONFIG.CPU_NAME or binding.get_host_cpu_name()


def has(feature: str) -> bool:
    """Whether kernels may use an extension, such as "avx512vnni" or "dotprod"."""
    return not NUMBA_CONFIG.CPU_NAME and bool(_HOST_FEATURES.get(feature))


def lanes_of(dtype: DTypeLike) -> int:
    """How many values of `dtype` one vector register holds."""
    return BITS // (8 * np.dtype(dtype).itemsize)


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
