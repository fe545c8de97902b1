"""Finding a lane in the result of a comparison."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from warploci.device.vectors import intrinsic


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The first lane in which a comparison holds, or the number of lanes if there is none."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(mask.count))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), context.get_value_type(types.intp))

    return types.intp(mask), code


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A uint64 with a bit for each lane in which a comparison holds, the first lane lowest."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), code


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set in a uint64, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, x: builder.cttz(x[0], cgutils.false_bit)
