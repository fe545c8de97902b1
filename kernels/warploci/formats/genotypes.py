"""`Genotypes`: markers by samples, streamed from wherever they are stored."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from warploci.errors import InputError, some
from warploci.formats.chromosomes import copies_carried, hide_impossible, inheritance_by_name
from warploci.formats.packing import are_hard_calls, fill_padding, pack, padded_width, unpack
from warploci.formats.text import CUT_SHORT

logger = logging.getLogger(__name__)

MARKER_COLUMNS = ("marker", "chromosome", "position", "effect_allele", "other_allele")
UNPLACED = "0"  # the chromosome of a marker that has none
_IOV_MAX = 1024
_FILTERED_BYTES = 1 << 22  # are read at a time, to drop samples from
_SMALL_GAP_BYTES = 1 << 16  # quicker to read through than to make another call


class Store(Protocol):
    """Rows of packed calls (uint8) or of dosages (float32), a row a marker."""

    @property
    def hard_calls(self) -> bool: ...

    def __len__(self) -> int: ...

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        """Fill the start of each row of `out`."""


@dataclass(frozen=True)
class ArrayStore:
    """Rows in memory."""

    array: NDArray

    @property
    def hard_calls(self) -> bool:
        return self.array.dtype == np.uint8

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        out[:, : self.array.shape[1]] = self.array[rows]


@dataclass(frozen=True)
class FileStore:
    """Rows of `width` bytes, one after another from `offset` on, as in a .bed file."""

    path: str
    offset: int
    width: int
    markers: int
    hard_calls: bool

    def __len__(self) -> int:
        return self.markers

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        # Not a memory map: its pages would count against the job's memory.
        target, spare = out.view(np.uint8)[:, : self.width], np.empty(self.width, np.uint8)
        steps = np.diff(rows)
        apart = (steps < 1) | ((steps - 1) * self.width > _SMALL_GAP_BYTES) | (np.diff(rows // _IOV_MAX) != 0)
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            for start, stop in pairwise(np.unique([0, *np.flatnonzero(apart) + 1, len(rows)]).tolist()):
                first, buffers = int(rows[start]), list(target[start:stop])
                if (span := int(rows[stop - 1]) - first + 1) > len(buffers):
                    wanted = dict(zip((rows[start:stop] - first).tolist(), buffers, strict=True))
                    buffers = [wanted.get(n, spare) for n in range(span)]
                self._fill(file, buffers, first * self.width, span * self.width)

    def read_bytes(self, out: NDArray[np.uint8], start: int) -> None:
        """From `start` on, counted from the first row."""
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            self._fill(file, [out], start, len(out))

    def _fill(self, file: Any, buffers: list[Any], start: int, size: int) -> None:
        if (found := os.preadv(file.fileno(), buffers, self.offset + start)) != size:
            raise InputError(
                self.path, "ends early", CUT_SHORT, f"marker {(start + found) // self.width + 1}"
            )


@dataclass(frozen=True, eq=False)
class Genotypes:
    """A view of stored genotypes, as copies of the effect allele from 0 to 2, read when asked for.

    Attributes
    ----------
    samples
        The IDs.
    markers
        A table of marker, chromosome, position (NaN if unknown), effect_allele and other_allele.
    unit
        What one stored copy was written as: 0.5 for inbred lines coded 0 and 1. Effects are per written unit.
    removed_samples
        Samples that quality control took out.
    are_measurements
        Whether the values are expression levels or the like, in any units, in place of genotypes.
    inheritance
        The chromosomes that are not autosomes, each with its kind: x, y, z, w or mt. A haploid call is 0 or
        2. It reads as missing if it was stored as heterozygous, as does a call on a chromosome not carried.
    """

    samples: NDArray[np.object_]
    markers: pd.DataFrame
    stores: Sequence[Store]
    rows: NDArray[np.intp]  # of each marker, through all the stores
    columns: NDArray[np.intp]  # of each sample, increasing
    stored_samples: int
    source: str
    unit: float = 1.0
    removed_samples: frozenset[str] = frozenset()
    are_measurements: bool = False
    inheritance: Mapping[str, str] = field(default_factory=dict)
    stored_sex: NDArray[np.int8] | None = None

    @classmethod
    def whole(
        cls,
        samples: ArrayLike,
        markers: pd.DataFrame,
        store: Store | list[Store],
        source: object,
        unit: float = 1.0,
        sex: NDArray[np.int8] | None = None,
    ) -> "Genotypes":
        """All that `store` holds, or several stores one after another."""
        ids = np.asarray(samples, object)
        repeated = pd.Index(ids).duplicated()
        if repeated.any():
            problem = f"the sample {ids[repeated.argmax()]!r} is there twice"
            raise InputError(
                source, problem, "Give each sample its own ID.", f"sample {repeated.argmax() + 1}"
            )
        if not len(ids) or not len(markers):
            raise InputError(
                source, f"has {len(ids)} samples and {len(markers)} markers", "Give a file with genotypes."
            )
        return cls(
            ids,
            markers,
            store if isinstance(store, list) else [store],
            np.arange(len(markers)),
            np.arange(len(ids)),
            len(ids),
            str(source),
            unit,
            inheritance=inheritance_by_name(markers["chromosome"].unique()),
            stored_sex=sex,
        )

    @classmethod
    def from_array(
        cls, dosages: ArrayLike, samples: ArrayLike | None = None, markers: pd.DataFrame | None = None
    ) -> "Genotypes":
        """From dosages of shape (markers, samples), between 0 and 2, with NaN for missing.

        `markers` may hold any of the marker table's columns.
        """
        values = np.asarray(dosages, np.float32)
        if values.ndim != 2 or np.any((values < 0) | (values > 2)):
            raise ValueError(
                "dosages must have the shape (markers, samples) and lie between 0 and 2, or be NaN"
            )
        samples = (
            [f"sample{n + 1}" for n in range(values.shape[1])]
            if samples is None
            else np.asarray(samples, str).tolist()
        )
        table = marker_table(len(values), **({} if markers is None else dict(markers.items())))
        if len(samples) != values.shape[1]:
            raise ValueError(f"{len(samples)} sample IDs for {values.shape[1]} columns of dosages")
        return cls.whole(samples, table, store_in_memory(values), "the genotypes")

    @property
    def shape(self) -> tuple[int, int]:
        """Markers and samples."""
        return len(self.rows), len(self.columns)

    @property
    def hard_calls(self) -> bool:
        return all(store.hard_calls for store in self.stores)

    @property
    def sex(self) -> NDArray[np.int8]:
        """Of each sample: 1 for male, 2 for female and 0 if unknown."""
        known = self.stored_sex
        return np.zeros(len(self.columns), np.int8) if known is None else known[self.columns]

    def with_sex(self, sex: ArrayLike) -> "Genotypes":
        """The same with another `sex`."""
        if np.shape(sex) != self.columns.shape or not np.isin(sex, (0, 1, 2)).all():
            raise ValueError("sex must be 1 (male), 2 (female) or 0 (unknown) for each sample")
        stored = np.zeros(self.stored_samples, np.int8)
        stored[self.columns] = sex
        return replace(self, stored_sex=stored)

    @cached_property
    def on_kind(self) -> dict[str, NDArray[np.bool_]]:
        """For each kind of `inheritance` that occurs, which markers have it."""
        found = {}
        for kind in sorted(set(() if self.are_measurements else self.inheritance.values())):
            names = [name for name, its_kind in self.inheritance.items() if its_kind == kind]
            found[kind] = self.markers["chromosome"].isin(names).to_numpy(bool)
        return {kind: markers for kind, markers in found.items() if markers.any()}

    @cached_property
    def on_autosomes(self) -> NDArray[np.bool_]:
        return ~np.any([np.zeros(len(self.rows), bool), *self.on_kind.values()], axis=0)

    def autosomal(self) -> "Genotypes":
        """The markers that describe relatedness: those of the autosomes, or all if there are no others."""
        if not self.on_kind:
            return self
        if not self.on_autosomes.any():
            logger.warning("%s has no autosomal markers, so relatedness comes from the others", self.source)
            return self
        return self.subset(markers=self.on_autosomes)

    def subset(self, *, markers: Any = slice(None), samples: Any = slice(None)) -> "Genotypes":
        """Some markers and samples, by mask, slice or indexes. Samples keep their order."""
        chosen = np.unique(np.arange(len(self.samples))[samples])
        table = self.markers.iloc[markers].reset_index(drop=True)
        return replace(
            self,
            samples=self.samples[chosen],
            columns=self.columns[chosen],
            markers=table,
            rows=self.rows[markers],
        )

    def named(self, names: Collection[str], source: object) -> "Genotypes":
        """The markers that `source` names, in their own order."""
        listed = self.markers["marker"].isin(names).to_numpy(bool)
        if not listed.any():
            problem = f"names none of the markers of {self.source} that passed quality control"
            raise InputError(source, problem, f"List names such as {some(self.markers['marker'][:3])}.")
        if absent := sorted(set(names).difference(self.markers["marker"][listed])):
            logger.warning(
                "%s: %d names are unknown or failed quality control: %s", source, len(absent), some(absent)
            )
        return self.subset(markers=listed)

    def read(self, markers: slice | NDArray[np.intp], allocate: Callable[..., NDArray] = np.empty) -> NDArray:
        """Rows in their stored form: packed and padded (see `packing`) if `hard_calls`, else float32."""
        found = self._read_samples(self.rows[markers], allocate)
        for kind, on_kind in self.on_kind.items():
            if (chosen := on_kind[markers]).any():
                found[chosen] = hide_impossible(found[chosen], copies_carried(kind, self.sex))
        return found

    def _read_samples(self, rows: NDArray[np.intp], allocate: Callable[..., NDArray]) -> NDArray:
        dtype, width = (np.uint8, padded_width) if self.hard_calls else (np.float32, int)
        out = allocate((len(rows), width(len(self.columns))), dtype)
        if len(self.columns) == self.stored_samples:
            self._read_stored(rows, out)
        else:
            step = max(1, _FILTERED_BYTES // (width(self.stored_samples) * out.itemsize))
            stored = np.empty((min(step, len(rows)), width(self.stored_samples)), dtype)
            for start in range(0, len(rows), step):
                part = out[start : start + step]
                whole = self._read_stored(rows[start : start + step], stored[: len(part)])
                if self.hard_calls:
                    self._sample_filter.apply(whole, part)
                else:
                    np.take(whole, self.columns, axis=1, out=part, mode="clip")  # which does not buffer
        if self.hard_calls:
            fill_padding(out, len(self.columns))
        return out

    def dosages(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """Markers `start` to `stop`, shape (markers, samples), with NaN where missing."""
        stored = self.read(slice(start, stop))
        return unpack(stored, len(self.columns)) if self.hard_calls else stored

    @cached_property
    def _sample_filter(self) -> Any:
        from warploci.formats.subsetting import SampleFilter  # only then is Numba needed

        return SampleFilter(self.columns)

    def by_store(self, rows: NDArray[np.intp]) -> Iterator[tuple[int, int, Store, NDArray[np.intp]]]:
        """The start and stop of each run of `rows` that lies in one store; that store, and its own rows."""
        firsts = np.cumsum([0, *map(len, self.stores)])
        owners = np.searchsorted(firsts, rows, side="right") - 1
        for start, stop in pairwise([*np.flatnonzero(np.diff(owners, prepend=-1)), len(rows)]):
            yield start, stop, self.stores[owners[start]], rows[start:stop] - firsts[owners[start]]

    def _read_stored(self, rows: NDArray[np.intp], out: NDArray) -> NDArray:
        for start, stop, store, own_rows in self.by_store(rows):
            if store.hard_calls and out.dtype != np.uint8:
                packed = np.empty((stop - start, padded_width(self.stored_samples)), np.uint8)
                store.read(own_rows, packed)
                out[start:stop] = unpack(packed, self.stored_samples)
            else:
                store.read(own_rows, out[start:stop])
        return out


def store_in_memory(dosages: NDArray) -> ArrayStore:
    """Packed, if that loses nothing."""
    return ArrayStore(pack(dosages) if are_hard_calls(dosages) else np.ascontiguousarray(dosages, np.float32))


def marker_table(count: int, **columns: Any) -> pd.DataFrame:
    """The table of `MARKER_COLUMNS`, with stand-ins for those not given."""
    given = {
        name: getattr(column, "array", column) for name, column in columns.items() if name in MARKER_COLUMNS
    }
    if "marker" not in given:
        given["marker"] = [f"marker{n + 1}" for n in range(count)]
    defaults = {
        "marker": None,
        "chromosome": UNPLACED,
        "position": np.nan,
        "effect_allele": None,
        "other_allele": None,
    }
    table = pd.DataFrame(defaults | given, index=pd.RangeIndex(count))
    return table.astype({name: float if name == "position" else "string[pyarrow]" for name in MARKER_COLUMNS})
