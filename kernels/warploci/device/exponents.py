"""Exact powers of two for cells that rescale float32 values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from warploci.device.lanes import lanewise
from warploci.device.trace import Symbol, emit

_BIAS, _MANTISSA_BITS = 127, 23


def binary_exponent(x: Any) -> Any:
    """floor(log2(x)) of a positive float32, as a float32."""
    if isinstance(x, Symbol):
        return emit(f"float((__float_as_int({{0}}) >> {_MANTISSA_BITS}) - {_BIAS})", x)
    return (np.frexp(x)[1] - 1).astype(np.float32)


def power_of_two(x: Any) -> Any:
    """2 ** x for a whole float32 from -126 to 127. It is zero at -127."""
    if isinstance(x, Symbol):
        return emit(f"__int_as_float((int({{0}}) + {_BIAS}) << {_MANTISSA_BITS})", x)
    return np.where(x > -_BIAS, np.exp2(x), 0)


def _exponent_code(builder: Any, _: Any, x: Sequence[Any]) -> Any:
    words = ir.VectorType(ir.IntType(32), x[0].type.count)
    field = builder.lshr(builder.bitcast(x[0], words), words(_MANTISSA_BITS))
    return builder.sitofp(builder.sub(field, words(_BIAS)), x[0].type)


def _power_code(builder: Any, _: Any, x: Sequence[Any]) -> Any:
    words = ir.VectorType(ir.IntType(32), x[0].type.count)
    field = builder.add(builder.fptosi(x[0], words), words(_BIAS))
    return builder.bitcast(builder.shl(field, words(_MANTISSA_BITS)), x[0].type)


lanewise(binary_exponent, _exponent_code)
lanewise(power_of_two, _power_code)
