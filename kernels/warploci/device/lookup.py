"""Looking up a small table of floats, with another index in each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from warploci.device.lanes import call_llvm, register_of
from warploci.device.simd import INSTRUCTION_SET
from warploci.device.vectors import address_of, intrinsic

# `look_up` loads whole registers, so a table's array needs this many elements after its last entry.
TABLE_PADDING = 16


def lane_by_lane(builder: Any, table: Any, index: Any, vector: Any) -> Any:
    found = ir.Constant(vector, None)
    for lane in map(cgutils.int32_t, range(vector.count)):
        entry = builder.load(builder.gep(table, [builder.extract_element(index, lane)]))
        found = builder.insert_element(found, entry, lane)
    return found


@intrinsic(prefer_literal=True)
def look_up(_: Any, array: Any, start: Any, size: Any, indices: Any) -> Any:
    """`array[start + indices]` for int32 lanes below `size`, a constant of at most 32."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    result = register_of(types.float32)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector, index = context.get_value_type(result), values[3]
        table = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])

        def part(first: int) -> Any:
            address = builder.bitcast(builder.gep(table, [cgutils.int32_t(first)]), vector.as_pointer())
            return builder.load(address, align=4, typ=vector)

        if INSTRUCTION_SET == "avx512" and size.literal_value <= 16:
            return call_llvm(builder, "x86.avx512.permvar.sf.512", vector, [part(0), index])
        if INSTRUCTION_SET == "avx512":
            return call_llvm(builder, "x86.avx512.vpermi2var.ps.512", vector, [part(0), index, part(16)])
        if INSTRUCTION_SET == "avx2":
            found = ir.Constant(vector, None)
            for first in range(0, size.literal_value, 8):
                reached = builder.icmp_signed(">=", index, ir.Constant(index.type, first))
                entries = call_llvm(builder, "x86.avx2.permps", vector, [part(first), index])
                found = builder.select(reached, entries, found)
            return found
        return lane_by_lane(builder, table, index, vector)

    return result(array, types.intp, size, indices), code


@intrinsic(prefer_literal=True)
def look_up_wide(_: Any, array: Any, size: Any, indices: Any) -> Any:
    """`array[indices]` of float64, for 64-bit lanes below `size`, a constant. A size of 16 is fastest."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    result = register_of(types.float64)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector, index = context.get_value_type(result), values[2]
        if INSTRUCTION_SET == "avx512" and size.literal_value == 16:
            parts = (
                address_of(context, builder, array, values[0], cgutils.int32_t(n), result) for n in (0, 8)
            )
            low, high = (builder.load(part, align=8, typ=vector) for part in parts)
            return call_llvm(builder, "x86.avx512.vpermi2var.pd.512", vector, [low, index, high])
        return lane_by_lane(
            builder, context.make_array(array)(context, builder, values[0]).data, index, vector
        )

    return result(array, size, indices), code
