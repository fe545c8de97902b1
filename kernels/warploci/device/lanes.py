"""`Lanes`, a SIMD vector type for Numba, and the operations that cells are written in.

Python's operators work lane by lane; a scalar operand is broadcast. Sums and differences of 8- and 16-bit
integers saturate. Nothing is contracted unless `fma` asks for it, so a cell rounds alike on CPU and GPU.
The IR is generic, and LLVM picks the SSE, AVX2, AVX-512 or NEON instructions.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from warploci.device.simd import BITS
from warploci.device.trace import Symbol, emit

Emitter = Callable[[Any, Any, Sequence[Any]], Any]  # (builder, element type, operands) -> value


class Lanes(types.Type):
    """`count` values of `dtype` in one vector. Comparisons give lanes of booleans."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}x{count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(
            manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count)
        )


def register_of(dtype: Any) -> Lanes:
    """The type of one full vector register of `dtype`."""
    return Lanes(dtype, BITS // dtype.bitwidth)


def call_llvm(builder: Any, name: str, result: Any, operands: Sequence[Any]) -> Any:
    """Call the LLVM intrinsic `llvm.{name}`."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), operands)


def llvm_suffix(llvm_type: Any) -> str:
    """A type as the name of an overloaded intrinsic spells it, such as v8f32."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def _llvm(name: str) -> Emitter:
    return lambda builder, _, x: call_llvm(builder, f"{name}.{llvm_suffix(x[0].type)}", x[0].type, x)


def broadcast(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Code that turns a scalar into `target`, which may be lanes. Lanes pass through."""
    if isinstance(source, Lanes):
        return value
    if not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    empty = ir.Constant(context.get_value_type(target), None)
    first = builder.insert_element(
        empty, context.cast(builder, value, source, target.dtype), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, target.count), None)
    )


def _common_type(typing: Any, operands: Sequence[Any]) -> Any:
    """The lanes among the operands, if they agree; with none, the type that holds every scalar."""
    vectors = {operand for operand in operands if isinstance(operand, Lanes)}
    if not all(isinstance(operand, Lanes | types.Number | types.Boolean) for operand in operands):
        return None
    if vectors:
        return vectors.pop() if len(vectors) == 1 else None
    return typing.unify_types(*map(types.unliteral, operands))


def lanewise(
    function: Any, emitter: Emitter, *, mask: bool = False, ours: bool = False, tests: int = 0
) -> None:
    """Compile `function` as the code of `emitter`.

    Python's own operators are taken over only where lanes occur; `ours` covers scalars too.
    The first `tests` operands are passed on as they are.
    """

    @infer_global(function)
    class _(AbstractTemplate):
        def generic(self, operands: Any, _: Any) -> Any:
            if not (ours or any(isinstance(operand, Lanes) for operand in operands)):
                return None
            common = _common_type(self.context, operands[tests:])
            return common and (Lanes(types.boolean, common.count) if mask else common)(*operands)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common = _common_type(context.typing_context, signature.args[tests:])
        pairs = zip(values[tests:], signature.args[tests:], strict=True)
        operands = [*values[:tests], *(broadcast(context, builder, *pair, common) for pair in pairs)]
        return emitter(builder, common.dtype if isinstance(common, Lanes) else common, operands)

    mixes = [(Lanes,), (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    for operand_types in [(types.VarArg(types.Any),)] if ours else mixes:
        lower_builtin(function, *operand_types)(code)


def _by_kind(floats: Emitter, signed: Emitter, unsigned: Emitter | None = None) -> Emitter:
    def emitter(builder: Any, dtype: Any, x: Sequence[Any]) -> Any:
        if isinstance(dtype, types.Float):
            return floats(builder, dtype, x)
        return (unsigned if unsigned and not getattr(dtype, "signed", False) else signed)(builder, dtype, x)

    return emitter


def _instruction(name: str, *leading: str) -> Emitter:
    return lambda builder, _, x: getattr(builder, name)(*leading, *x)


def _saturating(name: str) -> Emitter:
    narrow = _by_kind(_instruction(f"f{name}"), _llvm(f"s{name}.sat"), _llvm(f"u{name}.sat"))
    wide = _by_kind(_instruction(f"f{name}"), _instruction(name))
    return lambda builder, dtype, x: (narrow if dtype.bitwidth <= 16 else wide)(builder, dtype, x)


def _pick(sign: str) -> Emitter:
    # A compare and select is one instruction on x86; llvm.maxnum also pays for NaN.
    return lambda builder, _, x: builder.select(builder.fcmp_ordered(sign, *x), *x)


for _functions, _emitter in [
    ((operator.add, operator.iadd), _saturating("add")),
    ((operator.sub, operator.isub), _saturating("sub")),
    ((operator.mul, operator.imul), _by_kind(_instruction("fmul"), _instruction("mul"))),
    ((operator.truediv, operator.itruediv), _instruction("fdiv")),
    ((operator.and_, operator.iand), _instruction("and_")),
    ((operator.or_, operator.ior), _instruction("or_")),
    ((operator.xor, operator.ixor), _instruction("xor")),
    ((operator.lshift,), _instruction("shl")),
    ((operator.rshift,), _by_kind(_instruction("ashr"), _instruction("ashr"), _instruction("lshr"))),
    ((operator.neg,), _by_kind(_instruction("fneg"), _instruction("neg"))),
    ((abs,), _llvm("fabs")),
]:
    for _function in _functions:
        lanewise(_function, _emitter)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _kinds = ("fcmp_unordered" if _name == "ne" else "fcmp_ordered", "icmp_signed", "icmp_unsigned")
    lanewise(getattr(operator, _name), _by_kind(*(_instruction(kind, _sign) for kind in _kinds)), mask=True)


def _primitive(
    cuda: str, emitter: Emitter, tests: int = 0
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Extend a function of NumPy or CuPy arrays to lanes, compiled scalars and symbols."""

    def extend(on_arrays: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(on_arrays)
        def primitive(*operands: Any) -> Any:
            traced = any(isinstance(operand, Symbol) for operand in operands)
            return emit(cuda, *operands) if traced else on_arrays(*operands)

        globals()[on_arrays.__name__] = primitive  # Numba looks it up by name while registering it
        lanewise(primitive, emitter, ours=True, tests=tests)
        return primitive

    return extend


@_primitive("fma({0}, {1}, {2})", _llvm("fmuladd"))
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can (all but SSE)."""
    return a * b + c


@_primitive("where({0}, {1}, {2})", _instruction("select"), tests=1)
def where(test: Any, x: Any, y: Any) -> Any:
    """`x` in the lanes where `test` holds and `y` in the others. One of the two may be a constant."""
    return np.where(test, x, y)


@_primitive("vmax({0}, {1})", _by_kind(_pick(">"), _llvm("smax"), _llvm("umax")))
def vmax(x: Any, y: Any) -> Any:
    return np.maximum(x, y)


@_primitive("vmin({0}, {1})", _by_kind(_pick("<"), _llvm("smin"), _llvm("umin")))
def vmin(x: Any, y: Any) -> Any:
    return np.minimum(x, y)


@_primitive("sqrt({0})", _llvm("sqrt"))
def sqrt(x: Any) -> Any:
    return np.sqrt(x)


@_primitive("exp({0})", _llvm("exp"))
def exp(x: Any) -> Any:
    return np.exp(x)


@_primitive("log({0})", _llvm("log"))
def log(x: Any) -> Any:
    return np.log(x)


@_primitive("popcount({0})", _llvm("ctpop"))
def popcount(x: Any) -> Any:
    return np.bitwise_count(x)
