"""Optional outputs of an earlier run, which would pass for those of this one."""

from collections.abc import Iterable
from pathlib import Path

from warploci.formats.output import StrPath


def remove_earlier(main_output: StrPath, suffixes: Iterable[str]) -> None:
    for suffix in suffixes:
        Path(main_output).with_suffix(suffix).unlink(missing_ok=True)
