"""Moving `Lanes` in and out of memory and scalars. Only compiled code can call these.

An index counts elements from the start of a C-contiguous array of any shape, and is not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

from warploci.device.lanes import Lanes, broadcast, call_llvm, llvm_suffix, register_of

intrinsic: Any = _intrinsic  # it drops the first argument, which a type checker cannot know


def address_of(context: Any, builder: Any, array_type: Any, array: Any, index: Any, lanes: Lanes) -> Any:
    if array_type.layout != "C":
        raise TypeError("lanes need a C-contiguous array")
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(element, context.get_value_type(lanes).as_pointer())


def _convert(context: Any, builder: Any, value: Any, source: Lanes, target: Lanes) -> Any:
    if context.get_value_type(source) == context.get_value_type(target):
        return value
    old, new = source.dtype, target.dtype
    if isinstance(old, types.Float) and isinstance(new, types.Float):
        name = "fpext" if new.bitwidth > old.bitwidth else "fptrunc"
    elif isinstance(old, types.Float):
        name = "fptosi" if new.signed else "fptoui"
    elif isinstance(new, types.Float):
        name = "sitofp" if old.signed else "uitofp"
    elif new.bitwidth > old.bitwidth:
        name = "sext" if old.signed else "zext"
    else:
        name = "trunc"
    return getattr(builder, name)(value, context.get_value_type(target))


def _loader(array: Any, result: Lanes) -> Any:
    stored = Lanes(array.dtype, result.count)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = address_of(context, builder, array, values[0], values[1], stored)
        value = builder.load(address, align=1, typ=context.get_value_type(stored))
        return _convert(context, builder, value, stored, result)

    return code


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """One register of the array's own type, from `index` on."""
    result = register_of(array.dtype)
    return result(array, types.intp), _loader(array, result)


@intrinsic
def load_as(_: Any, array: Any, index: Any, dtype: Any) -> Any:
    """One register of `dtype` (such as np.float32), converted from as many elements of the array."""
    result = register_of(dtype.instance_type)
    return result(array, types.intp, dtype), _loader(array, result)


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> Any:
    """The four bytes from `index` on as one uint32, the first lowest."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = address_of(context, builder, array, values[0], values[1], Lanes(types.uint32, 1))
        return builder.load(
            builder.bitcast(address, cgutils.int32_t.as_pointer()), align=1, typ=cgutils.int32_t
        )

    return types.uint32(array, types.intp), code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the lanes from `index` on, converted to the array's type."""
    stored = Lanes(array.dtype, value.count)

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = address_of(context, builder, array, values[0], values[1], stored)
        builder.store(_convert(context, builder, values[2], value, stored), address, align=1)

    return types.void(array, types.intp, value), code


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A register with `scalar` in every lane."""
    result = register_of(scalar)
    return result(scalar), lambda context, builder, _, x: broadcast(context, builder, x[0], scalar, result)


@intrinsic
def convert(_: Any, value: Any, dtype: Any) -> Any:
    """The same lanes as another number type."""
    result = Lanes(dtype.instance_type, value.count)
    return result(value, dtype), lambda context, builder, _, x: _convert(
        context, builder, x[0], value, result
    )


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    result = Lanes(dtype.instance_type, value.count * value.dtype.bitwidth // dtype.instance_type.bitwidth)
    return result(value, dtype), lambda context, builder, _, x: builder.bitcast(
        x[0], context.get_value_type(result)
    )


@intrinsic
def lane_count(_: Any, array: Any) -> Any:
    """How many of the array's elements a register holds, as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, register_of(array.dtype).count
    )


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """The sum of the lanes, by halves, so in a fixed order."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vector, count = values[0], value.count
        add = builder.fadd if isinstance(value.dtype, types.Float) else builder.add
        while count := count // 2:
            order = ir.VectorType(cgutils.int32_t, count)
            halves = (ir.Constant(order, list(range(start, start + count))) for start in (0, count))
            vector = add(*[builder.shuffle_vector(vector, vector, half) for half in halves])
        return builder.extract_element(vector, cgutils.int32_t(0))

    return value.dtype(value), code


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    """Whether a comparison holds in at least one lane."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return call_llvm(builder, f"vector.reduce.or.{llvm_suffix(values[0].type)}", cgutils.bool_t, values)

    return types.boolean(mask), code
