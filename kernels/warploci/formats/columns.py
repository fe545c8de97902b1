"""A table held in memory, whose columns are read as numbers or as labels."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.tables import BETWEEN_CELLS, Header, open_joined

MISSING_CODES = ("", "NA", "N/A", "#N/A", "NaN", ".")
_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_MAYBE_THOUSANDS = r"^[+-]?([1-9]\d{0,2},\d{3}|\d{1,3})$"
_LOOKS_NUMERIC = r"^[+\x{2212}-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?(\d{{1,3}}([{thousands}]\d{{3}})+|\d+)([{decimal}]\d+)?$"
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_CELLS_A_CHUNK = 1 << 21


def _first(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())


def _without_thousands(cells: pa.Array) -> pa.Array:
    """Where a cell with two marks, such as 1,197.25, shows which of them groups thousands."""
    if pc.match_substring_regex(cells, "[.,].*[.,]").true_count:
        for thousands, decimal in (",.", ".,"):
            if pc.all(
                pc.match_substring_regex(cells, _GROUPED.format(thousands=thousands, decimal=decimal))
            ).as_py():
                return pc.replace_substring(pc.replace_substring(cells, thousands, ""), decimal, ".")
    return cells


@dataclass(frozen=True)
class Table:
    """`chunks` hold some rows each, column after column.

    `missing` adds to the usual codes for a missing value.
    """

    header: Header
    chunks: list[pa.Array]
    lines: NDArray[np.int64]
    missing: Collection[str] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, name: str, problem: str, remedy: str) -> InputError:
        """An error that points at one cell."""
        return InputError(self.header.path, problem, remedy, f"line {self.lines[row]}, column {name!r}")

    def text(self, name: str) -> NDArray[np.object_]:
        """A column exactly as written."""
        return self._written(name).to_numpy(zero_copy_only=False)

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column as text, with None where it is missing."""
        return self._known(name).to_numpy(zero_copy_only=False)

    def values(self, name: str) -> NDArray:
        """Numbers, unless most of the column is text."""
        try:
            return self.numbers(name)
        except InputError:
            if pc.mean(pc.match_substring_regex(self._known(name), _LOOKS_NUMERIC)).as_py() > 0.5:
                raise
            return self.labels(name)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as numbers, with NaN where it is missing. Decimal commas are understood."""
        cells = self._known(name)
        try:
            parsed = pc.cast(cells, pa.float64())
        except pa.ArrowInvalid:
            parsed = pc.cast(self._with_decimal_points(name, cells), pa.float64())
        numbers = parsed.to_numpy(zero_copy_only=False, writable=True)
        if np.isfinite(numbers).sum() + parsed.null_count < len(numbers):
            row = _first(pc.invert(pc.is_finite(parsed)))
            raise self.error(
                row, name, f"{cells[row].as_py()!r} is not a finite number", "Correct it, or write NA."
            )
        if self.missing is None:
            return self._settle_minus_nine(name, numbers)
        for code in self._numeric_codes:
            numbers[numbers == code] = np.nan
        return numbers

    def _written(self, name: str) -> pa.Array:
        index, width = self.header.index(name), len(self.header.names)
        return pa.concat_arrays(
            [chunk.slice(index * len(chunk) // width, len(chunk) // width) for chunk in self.chunks]
        )

    def _known(self, name: str) -> pa.Array:
        written = self._written(name)
        is_code = pc.is_in(written, self._codes)
        return pc.if_else(is_code, None, written) if is_code.true_count else written

    @cached_property
    def _codes(self) -> pa.Array:
        codes = [*MISSING_CODES, *(self.missing or ())]
        return pa.array([spelling for code in codes for spelling in (code, code.lower(), code.upper())])

    @cached_property
    def _numeric_codes(self) -> list[float]:
        numeric = self._codes.filter(pc.match_substring_regex(self._codes, _NUMBER))
        return [float(code.replace(",", ".")) for code in set(numeric.to_pylist())]

    def _with_decimal_points(self, name: str, cells: pa.Array) -> pa.Array:
        cells = _without_thousands(pc.replace_substring(cells, "\N{MINUS SIGN}", "-"))
        if (row := _first(pc.invert(pc.match_substring_regex(cells, _NUMBER)))) >= 0:
            remedy = (
                "Correct it, or write NA. Other codes for a missing phenotype go under `phenotypes: missing`."
            )
            raise self.error(row, name, f"{cells[row].as_py()!r} is not a number", remedy)
        if not pc.match_substring(cells, ",").true_count:
            return cells
        all_round = (
            self.header.separator != ";" and pc.all(pc.match_substring_regex(cells, _MAYBE_THOUSANDS)).as_py()
        )
        if all_round or pc.match_substring(cells, ".").true_count:
            row = _first(pc.match_substring(cells, ","))
            problem = f"the comma in {cells[row].as_py()!r} could mark decimals or thousands"
            raise self.error(row, name, problem, "Write numbers with a point and no thousands mark.")
        return pc.replace_substring(cells, ",", ".")

    def _settle_minus_nine(self, name: str, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """PLINK's -9 is plainly a code among 0, 1 and 2. Elsewhere only the user knows."""
        coded = numbers == -9
        if coded.any() and not np.isin(numbers[~coded & ~np.isnan(numbers)], (0, 1, 2)).all():
            remedy = (
                'Under `phenotypes`, set `missing: [NA, "-9"]` if it is a code, or `missing: [NA]` if not.'
            )
            raise self.error(int(coded.argmax()), name, "-9 could be a value or a code for missing", remedy)
        numbers[coded] = np.nan
        return numbers


def _by_column(rows: pa.Array, width: int) -> pa.Array:
    cells = pc.split_pattern(rows, BETWEEN_CELLS).flatten()
    return cells.take(np.arange(len(cells), dtype=np.int32).reshape(-1, width).T.ravel())


def read_table(
    path: StrPath, expected: Collection[str] = (), missing: Collection[str] | None = None
) -> Table:
    """A whole table. See `open_joined` for the layouts that it takes."""
    lines: list[int] = []
    chunks = []
    with open_joined(path, expected) as (header, rows), ThreadPoolExecutor(pa.cpu_count()) as pool:
        width = len(header.names)
        # A column is put together from every chunk, so a wide table has larger ones.
        height = min(max(_CELLS_A_CHUNK // width, 500), 4 * _CELLS_A_CHUNK // width + 1)
        while some := list(islice(rows, height)):
            numbers, texts = zip(*some, strict=True)
            lines.extend(numbers)
            chunks.append(pool.submit(_by_column, pa.array(texts, pa.string()), width))
    if (label := texts[-1].partition(BETWEEN_CELLS)[0]).lower().rstrip(":") in _SUMMARIES:
        raise InputError(
            path,
            f"the row {label!r} looks like a summary",
            "Delete it, or rename it if it is a record.",
            f"line {lines[-1]}",
        )
    return Table(header, [chunk.result() for chunk in chunks], np.array(lines), missing)


def read_keyed_table(
    path: StrPath, spellings: Mapping[str, Sequence[str]], missing: Sequence[str] = ()
) -> tuple[Table, pd.Index, list[str | None]]:
    """A table whose columns go by several names. The first role is its key, or else the first column is.

    Also returns the keys, and the name of each other role's column or None.
    """
    table = read_table(path, [name for names in spellings.values() for name in names], missing=missing)
    found = (table.header.find(*names) for names in spellings.values())
    key, *others = (None if n is None else table.header.names[n] for n in found)
    keys = pd.Index(table.text(key := key or table.header.names[0]))
    if keys.has_duplicates:
        problem = f"the {next(iter(spellings))} is there twice"
        raise table.error(int(keys.duplicated().argmax()), key, problem, "Keep one row.")
    return table, keys, others
