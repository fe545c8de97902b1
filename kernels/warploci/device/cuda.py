"""CUDA schedules and the one launcher, which checks what a raw launch would not."""

import hashlib
import operator
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from warploci.device.jit import cache_folder
from warploci.device.trace import PRELUDE, device_function
from warploci.formats.output import atomic_path

# No contraction and flushed denormals: float32 cells then round exactly as they do on the CPU.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true")
_DTYPES = {
    "bool": "bool", "signed char": "int8", "unsigned char": "uint8", "short": "int16",
    "unsigned short": "uint16", "int": "int32", "unsigned": "uint32", "long long": "int64",
    "unsigned long long": "uint64", "float": "float32", "double": "float64",
}  # fmt: skip
_DEFAULT_SHARED_BYTES = 48 * 1024
_COMPILING = threading.RLock()

Variant = Mapping[str, int | str]


class _Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_array: bool


class CudaKernel:
    """One `extern "C" __global__` function of a `.cu` file, with the cells that it calls.

    Parameters
    ----------
    beside, schedule
        The calling module's `__file__`, and the name of the `.cu` file beside it.
    name
        The function.
    cells
        Python cells, traced into device functions of the same names.
    variants
        Every set of macros that the kernel is launched with. The tests compile each.
    approximate
        Allow fused and approximate float32 operations, in a kernel that only screens with a margin.
    architecture
        Such as "sm_90a", for a kernel with instructions that only that one has.
    """

    def __init__(
        self,
        beside: str,
        schedule: str,
        name: str,
        cells: Sequence[Callable[..., Any]] = (),
        variants: Sequence[Variant] = ({},),
        approximate: bool = False,
        architecture: str | None = None,
    ) -> None:
        self.architecture = architecture
        self.options = (COMPILER_OPTIONS[0], "--use_fast_math") if approximate else COMPILER_OPTIONS
        self.path, self.name, self.cells, self.variants = (
            Path(beside).with_name(schedule),
            name,
            cells,
            variants,
        )
        self._compiled: dict[Any, tuple[Any, list[_Parameter]]] = {}

    def source(self, variant: Variant) -> str:
        """The whole translation unit."""
        macros = "".join(f"#define {macro} {value}\n" for macro, value in variant.items())
        return PRELUDE + "".join(map(device_function, self.cells)) + macros + self.path.read_text()

    def parameters(self, variant: Variant) -> list[_Parameter]:
        """The function's parameters, read from its declaration."""
        declaration = re.search(rf"__global__[^;{{]*?\b{self.name}\(([^)]*)\)", self.path.read_text())
        if declaration is None:
            raise LookupError(f"{self.path} declares no kernel {self.name}")
        found = []
        for text in declaration[1].split(","):
            *words, name = (
                word for word in re.findall(r"\w+", text) if word not in ("const", "__restrict__")
            )
            c_type = " ".join(str(variant.get(word, word)) for word in words)
            found.append(_Parameter(name, np.dtype(_DTYPES[c_type]), "*" in text))
        return found

    def _machine_code(self, variant: Variant) -> Path:
        """CuPy compiles only for plain architectures, so this is compiled and cached here."""
        from cupy_backends.cuda.libs import nvrtc

        source, options = self.source(variant), (*self.options, f"--gpu-architecture={self.architecture}")
        key = hashlib.sha256(repr((source, options, nvrtc.getVersion())).encode()).hexdigest()
        path = cache_folder() / "cuda" / f"{key}.cubin"
        with _COMPILING:
            if not path.exists():
                program = nvrtc.createProgram(source, self.path.name, (), ())
                nvrtc.compileProgram(program, options)
                with atomic_path(path) as partial:
                    partial.write_bytes(nvrtc.getCUBIN(program))
                nvrtc.destroyProgram(program)
        return path

    def _function(self, variant: Variant) -> Any:
        import cupy

        if self.architecture:
            return cupy.RawModule(path=str(self._machine_code(variant))).get_function(self.name)
        function = cupy.RawKernel(self.source(variant), self.name, options=self.options)
        function.compile()
        return function

    def launch(
        self,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        *arguments: Any,
        shared_bytes: int = 0,
        **variant: int | str,
    ) -> None:
        """Run on the current card and stream. Arrays must match the declaration; scalars are converted."""
        import cupy

        key = frozenset(variant.items())
        if key not in self._compiled:
            if variant not in self.variants:
                raise LookupError(f"{self.name} has no variant {variant}")
            with _COMPILING:  # or each thread would compile it
                if key not in self._compiled:
                    self._compiled[key] = self._function(variant), self.parameters(variant)
        function, parameters = self._compiled[key]
        checked = self.checked(parameters, arguments, cupy.ndarray)
        grid, block = (size if isinstance(size, tuple) else (size,) for size in (grid, block))
        if shared_bytes > _DEFAULT_SHARED_BYTES and shared_bytes > function.max_dynamic_shared_size_bytes:
            function.max_dynamic_shared_size_bytes = shared_bytes
        if all(grid):
            function(grid, block, checked, shared_mem=shared_bytes)

    def checked(
        self, parameters: list[_Parameter], arguments: Sequence[Any], array_type: type
    ) -> tuple[Any, ...]:
        """The arguments as the kernel will read them, or an error."""
        if len(arguments) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, not {len(arguments)}")
        values = []
        for (name, dtype, is_array), value in zip(parameters, arguments, strict=True):
            if not is_array:
                # NumPy refuses a Python integer that does not fit, but would wrap one of its own.
                value = dtype.type(operator.index(value) if dtype.kind in "iu" else value)
            elif not (isinstance(value, array_type) and value.dtype == dtype and value.flags.c_contiguous):  # type: ignore[attr-defined]
                raise TypeError(f"{self.name}: {name} must be a C-contiguous {dtype} array on the card")
            values.append(value)
        return tuple(values)


def blocks_for(items: int, per_block: int) -> int:
    """How many blocks cover `items`."""
    return -(-items // per_block)


class Recording:
    """Launches on the current card, between an upload and a download, to be repeated at the cost of one call.

    Each transfer is a (source, target) pair of whole arrays, of which the host's must be pinned.
    """

    def __init__(
        self, upload: tuple[Any, Any], launch: Callable[[], None], download: tuple[Any, Any]
    ) -> None:
        import cupy

        runtime, self._arrays = cupy.cuda.runtime, (upload, download)
        self._card, self._stream = cupy.cuda.Device(), cupy.cuda.Stream(non_blocking=True)
        self._card.synchronize()
        with self._stream:
            self._stream.begin_capture()
            source, target = upload
            runtime.memcpyAsync(
                target.data.ptr,
                source.ctypes.data,
                source.nbytes,
                runtime.memcpyHostToDevice,
                self._stream.ptr,
            )
            launch()
            source, target = download
            runtime.memcpyAsync(
                target.ctypes.data,
                source.data.ptr,
                source.nbytes,
                runtime.memcpyDeviceToHost,
                self._stream.ptr,
            )
            self._graph = self._stream.end_capture()

    def start(self) -> None:
        with self._card:
            self._graph.launch(self._stream)

    def wait(self) -> None:
        self._stream.synchronize()
