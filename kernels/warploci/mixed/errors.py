"""What goes wrong with a model, before it is known which file and trait to blame."""

from collections.abc import Iterator
from contextlib import contextmanager

from warploci.errors import InputError


class ModelError(Exception):
    """A problem and its remedy, and perhaps the setting that it is about."""


@contextmanager
def blame(source: object, place: str | None) -> Iterator[None]:
    """Turn a `ModelError` into an `InputError` that says where."""
    try:
        yield
    except ModelError as error:
        problem, remedy, *setting = error.args
        raise InputError(source, problem, remedy, ".".join(filter(None, [place, *setting])) or None) from None
