"""Pedigrees: a row for each animal, with its sire, its dam and perhaps its sex."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.chromosomes import FEMALE, MALE, SEX_CODES, UNKNOWN
from warploci.formats.columns import read_table
from warploci.formats.output import StrPath
from warploci.formats.tables import Header

logger = logging.getLogger(__name__)

_SPELLINGS = {
    "animal": ("id", "animal", "IID", "sample", "individual", "progeny", "label", "line", "genotype"),
    "sire": ("sire", "father", "PAT", "male", "sire_id", "parent2"),
    "dam": ("dam", "mother", "MAT", "female", "dam_id", "parent1"),
    "sex": ("sex",),
}
_UNKNOWN_PARENTS = ("0", "*", "-", "-9", "?")
_HEADER_REMEDY = "Start it with a row that names them id, sire and dam."


@dataclass(frozen=True)
class Pedigree:
    """`parents` has the shape (animals, 2): the sire's and the dam's place in `ids`, or -1."""

    ids: NDArray[np.object_]
    parents: NDArray[np.int32]
    sex: NDArray[np.int8]
    source: str

    def with_founders(self, ids: Sequence[str] | NDArray) -> "Pedigree":
        return replace(
            self,
            ids=np.append(self.ids, np.array(ids, object)),
            parents=np.vstack([self.parents, np.full((len(ids), 2), -1, np.int32)]),
            sex=np.append(self.sex, np.zeros(len(ids), np.int8)),
        )


def sexes(labels: NDArray, refuse: Callable[[int, str, str], InputError]) -> NDArray[np.int8]:
    codes, written = pd.factorize(labels)
    found = np.array([*(SEX_CODES.get(each.lower(), -1) for each in written), UNKNOWN], np.int8)[codes]
    if (found < 0).any():
        remedy = "Write M and F, male and female, or 1 and 2; NA if unknown."
        raise refuse(int((found < 0).argmax()), f"{labels[(found < 0).argmax()]!r} is not a sex", remedy)
    return found


def _names(labels: NDArray) -> pa.Array:
    """12.0 is 12, as a gap turns a column of integers into floats."""
    names = pa.array(labels, pa.string(), from_pandas=True)
    has_point = pc.any(pc.ends_with(names, ".0")).as_py()
    return pc.replace_substring_regex(names, r"^(\d+)\.0$", r"\1") if has_point else names


def _loosely(names: pa.Array) -> pa.Array:
    return pc.utf8_ltrim(pc.utf8_lower(names), "0")


def pedigree_of(
    header: Header,
    labels: Callable[[str], NDArray],
    refuse: Callable[[int, str, str, str], InputError],
    selfing: bool,
    with_sex: bool,
) -> Pedigree:
    """From a table's columns. Parents that have no row become founders.

    `refuse(row, column, problem, remedy)` makes an error that points at a cell.
    """
    found = (header.find(*spellings) for spellings in _SPELLINGS.values())
    own, sire, dam, sex = (None if n is None else header.names[n] for n in found)
    if sire is None or dam is None:
        raise InputError(header.path, "has no columns sire and dam", _HEADER_REMEDY, "header")
    if (own := own or header.names[0]) in (sire, dam):
        raise InputError(header.path, "has no column of the animals' own IDs", _HEADER_REMEDY, "header")
    ids, parents = _names(labels(own)), pa.concat_arrays([_names(labels(each)) for each in (sire, dam)])
    if ids.null_count:
        raise refuse(pc.index(ids.is_null(), True).as_py(), own, "the ID is missing", "Fill it in.")
    if (row := pc.index(pc.is_in(ids, pa.array(_UNKNOWN_PARENTS)), True).as_py()) >= 0:
        problem = f"an animal is called {ids[row].as_py()!r}, which also means an unknown parent"
        raise refuse(row, own, problem, "Rename it, or remove its row.")
    parents = pc.if_else(pc.is_in(parents, pa.array(_UNKNOWN_PARENTS)), None, parents)
    coded = pa.concat_arrays([ids, parents]).dictionary_encode()
    animals, *both = coded.indices.fill_null(-1).to_numpy().reshape(3, -1)
    names, listed, given = coded.dictionary, int(animals.max()) + 1, np.column_stack(both)
    if listed < len(names):
        twins = pc.index_in(_loosely(names[listed:]), _loosely(names[:listed]))
        if (n := pc.index(twins.is_valid(), True).as_py()) >= 0:
            row, side = np.argwhere(given == listed + n)[0]
            problem = f"{names[listed + n].as_py()!r} has no row, but {names[twins[n].as_py()].as_py()!r} has"
            raise refuse(row, (sire, dam)[side], problem, "Spell each ID one way, or give both a row.")
        offspring = np.bincount(given[given >= listed] - listed)
        largest = [f"{names[listed + int(n)].as_py()!r} ({offspring[n]})" for n in np.argsort(-offspring)[:5]]
        logger.info(
            "%s: %d parents have no row, and are founders. With the most offspring: %s",
            header.path, len(offspring), ", ".join(largest),
        )  # fmt: skip
    known = np.full((len(names), 2), -1, np.int32)
    known[animals[::-1]] = given[::-1]
    if (clash := (known[animals] != given).any(axis=1)).any():
        problem = f"{ids[int(clash.argmax())].as_py()!r} has an earlier row with other parents"
        raise refuse(int(clash.argmax()), own, problem, "Keep one row.")
    roles = np.array([np.bincount(each[each >= 0], minlength=len(names)) > 0 for each in both])
    if not selfing and (twice := roles.all(axis=0)).any():
        problem = f"{names[int(twice.argmax())].as_py()!r} is both a sire and a dam"
        remedy = "Correct the rows, or set `selfing: true` for plants and other hermaphrodites."
        raise refuse(int((both[1] == twice.argmax()).argmax()), dam, problem, remedy)
    found_sex = np.select(roles, [MALE, FEMALE], UNKNOWN).astype(np.int8)
    if with_sex and sex is not None:
        written = sexes(labels(sex), lambda row, *message: refuse(row, sex, *message))
        if (wrong := written * found_sex[animals] == MALE * FEMALE).any():
            problem = f"the sex of {ids[int(wrong.argmax())].as_py()!r} does not fit its place as a parent"
            raise refuse(int(wrong.argmax()), sex, problem, "Correct one of them.")
        found_sex[animals[written > 0]] = written[written > 0]
    return Pedigree(names.to_numpy(zero_copy_only=False), known, found_sex, header.path)


def read_pedigree(path: StrPath, selfing: bool = False, with_sex: bool = False) -> Pedigree:
    """Rows may come in any order. An unknown parent is NA, 0, `*`, `-`, -9, `?` or empty."""
    table = read_table(path, [name for names in _SPELLINGS.values() for name in names], missing=())
    return pedigree_of(table.header, table.labels, table.error, selfing, with_sex)
