"""Writing result tables: tab-separated, NA for missing, gzipped if the name says so."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from warploci.formats.output import StrPath, atomic_path

_DIGITS = 9
_FORMULA = r"^([=@]|[+-].*[(|!])"


def _rounded(values: np.ndarray) -> np.ndarray:
    """To `_DIGITS` significant digits, so that the last bits of a sum do not show in the file."""
    with np.errstate(all="ignore"):
        shift = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scale = 10.0 ** np.abs(shift)
        rounded = np.where(shift >= 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)
    rounded = np.where(np.isfinite(rounded), rounded, values)
    inexact = np.flatnonzero(np.isfinite(shift) & (np.abs(shift) > 22))  # such powers of ten are not doubles
    rounded[inexact] = [float(f"{value:.{_DIGITS}g}") for value in values[inexact]]
    return rounded


def _as_text(column: Any) -> pa.Array:
    array = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_floating(array.type):
        array = pa.array(_rounded(array.to_numpy(zero_copy_only=False).astype(float)), from_pandas=True)
    text = pc.cast(array, pa.string())
    stored = b"" if pa.types.is_primitive(array.type) else bytes(text.buffers()[2] or b"")
    if not any(mark in stored for mark in b'=@(|!"\t\r\n'):  # far quicker than the patterns
        return text
    # A leading apostrophe keeps a spreadsheet from running a name as a formula.
    text = pc.replace_substring_regex(text, _FORMULA, r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'["\t\r\n]'), quoted, text)


def encode_rows(columns: Sequence[Any], compress: bool) -> bytes:
    """The lines for some rows. Gzip members may be concatenated, so batches are encoded in parallel."""
    *first, last = map(_as_text, columns)
    last = pc.binary_join_element_wise(last.fill_null("NA"), "", "\n")
    lines = pc.binary_join_element_wise(*first, last, "\t", null_handling="replace", null_replacement="NA")
    text = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()] if len(lines) else b""
    return igzip.compress(text, compresslevel=1, mtime=0) if compress else bytes(text)


def is_compressed(path: StrPath) -> bool:
    return str(path).endswith(".gz")


@contextmanager
def open_results(path: StrPath, names: Sequence[str]) -> Iterator[IO[bytes]]:
    """A table with its header written, ready for the output of `encode_rows`."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(encode_rows([[name] for name in names], is_compressed(path)))
        yield file


def write_table(path: StrPath, table: Mapping[str, Any] | Any) -> None:
    """Write a DataFrame, or a mapping of names to columns."""
    names = list(table)
    columns = [getattr(table[name], "iloc", table[name]) for name in names]
    step = max(1, 500_000 // len(names))
    with open_results(path, names) as file:
        for start in range(0, len(table[names[0]]), step):
            file.write(encode_rows([column[start : start + step] for column in columns], is_compressed(path)))
