"""Turn a cell into a CUDA device function by running it on symbols."""

import inspect
from collections.abc import Callable
from typing import Any

# What the operations of `warploci.device.lanes` mean in CUDA. A schedule may overload them for its own types.
PRELUDE = """
template <class T> __device__ __forceinline__ T vmax(T x, T y) { return max(x, y); }
template <class T> __device__ __forceinline__ T vmin(T x, T y) { return min(x, y); }
template <class T> __device__ __forceinline__ T where(bool test, T x, T y) { return test ? x : y; }
__device__ __forceinline__ unsigned popcount(unsigned x) { return __popc(x); }
__device__ __forceinline__ unsigned long long popcount(unsigned long long x) { return __popcll(x); }
"""


class Symbol:
    """A value in a traced cell. Each operation on it appends a line of CUDA."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines

    def __getitem__(self, index: int) -> "Symbol":
        """A tuple in Python is an array in CUDA."""
        return emit(f"{{0}}[{index}]", self)

    __iter__ = None  # its length is not known

    def __bool__(self) -> bool:
        raise TypeError("a cell cannot branch on a value: use where()")


def emit(template: str, *operands: Any) -> Symbol:
    """Record `template` applied to the operands. A constant takes the type of the last symbol."""
    model = next(operand for operand in reversed(operands) if isinstance(operand, Symbol))
    names = [x.name if isinstance(x, Symbol) else f"decltype({model.name})({x})" for x in operands]
    result = Symbol(f"t{len(model.lines)}", model.lines)
    model.lines.append(f"auto {result.name} = {template.format(*names)};")
    return result


def _operator(template: str) -> Callable[..., Symbol]:
    return lambda *operands: emit(template, *operands)


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^"}
_ONE_SIDED = {
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}
for _name, _sign in (_ARITHMETIC | _ONE_SIDED).items():
    setattr(Symbol, f"__{_name}__", _operator(f"{{0}} {_sign} {{1}}"))
for _name, _sign in _ARITHMETIC.items():
    setattr(Symbol, f"__r{_name}__", _operator(f"{{1}} {_sign} {{0}}"))
for _name, _template in {"neg": "-{0}", "abs": "abs({0})"}.items():
    setattr(Symbol, f"__{_name}__", _operator(_template))


def device_function(cell: Callable[..., Any]) -> str:
    """CUDA for a cell: a template over each argument's type.

    A single result is returned. Several come back through trailing references.
    """
    lines: list[str] = []
    names = list(inspect.signature(cell).parameters)
    results = cell(*(Symbol(f"{name}_", lines) for name in names))
    parameters = [f"T{n} {name}_" for n, name in enumerate(names)]
    if isinstance(results, Symbol):
        lines.append(f"return {results.name};")
    else:
        for n, result in enumerate(results):
            parameters.append(f"T{len(parameters)}& out{n}")
            lines.append(f"out{n} = {result.name};")
    types = ", ".join(f"class T{n}" for n in range(len(parameters)))
    head = f"template <{types}> __device__ __forceinline__ auto {cell.__name__}({', '.join(parameters)})"
    return head + " {\n    " + "\n    ".join(lines) + "\n}\n"
