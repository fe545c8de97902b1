"""Arithmetic and conditions on columns. They are parsed and interpreted here, never run as Python."""

import ast
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from warploci.errors import suggest
from warploci.mixed.errors import ModelError

_KEYWORD = r"(?:and|or|not|in)(?![\w.])"
_TOKEN = re.compile(
    rf"""\s*(?:
        `(?P<quoted>[^`]+)`
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![\w.])
      | (?P<symbol>{_KEYWORD}|%in%|[=!<>]=|\*\*|&&|\|\||[^\w\s])
      | (?P<name>\w[\w.]*(?:\ +(?!{_KEYWORD})\w[\w.]*)*)
    )""",
    re.VERBOSE,
)
_FROM_R = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in"}
_LONGEST = 2000

FUNCTIONS: dict[str, Any] = {"I": np.positive} | {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")
}
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UNKNOWN = 0.5  # between false and true, so that `and` is a minimum and `or` a maximum


class Columns(Protocol):
    """Records, whose columns are read as numbers (NaN if missing) or as text (None if missing)."""

    def numbers(self, name: str) -> NDArray[np.float64]: ...
    def labels(self, name: str) -> NDArray[np.object_]: ...


@dataclass(frozen=True)
class Token:
    """A `kind` is name, text, number or symbol."""

    kind: str
    text: str
    start: int
    end: int


def tokenize(text: str) -> list[Token]:
    """A name may hold dots and inner spaces. Any other name goes between backticks."""
    if len(text) > _LONGEST:
        raise ModelError(f"{text[:40]!r}... is longer than {_LONGEST} characters", "Shorten it.")
    found = ((match.lastgroup or "", match) for match in _TOKEN.finditer(text))
    return [Token(kind.replace("quoted", "name"), match[kind], *match.span()) for kind, match in found]


class Expression:
    """Such as `log(dim)` or `lact == 1 and herd in [3, 4]`. R's spellings of the operators work too."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self._words: dict[str, Token] = {}
        try:
            self._tree = ast.parse(" ".join(self._python_words()), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._unreadable() from None
        called = [node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        self._functions = {node.id for node in called if isinstance(node, ast.Name)}

    def _python_words(self) -> Iterator[str]:
        """The user's words are all replaced, so that Python's parser sees only operators."""
        for n, token in enumerate(tokenize(self.text)):
            if token.kind == "symbol":
                if token.text == "#":  # it would hide the rest as a comment
                    raise self._unreadable()
                yield _FROM_R.get(token.text, token.text)
            else:
                self._words[f"w{n}"] = token
                yield f"w{n}"

    def _unreadable(self) -> ModelError:
        remedy = (
            "Use columns, numbers, quoted text, + - * / ^, == != < <= > >=, in [...], and, or, not."
            " Put an unusual column name between backticks."
        )
        return ModelError(f"{self.text!r} cannot be read", remedy)

    @property
    def columns(self) -> list[str]:
        """The columns that it uses."""
        words = self._words.items()
        return [token.text for word, token in words if token.kind == "name" and word not in self._functions]

    def numbers(self, records: Columns) -> NDArray[np.float64]:
        """Its value for each record."""
        with np.errstate(all="ignore"):
            return np.asarray(self._number(self._tree, records))

    def holds(self, records: Columns) -> NDArray[np.bool_]:
        """Where the condition is true. A comparison with a missing value is neither true nor false."""
        with np.errstate(all="ignore"):
            return np.asarray(self._truth(self._tree, records) == 1)

    def _number(self, node: ast.expr, records: Columns) -> Any:
        match node:
            case ast.Name(word) if self._words[word].kind == "number":
                return float(self._words[word].text)
            case ast.Name(word) if self._words[word].kind == "name":
                return records.numbers(self._words[word].text)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand, records)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](self._number(left, records), self._number(right, records))
            case ast.Call(ast.Name(word), [argument], []):
                if (name := self._words[word].text) not in FUNCTIONS:
                    raise ModelError(f"there is no function {name!r}", suggest(name, FUNCTIONS))
                return FUNCTIONS[name](self._number(argument, records))
        raise self._unreadable()

    def _truth(self, node: ast.expr, records: Columns) -> Any:
        match node:
            case ast.BoolOp(joint, parts):
                truths = (self._truth(part, records) for part in parts)
                return reduce(np.minimum if isinstance(joint, ast.And) else np.maximum, truths)
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - self._truth(operand, records)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [listed]):
                equal = (self._compare(left, ast.Eq(), item, records) for item in self._items(listed))
                found = reduce(np.maximum, equal, 0.0)
                return found if isinstance(sign, ast.In) else 1 - found
            case ast.Compare(left, signs, rights):
                pairs = zip([left, *rights[:-1]], signs, rights, strict=True)
                return reduce(np.minimum, (self._compare(*pair, records) for pair in pairs))
        raise self._unreadable()

    def _items(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return items
            case ast.Call(ast.Name(word), items, []) if self._words[word].text == "c":
                return items
        return [node]

    def _compare(self, left: ast.expr, sign: ast.cmpop, right: ast.expr, records: Columns) -> Any:
        if type(sign) not in _COMPARISONS:
            raise self._unreadable()
        words = [self._words[side.id] for side in (left, right) if isinstance(side, ast.Name)]
        if len(words) == 2 and "text" in (words[0].kind, words[1].kind):
            a, b = (self._text(word, records) for word in words)
            missing = (a == "") | (b == "")
        else:
            a, b = self._number(left, records), self._number(right, records)
            missing = np.isnan(a) | np.isnan(b)
        return np.where(missing, _UNKNOWN, _COMPARISONS[type(sign)](a, b))

    def _text(self, word: Token, records: Columns) -> Any:
        if word.kind != "name":
            return word.text[1:-1] if word.kind == "text" else word.text
        return np.array([label or "" for label in records.labels(word.text)], object)


class _AnyColumn:
    def numbers(self, name: str) -> NDArray[np.float64]:
        return np.zeros(0)

    def labels(self, name: str) -> NDArray[np.object_]:
        return np.zeros(0, object)


def parse_expression(text: str, condition: bool = False) -> Expression:
    """An expression that is known to make sense, as a number or as a `condition`, given its columns."""
    expression = Expression(text)
    if not expression.columns:
        raise ModelError(f"{expression.text!r} uses no column", "Name a column, without quotes.")
    try:
        (expression.holds if condition else expression.numbers)(_AnyColumn())
    except RecursionError:
        raise ModelError(f"{text[:40]!r}... is nested too deeply", "Simplify it.") from None
    return expression
