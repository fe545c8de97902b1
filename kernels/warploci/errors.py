"""Errors that the user can remedy, reported without a traceback."""

import difflib
from collections.abc import Iterable


class WarplociError(Exception):
    """A run cannot go on, for a reason that the message explains."""


class InputError(WarplociError, ValueError):
    """Bad input. The message names the file, the place and the remedy."""

    def __init__(self, source: object, problem: str, remedy: str, place: str | None = None) -> None:
        super().__init__(source, problem, remedy, place)

    def __str__(self) -> str:
        source, problem, remedy, place = self.args
        return f"{source}{f', {place}' if place else ''}: {problem}. {remedy}"


class DeviceError(WarplociError, RuntimeError):
    """The requested hardware is not there or cannot do the work."""


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted, for a message."""
    listed = [repr(str(name)) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def suggest(word: object, choices: Iterable[str]) -> str:
    """A remedy for a mistyped word: the nearest choice, or else the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    if near:
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    return f"Choose from {some(by_lower_case.values(), 20)}."
