"""The processor's four-way byte dot product, on as many registers at once as suit it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from warploci.device.lanes import Lanes, broadcast, call_llvm
from warploci.device.simd import BITS, INSTRUCTION_SET, has
from warploci.device.vectors import address_of, intrinsic

_WORDS = BITS // 32
# Six rows of sums, a row of the panel and a broadcast must fit in 32 registers, or in 16 before AVX-512.
PANEL_COLUMNS = _WORDS * (4 if INSTRUCTION_SET in ("avx512", "neon") else 2)
_PANEL_ROW = Lanes(types.int32, PANEL_COLUMNS)
_MULTIPLY_ADDS = {
    "sse": ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    "avx2": ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    "avx512": ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


def _vector(bits: int, total: int = BITS) -> Any:
    return ir.VectorType(ir.IntType(bits), total // bits)


def _shuffle(builder: Any, first: Any, second: Any, order: range) -> Any:
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), list(order))
    )


def _dot_register(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    left, right = (builder.bitcast(x, _vector(8)) for x in (left, right))
    if INSTRUCTION_SET == "neon":
        if has("dotprod"):
            return call_llvm(builder, "aarch64.neon.sdot.v4i32.v16i8", sums.type, [sums, left, right])
        wide = _vector(32, 4 * BITS)
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        for n in range(4):
            sums = builder.add(sums, _shuffle(builder, products, products, range(n, 4 * _WORDS, 4)))
        return sums
    if has("avx512vnni") or (INSTRUCTION_SET == "avx2" and has("avxvnni")):
        # In this older spelling, which every LLVM accepts, the bytes are passed as words.
        words = (builder.bitcast(x, sums.type) for x in (left, right))
        return call_llvm(builder, f"x86.avx512.vpdpbusd.{BITS}", sums.type, [sums, *words])
    to_halves, to_words = _MULTIPLY_ADDS[INSTRUCTION_SET]
    pairs = call_llvm(builder, f"x86.{to_halves}", _vector(16), [left, right])
    ones = ir.Constant(pairs.type, [1] * pairs.type.count)
    return builder.add(sums, call_llvm(builder, f"x86.{to_words}", sums.type, [pairs, ones]))


@intrinsic
def load_panel_row(_: Any, array: Any, index: Any) -> Any:
    """`PANEL_COLUMNS` words of an int32 array."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = address_of(context, builder, array, values[0], values[1], _PANEL_ROW)
        return builder.load(address, align=1, typ=context.get_value_type(_PANEL_ROW))

    return _PANEL_ROW(array, types.intp), code


@intrinsic
def add_dots(_: Any, sums: Any, word: Any, row: Any) -> Any:
    """Add to each sum the four bytes of `word` (0 to 127) times its own four signed bytes in `row`."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        left = broadcast(context, builder, values[1], types.int32, Lanes(types.int32, _WORDS))
        parts = []
        for start in range(0, PANEL_COLUMNS, _WORDS):
            sums, right = (
                _shuffle(builder, x, x, range(start, start + _WORDS)) for x in (values[0], values[2])
            )
            parts.append(_dot_register(builder, sums, left, right))
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [_shuffle(builder, parts[n], parts[n + 1], both) for n in range(0, len(parts), 2)]
        return parts[0]

    return _PANEL_ROW(_PANEL_ROW, types.int32, _PANEL_ROW), code
