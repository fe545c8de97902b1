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
