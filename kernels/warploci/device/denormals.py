"""Flush denormal floats to zero inside a kernel, where they would cost a hundred cycles each."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from warploci.device.lanes import call_llvm
from warploci.device.simd import INSTRUCTION_SET
from warploci.device.vectors import intrinsic

_IS_ARM = INSTRUCTION_SET == "neon"
_FLUSH_BITS = 1 << 24 if _IS_ARM else 0x8040  # FPCR's FZ; MXCSR's FTZ and DAZ
_WORD = ir.IntType(64)


def _get_mode(builder: Any) -> Any:
    if _IS_ARM:
        return call_llvm(builder, "aarch64.get.fpcr", _WORD, [])
    slot = cgutils.alloca_once(builder, cgutils.int32_t)
    call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), [slot])
    return builder.zext(builder.load(slot), _WORD)


def _set_mode(builder: Any, mode: Any) -> None:
    if _IS_ARM:
        call_llvm(builder, "aarch64.set.fpcr", ir.VoidType(), [mode])
    else:
        slot = cgutils.alloca_once_value(builder, builder.trunc(mode, cgutils.int32_t))
        call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), [slot])


@intrinsic
def flush_denormals(_: Any) -> Any:
    """Start flushing in this thread. Returns the mode to hand to `restore_denormals`."""

    def code(_: Any, builder: Any, *__: Any) -> Any:
        mode = _get_mode(builder)
        _set_mode(builder, builder.or_(mode, _WORD(_FLUSH_BITS)))
        return mode

    return types.uint64(), code


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Any:
    """Put back the mode that `flush_denormals` found."""
    return types.void(types.uint64), lambda _, builder, __, values: _set_mode(builder, values[0])
