"""A table held in memory, whose columns are read as numbers or as labels."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.tables import Header, open_table

MISSING_CODES = ("", "NA", "N/A", "#N/A", "NaN", ".")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}|[+-]?\d{1,3}")


def _spellings(codes: Collection[str]) -> set[str]:
    return {spelling for code in codes for spelling in (code, code.lower(), code.upper())}


@dataclass(frozen=True)
class Table:
    """Cells as written, shape (rows, columns). `missing` adds to the usual codes for a missing value."""

    header: Header
    cells: NDArray[np.object_]
    lines: NDArray[np.int64]
    missing: Collection[str] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, name: str, problem: str, remedy: str) -> InputError:
        """An error that points at one cell."""
        return InputError(self.header.path, problem, remedy, f"line {self.lines[row]}, column {name!r}")

    def text(self, name: str) -> NDArray[np.object_]:
        """A column exactly as written."""
        return self.cells[:, self.header.index(name)]

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column as text, with None where it is missing."""
        codes = _spellings([*MISSING_CODES, *(self.missing or ())])
        return np.array([None if cell in codes else cell for cell in self.text(name)], object)

    def values(self, name: str) -> NDArray:
        """Numbers, unless most of the column is text."""
        written = [cell for cell in self.labels(name) if cell is not None]
        numeric = sum(_NUMBER.fullmatch(cell.replace(",", ".")) is not None for cell in written)
        return self.numbers(name) if 2 * numeric > len(written) or not written else self.labels(name)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as numbers, with NaN where it is missing. Decimal commas are understood."""
        labels = self.labels(name)
        rows = np.flatnonzero(np.not_equal(labels, np.array(None)))
        written = self._with_decimal_points(name, labels[rows].tolist(), rows)
        if not all(map(_NUMBER.fullmatch, written)):
            row = next(
                int(row) for row, cell in zip(rows, written, strict=True) if not _NUMBER.fullmatch(cell)
            )
            remedy = "Correct it, or if it means a missing value, list it under `phenotypes: missing`."
            raise self.error(row, name, f"{labels[row]!r} is not a number", remedy)
        numbers = np.full(len(labels), np.nan)
        numbers[rows] = list(map(float, written))
        if np.isinf(numbers).any():
            raise self.error(int(np.isinf(numbers).argmax()), name, "the number is too large", "Correct it.")
        codes = [float(code) for code in self.missing or () if _NUMBER.fullmatch(code)]
        numbers[np.isin(numbers, codes)] = np.nan
        return numbers if self.missing is not None else self._settle_minus_nine(name, numbers)

    def _with_decimal_points(self, name: str, written: list[str], rows: NDArray[np.intp]) -> list[str]:
        joined = " ".join(written)
        if "," not in joined:
            return written
        maybe_thousands = self.header.separator != ";" and all(map(_THOUSANDS.fullmatch, written))
        if "." in joined or maybe_thousands:
            first = next(n for n, cell in enumerate(written) if "," in cell)
            problem = f"the comma in {written[first]!r} could mark decimals or thousands"
            raise self.error(
                int(rows[first]), name, problem, "Write numbers with a point and no thousands mark."
            )
        return [cell.replace(",", ".") for cell in written]

    def _settle_minus_nine(self, name: str, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """PLINK's -9 is plainly a code among 0, 1 and 2. Elsewhere only the user knows."""
        coded = numbers == -9
        if coded.any() and not np.isin(numbers[~coded & ~np.isnan(numbers)], (0, 1, 2)).all():
            remedy = (
                'Under `phenotypes`, set `missing: [NA, "-9"]` if it is a code, or `missing: [NA]` if not.'
            )
            raise self.error(int(coded.argmax()), name, "-9 could be a value or a code for missing", remedy)
        return np.where(coded, np.nan, numbers)


def read_table(
    path: StrPath, expected: Collection[str] = (), missing: Collection[str] | None = None
) -> Table:
    """A whole table. See `open_table` for the layouts that it takes."""
    with open_table(path, expected) as (header, rows):
        lines, cells = zip(*rows, strict=True)
    return Table(header, np.array(cells, object), np.array(lines), missing)
