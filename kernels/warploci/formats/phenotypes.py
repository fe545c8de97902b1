"""Traits, covariates and design columns, from one table or several joined on the sample ID."""

import logging
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.errors import InputError, some, suggest
from warploci.formats.columns import Table, read_table
from warploci.formats.output import StrPath
from warploci.formats.tables import ID_COLUMNS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Phenotypes:
    """Records, of which a sample may have several. Columns are parsed when asked for."""

    tables: list[Table]
    rows: list[NDArray[np.intp]]  # each record's row in each table, or -1
    id_column: str | None

    def __len__(self) -> int:
        return len(self.rows[0])

    @property
    def source(self) -> str:
        """The files, for a message."""
        return " and ".join(table.header.path for table in self.tables)

    @property
    def names(self) -> list[str]:
        """Every column."""
        return list(dict.fromkeys(name for table in self.tables for name in table.header.names if name))

    @property
    def ids(self) -> NDArray[np.object_]:
        """Each record's sample, exactly as written."""
        if self.id_column is None:
            raise InputError(self.source, "has no column of sample IDs", "Name it with `phenotypes: id`.")
        return self._column(self.id_column, Table.text)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A numeric column, with NaN where it is missing."""
        return self._column(name, Table.numbers)

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column as text, with None where it is missing."""
        return self._column(name, Table.labels)

    def values(self, name: str) -> NDArray:
        """Numbers, unless most of the column is text."""
        return self._column(name, Table.values)

    def _column(self, name: str, read: Callable[[Table, str], NDArray]) -> NDArray:
        column = None
        for table, rows in zip(self.tables, self.rows, strict=True):
            if table.header.find(name) is None:
                continue
            written = read(table, name)
            found = written
            if len(self.tables) > 1:
                found = np.where(
                    rows < 0, np.array(None if written.dtype == object else np.nan), written[rows]
                )
            if column is not None:
                clash = pd.notna(column) & pd.notna(found) & (column != found)
                if clash.any():
                    remedy = "Rename the column in one of the files."
                    raise table.error(
                        rows[clash.argmax()], name, "differs from an earlier file's value", remedy
                    )
                found = np.where(pd.isna(found), column, found)
            column = found
        if column is None:
            raise InputError(self.source, f"has no column {name!r}", suggest(name, self.names), "header")
        return column


def read_phenotypes(
    path: StrPath | Sequence[StrPath],
    id: str | None = None,
    missing: Collection[object] | None = None,
    else_first: bool = False,
) -> Phenotypes:
    """Read a table of records, or join several on the sample ID.

    Parameters
    ----------
    id
        The column of sample IDs. By default IID, sample or id, if the table has one.
    missing
        Further codes for a missing value. If this is left out, a -9 among measurements is an error.
    else_first
        Take the IDs from the first column if there is no column `id`.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    codes = None if missing is None else [str(code) for code in missing]
    tables = [read_table(each, [id] if id else ID_COLUMNS, codes) for each in paths]
    if else_first:
        id = tables[0].header.names[tables[0].header.find(*([id] if id else []), *ID_COLUMNS) or 0]
    if id is None and (found := tables[0].header.find(*ID_COLUMNS)) is not None:
        id = tables[0].header.names[found]
    if id is None:
        if len(tables) > 1:
            raise InputError(
                paths[0], "has no ID column to join the files on", "Name it with `phenotypes: id`."
            )
        return Phenotypes(tables, [np.arange(len(tables[0]))], None)
    return Phenotypes(tables, _join(tables, id), id)


def _join(tables: list[Table], id_column: str) -> list[NDArray[np.intp]]:
    joined = None
    for n, table in enumerate(tables):
        ids = table.text(id_column)
        if (ids == "").any():
            raise table.error(int((ids == "").argmax()), id_column, "the sample ID is empty", "Fill it in.")
        rows = pd.DataFrame({"id": ids, n: np.arange(len(ids))})
        if joined is not None:
            repeated = rows["id"].duplicated().to_numpy()
            if repeated.any() and joined["id"].duplicated().any():
                problem = f"{ids[repeated.argmax()]!r} repeats, and so do samples in an earlier file"
                raise table.error(repeated.argmax(), id_column, problem, "Keep repeated records in one file.")
            match_samples(ids, pd.unique(joined["id"]), table.header.path, tables[0].header.path, quiet=True)
            rows = joined.merge(rows, on="id", how="outer").sort_values(list(range(n + 1)))
        joined = rows
    assert joined is not None
    return [joined[n].fillna(-1).to_numpy(np.intp) for n in range(len(tables))]


def _loosely(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())).lstrip("0")


def match_samples(
    ids: Sequence[str] | NDArray,
    known: Sequence[str] | NDArray,
    source: object,
    other: object,
    *,
    removed: Collection[str] = (),
    quiet: bool = False,
) -> NDArray[np.intp]:
    """Where each of `ids` (from the file `source`) is in `known` (from `other`), or -1.

    Samples that only one file has are normal, and logged. IDs that look mistyped, or files with next to
    nothing in common, are an error. `removed` are samples that `other` had before quality control.
    """
    where = pd.Index(known).get_indexer(pd.Index(ids))
    unmatched = [name for name in pd.unique(np.asarray(ids, object)[where < 0]) if name not in removed]
    matched = len(np.unique(where[where >= 0]))
    unused = {_loosely(name): name for name in set(known).difference(ids)} if unmatched else {}
    for name in unmatched:
        if (twin := unused.get(_loosely(name))) is not None:
            problem = f"the sample {name!r} is not in {other}, which has {twin!r}"
            raise InputError(source, problem, "Spell each ID the same way in both files.")
    if not matched or 10 * matched < min(len(unmatched), len(unused)):
        problem = (
            f"only {matched} of its sample IDs ({some(pd.unique(np.asarray(ids, object)), 3)}) are in {other}"
        )
        remedy = f"That file has {some(known, 3)}. Use the same IDs in both, or name another `id` column."
        raise InputError(source, problem, remedy)
    if unmatched and not quiet:
        logger.warning("%d samples of %s are not in %s: %s", len(unmatched), source, other, some(unmatched))
    return where
