"""Operations that move values between lanes."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from warploci.device.lanes import call_llvm, llvm_suffix
from warploci.device.simd import INSTRUCTION_SET
from warploci.device.vectors import intrinsic

_BYTE_SHUFFLES = {
    "sse": "x86.ssse3.pshuf.b.128",
    "avx2": "x86.avx2.pshuf.b",
    "avx512": "x86.avx512.pshuf.b.512",
    "neon": "aarch64.neon.tbl1.v16i8",
}


@intrinsic
def pick_bytes(_: Any, table: Any, indices: Any) -> Any:
    """`table[indices]` for indices from 0 to 15. The table repeats every 16 lanes."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return call_llvm(builder, _BYTE_SHUFFLES[INSTRUCTION_SET], values[0].type, values)

    return table(table, indices), code


@intrinsic
def running_max(_: Any, value: Any, before: Any) -> Any:
    """In each signed lane, the largest up to it, going on from the last lane of `before`."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def with_lanes(vector: Any, source: Any, lanes: list[int]) -> Any:
            order = ir.Constant(ir.VectorType(cgutils.int32_t, value.count), lanes)
            moved = builder.shuffle_vector(source, source, order)
            return call_llvm(builder, f"smax.{llvm_suffix(vector.type)}", vector.type, [vector, moved])

        vector = values[0]
        for power in range(value.count.bit_length() - 1):
            vector = with_lanes(vector, vector, [max(lane - 2**power, 0) for lane in range(value.count)])
        return with_lanes(vector, values[1], [value.count - 1] * value.count)

    return value(value, before), code
