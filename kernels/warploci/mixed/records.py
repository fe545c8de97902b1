"""The records that a design reads: a phenotype file's, or a DataFrame's."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.errors import InputError, suggest
from warploci.formats.phenotypes import ID_COLUMNS


class Records(Protocol):
    """What `Phenotypes` offers."""

    @property
    def source(self) -> str: ...
    @property
    def id_column(self) -> str | None: ...
    @property
    def ids(self) -> NDArray[np.object_]: ...
    @property
    def names(self) -> list[str]: ...
    def __len__(self) -> int: ...
    def numbers(self, name: str) -> NDArray[np.float64]: ...
    def labels(self, name: str) -> NDArray[np.object_]: ...
    def values(self, name: str) -> NDArray: ...


class ParsedOnce:
    """Columns that are parsed on first use only."""

    def __init__(self, records: Records) -> None:
        self._numbers: Callable[[str], NDArray] = cache(records.numbers)
        self._labels: Callable[[str], NDArray] = cache(records.labels)

    def numbers(self, name: str) -> NDArray[np.float64]:
        return self._numbers(name)

    def labels(self, name: str) -> NDArray[np.object_]:
        return self._labels(name)


def as_labels(values: object) -> NDArray[np.object_]:
    """Values as text, with None where they are missing. 3.0 is "3", as a gap turns integers into floats."""
    codes, distinct = pd.factorize(pd.Series(values))
    text = [str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in distinct]
    return np.array([*text, None], object)[codes]


class FrameRecords:
    """A DataFrame's rows. A column's dtype says whether it holds numbers."""

    source = "The data frame"

    def __init__(self, frame: pd.DataFrame, id_column: str | None) -> None:
        self._frame = frame.rename(columns=str)
        self.id_column = id_column or next((name for name in ID_COLUMNS if name in self._frame), None)

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def names(self) -> list[str]:
        return list(self._frame.columns)

    def _column(self, name: str) -> pd.Series:
        if name not in self._frame:
            raise InputError(self.source, f"has no column {name!r}", suggest(name, self._frame.columns))
        if self._frame[name].ndim > 1:
            raise InputError(self.source, f"repeats the column {name!r}", "Rename one.")
        return self._frame[name]

    @property
    def ids(self) -> NDArray[np.object_]:
        if self.id_column is None:
            raise InputError(self.source, "has no column of sample IDs", "Name it with `id`.")
        return self.labels(self.id_column)

    def numbers(self, name: str) -> NDArray[np.float64]:
        column = self._column(name)
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        bad = column[column.notna().to_numpy() & ~np.isfinite(numbers)]
        if len(bad):
            problem, place = f"{str(bad.iloc[0])!r} is not a finite number", f"row {bad.index[0]}"
            raise InputError(self.source, problem, "Correct it or make it NaN.", f"{place}, column {name!r}")
        return numbers

    def labels(self, name: str) -> NDArray[np.object_]:
        return as_labels(self._column(name))

    def values(self, name: str) -> NDArray:
        return self.numbers(name) if pd.api.types.is_numeric_dtype(self._column(name)) else self.labels(name)
