"""The one reader of users' tables, as R, PLINK and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from warploci.errors import InputError, some, suggest
from warploci.formats.output import StrPath
from warploci.formats.text import open_text

ROW_NAMES = "(row names)"
ID_COLUMNS = ("IID", "sample", "id")
_SEPARATORS = "\t;, "
_LINES_TO_SNIFF = 60

BETWEEN_CELLS = "\N{INFORMATION SEPARATOR ONE}"

Row = tuple[int, list[str]]  # line number and cells
JoinedRow = tuple[int, str]  # the same with `BETWEEN_CELLS`, as a Python string for each cell is slow


@dataclass(frozen=True)
class Header:
    """What a table's columns are called, and where the table came from."""

    path: str
    names: list[str]
    separator: str

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.names)}

    def find(self, *names: str) -> int | None:
        """The index of the first of `names` that is a column. Letter case counts only to break a tie."""
        for name in names:
            if name in self._places:
                return self._places[name]
            alike = [n for n, column in enumerate(self.names) if column.lower() == name.lower()]
            if len(alike) == 1:
                return alike[0]
        return None

    def index(self, name: str) -> int:
        """The index of a column that must be there."""
        found = self.find(name)
        if found is None:
            raise InputError(self.path, f"has no column {name!r}", suggest(name, self.names), "header")
        return found


def _split(path: StrPath, lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[JoinedRow]:
    """Rows that are not empty, with their cells stripped."""
    lines = (line.replace("\t", " ").strip() + "\n" for line in lines) if separator == " " else iter(lines)
    blanks, number = "  " if separator == " " else " ", 1
    for line in lines:
        if '"' in line or blanks in line or not line.isascii() or (separator != "\t" and "\t" in line):
            reader = csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
                if strict and reader.line_num > 1 and _swallows_rows(cells, separator):
                    raise csv.Error("a quote is not closed")
            except csv.Error as error:
                if not strict:
                    return
                problem = f"cannot be split ({error})"
                raise InputError(path, problem, "Check its quotes.", f"line {number}") from None
            text, spanned = BETWEEN_CELLS.join(map(str.strip, cells)), reader.line_num
        else:
            text, spanned = line.rstrip("\n").replace(separator, BETWEEN_CELLS), 1
        if text.strip(BETWEEN_CELLS):
            yield number, text
        number += spanned


def _with_cells(rows: Iterable[JoinedRow]) -> Iterator[Row]:
    return ((line, text.split(BETWEEN_CELLS)) for line, text in rows)


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a cell that spans lines looks like whole rows after a stray quote, rather than a note."""
    return any(separator in cell.partition("\n")[2] and cell.count(separator) >= len(row) - 1 for cell in row)


def _used_width(cells: list[str]) -> int:
    return max(n for n, cell in enumerate(cells, 1) if cell)


def _sniff(path: StrPath, lines: list[str]) -> str:
    """The first separator that splits most of the lines. Decimal commas are why commas come late."""
    for separator in _SEPARATORS:
        split = [BETWEEN_CELLS in text for _, text in _split(path, lines, separator, strict=False)]
        if split and 2 * sum(split) >= len(split):
            return separator
    return "\t"


def _header_row(rows: list[Row], expected: Collection[str]) -> int:
    """Skip titles: the header is the first row that names an expected column, or else the first full one."""
    wanted = {name.lower() for name in expected}
    width = Counter(_used_width(cells) for _, cells in rows).most_common(1)[0][0]
    wide = [n for n, (_, cells) in enumerate(rows) if _used_width(cells) >= max(width - 1, min(width, 2))]
    for n in wide:
        if wanted & {cell.lower().removeprefix("#") for cell in rows[n][1]}:
            return n
    return wide[0]


def _checked(header: Header, rows: Iterable[JoinedRow], header_line: int) -> Iterator[JoinedRow]:
    width, unnamed = len(header.names), [n for n, name in enumerate(header.names) if not name]
    for line, text in rows:
        if text.count(BETWEEN_CELLS) == width - 1 and not unnamed:
            yield line, text
            continue
        cells = text.split(BETWEEN_CELLS)
        if len(cells) < width or any(cells[width:]) or any(cells[n] for n in unnamed):
            problem = (
                f"has {len(cells)} cells, but the header on line {header_line} names {width - len(unnamed)}"
            )
            remedy = (
                "Name every column, write NA for a missing value, and quote a cell that holds the separator."
            )
            raise InputError(header.path, problem, remedy, f"line {line}")
        yield line, BETWEEN_CELLS.join(cells[:width])


@contextmanager
def open_joined(
    path: StrPath, expected: Collection[str] = ()
) -> Iterator[tuple[Header, Iterator[JoinedRow]]]:
    """A table's header and a stream of its rows, each as wide as the header.

    Takes tabs, semicolons, commas or spaces, quotes, a byte-order mark, empty rows, a title above the header
    and R's row names. `expected` holds likely column names, which tell the header from a title.
    """
    with open_text(path) as file:
        first_lines = list(islice(file, _LINES_TO_SNIFF))
        separator = _sniff(path, first_lines)
        rows = _split(path, chain(first_lines, file), separator)
        first_joined = list(islice(rows, _LINES_TO_SNIFF))
        first_rows = list(_with_cells(first_joined))
        if not first_rows:
            raise InputError(path, "is empty", "Give a table with a header and at least one row.")
        at = _header_row(first_rows, expected)
        (header_line, names), first_rows = first_rows[at], first_rows[at + 1 :]
        if not first_rows:
            raise InputError(path, "has no rows below its header", "Check that the whole table was saved.")
        if all(_used_width(cells) == len(names) + 1 for _, cells in first_rows):
            names = ["", *names]
        names = [names[0].removeprefix("#").strip() or ROW_NAMES, *names[1 : _used_width(names)]]
        repeated = [name for name, count in Counter(names).items() if name and count > 1]
        if repeated:
            raise InputError(
                path, f"repeats the column {some(repeated)}", "Rename one.", f"line {header_line}"
            )
        header = Header(str(path), names, separator)
        yield header, _checked(header, chain(first_joined[at + 1 :], rows), header_line)


@contextmanager
def open_table(path: StrPath, expected: Collection[str] = ()) -> Iterator[tuple[Header, Iterator[Row]]]:
    """As `open_joined`, with each row as a list of cells."""
    with open_joined(path, expected) as (header, rows):
        yield header, _with_cells(rows)


def require_columns(paths: Sequence[StrPath], names: Collection[str]) -> None:
    """Check from their headers alone that some tables have these columns between them."""
    headers = []
    for path in paths:
        with open_table(path, names) as (header, _):
            headers.append(header)
    for name in names:
        if all(header.find(name) is None for header in headers):
            Header(" and ".join(map(str, paths)), [each for h in headers for each in h.names], "").index(name)
