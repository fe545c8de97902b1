"""Reading arrays in a cell and its loops. On a card, each thread reads one element."""

from typing import Any

from numba import types
from numba.extending import overload

from warploci.device.lanes import Lanes
from warploci.device.lookup import lane_by_lane
from warploci.device.trace import emit
from warploci.device.vectors import intrinsic, load


def gather(array: Any, index: Any) -> Any:
    """`array[index]` of integers, for one index or for lanes of them. The index is not checked."""
    return array[index] if isinstance(index, int) else emit("{0}[{1}]", array, index)


def beside(array: Any, index: Any) -> Any:
    """`array[index]` for the first lane, and the elements after it for the others."""
    return gather(array, index)


def at_most(count: Any, constant: int) -> Any:
    """A loop's bound, where the turns past `count` change nothing. A card unrolls them all."""
    return constant


@intrinsic
def _gather(_: Any, array: Any, index: Any) -> Any:
    result = (
        Lanes(array.dtype, index.count) if isinstance(index, Lanes) else types.intp
    )  # as sums of them are

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        if not isinstance(index, Lanes):
            entry = builder.load(builder.gep(data, [context.cast(builder, values[1], index, types.intp)]))
            return context.cast(builder, entry, array.dtype, result)
        return lane_by_lane(builder, data, values[1], context.get_value_type(result))

    return result(array, index), code


overload(gather, jit_options={"forceinline": True})(
    lambda array, index: lambda array, index: _gather(array, index)
)
overload(beside, jit_options={"forceinline": True})(
    lambda array, index: lambda array, index: load(array, index)
)
overload(at_most)(lambda count, constant: lambda count, constant: min(count, constant))
