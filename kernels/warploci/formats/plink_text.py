"""The text files beside binary genotypes: .bim and .pvar for markers; .fam, .psam and .sample for samples."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.chromosomes import SEX_CODES, UNKNOWN
from warploci.formats.genotypes import marker_table
from warploci.formats.text import open_text

NOT_ALLELES = ("*", "<*>", "<NON_REF>")
DS_SLACK = 0.02  # a VCF's dosage may be a sum of rounded probabilities
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_BIM, _FAM = ("CHROM", "ID", "CM", "POS", "ALT", "REF"), ("FID", "IID", "PAT", "MAT", "SEX")
_CHUNK = 1 << 24  # characters; a .pvar's INFO column can be most of the file
_REWRITE = "Write the file set again with plink2."

Columns = dict[str, pa.Array]


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())


def _chunks(path: Path) -> Iterator[tuple[pa.Array, NDArray]]:
    """The fields of lines that are neither empty nor start with ##, and those lines' numbers."""
    first = 1
    with open_text(path) as file:
        while text := file.read(_CHUNK) + file.readline():
            lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
            lines = pc.ascii_trim_whitespace(lines)
            comments = pc.starts_with(lines, "##").to_numpy(zero_copy_only=False)
            used = np.flatnonzero((pc.binary_length(lines).to_numpy() > 0) & ~comments)
            if len(used):
                yield pc.ascii_split_whitespace(lines.take(used)), used + first
            first += len(lines) - 1


def _read_columns(
    path: Path, default: Sequence[str] | None, needed: Sequence[str], optional: Sequence[str] = ()
) -> tuple[Columns, NDArray]:
    """Columns by the names in a header that starts with #, or else by `default`. And the line numbers."""
    chunks = _chunks(path)
    fields, lines = next(chunks, (None, np.zeros(0)))
    if fields is None:
        raise InputError(path, "is empty", _REWRITE)
    header = fields[0].as_py()
    names = [name.upper().removeprefix("#") for name in header]
    if default is None or (header[0].startswith("#") and names[0] in default):
        fields, lines = fields[1:], lines[1:]
    else:
        names = list(default)
    if absent := [name for name in needed if name not in names]:
        raise InputError(path, f"has no column {absent[0]}", _REWRITE, "header")
    places = {name: names.index(name) for name in (*needed, *optional) if name in names}
    columns: dict[str, list] = {name: [] for name in places}
    numbers, width = [], None
    for rows, numbered in chain([(fields, lines)], chunks):
        widths = pc.list_value_length(rows).to_numpy()
        width = width or (widths[0] if len(widths) else None)
        wrong = widths <= max(places.values())
        if names == list(default or ()):  # with no header, a name with a space would shift the columns
            wrong |= widths != width
        if wrong.any():
            problem = f"has {widths[wrong.argmax()]} columns, not {max(width or 0, len(names))}"
            remedy = f"Separate them by tabs or spaces, with none inside a name. Or: {_REWRITE}"
            raise InputError(path, problem, remedy, f"line {numbered[wrong.argmax()]}")
        for name, place in places.items():
            columns[name].append(pc.list_element(rows, place))
        numbers.append(numbered)
    return {name: pa.concat_arrays(parts) for name, parts in columns.items()}, np.concatenate(numbers)


def split_sites(sites: Mapping[str, pa.Array], positions: NDArray) -> tuple[pd.DataFrame, NDArray, NDArray]:
    """A marker for each ALT of sites with the text columns CHROM, POS, ID, REF, ALT and perhaps FILTER.

    Also returns each site's number of ALTs, and the places among all ALTs of those that are real alleles.
    """
    alleles = pc.split_pattern(sites["ALT"], ",")
    counts, effect = pc.list_value_length(alleles).to_numpy(), alleles.flatten()
    real = np.flatnonzero(~pc.is_in(effect, pa.array(NOT_ALLELES)).to_numpy(zero_copy_only=False))
    site = np.repeat(np.arange(len(counts)), counts)[real]
    if len(real) != len(counts) or len(effect) != len(counts):
        sites, effect = {name: column.take(site) for name, column in sites.items()}, effect.take(real)
    marker, colon = sites["ID"], _text(":")
    if (counts > 1).any():
        marker = pc.if_else(counts[site] > 1, pc.binary_join_element_wise(marker, effect, colon), marker)
    if pc.any(unnamed := pc.equal(sites["ID"], ".")).as_py():
        place = pc.binary_join_element_wise(sites["CHROM"], sites["POS"], sites["REF"], effect, colon)
        marker = pc.if_else(unnamed, place, marker)
    text = {
        "marker": marker,
        "chromosome": sites["CHROM"],
        "effect_allele": effect,
        "other_allele": sites["REF"],
    }
    table = marker_table(
        len(site),
        position=np.where(positions > 0, positions, np.nan)[site],
        **{name: pd.arrays.ArrowStringArray(column) for name, column in text.items()},
    )
    if "FILTER" in sites:
        table["flagged"] = ~pc.is_in(sites["FILTER"], pa.array(["PASS", "."])).to_numpy(zero_copy_only=False)
    return table, counts, real


def sites_as_markers(sites: Sequence[tuple]) -> pd.DataFrame:
    """From tuples of CHROM, POS, ID, REF, ALT and FILTER, in which None stands for a dot."""
    columns = {
        name: pa.array([site[n] for site in sites], pa.int64() if name == "POS" else pa.large_string())
        for n, name in enumerate(("CHROM", "POS", "ID", "REF", "ALT", "FILTER"))
    }
    text = {name: column.cast(pa.large_string()).fill_null(".") for name, column in columns.items()}
    return split_sites(text, columns["POS"].to_numpy())[0]


def read_sites(path: Path) -> tuple[Columns, NDArray[np.float64]]:
    """The columns of a .bim or .pvar, and the positions as numbers."""
    sites, lines = _read_columns(path, _BIM, ("CHROM", "POS", "ID", "REF", "ALT"), ["FILTER"])
    bad = pc.index(pc.match_substring_regex(sites["POS"], _NUMBER), False).as_py()
    if bad >= 0:
        problem = f"the position {sites['POS'][bad].as_py()!r} is not a number"
        raise InputError(path, problem, "Correct it, or write 0 if it is unknown.", f"line {lines[bad]}")
    return _unquoted(sites), pc.cast(sites["POS"], pa.float64()).to_numpy()


def _unquoted(columns: Columns) -> Columns:
    """R's write.table quotes text."""
    return {name: pc.ascii_trim(column, '"') for name, column in columns.items()}


def _samples(
    family: pa.Array | None, own: pa.Array, sex: pa.Array | None
) -> tuple[list[str], NDArray | None]:
    """Individual IDs, or FID_IID for everyone where those alone repeat; and their sex, if any is known."""
    ids = own.to_pylist()
    if family is not None and len(set(ids)) < len(ids):
        ids = list(map("_".join, zip(family.to_pylist(), ids, strict=True)))
    codes = [] if sex is None else [SEX_CODES.get(code.lower(), UNKNOWN) for code in sex.to_pylist()]
    return ids, np.array(codes, np.int8) if any(codes) else None


def read_samples(path: Path) -> tuple[list[str], NDArray[np.int8] | None]:
    """The IDs and sex in a .fam or .psam."""
    columns = _unquoted(_read_columns(path, _FAM, ["IID"], ["FID", "SEX"])[0])
    return _samples(columns.get("FID"), columns["IID"], columns.get("SEX"))


def read_oxford_samples(path: Path) -> tuple[list[str], NDArray[np.int8] | None]:
    """The IDs and sex in a .sample file, whose second line gives the columns' types."""
    first = next(_chunks(path), ([None], None))[0][0]
    name = first.as_py()[0].upper().removeprefix("#") if first is not None else ""
    columns, lines = _read_columns(path, None, [name], ["ID_2", "SEX"])
    if not len(lines) or columns[name][0].as_py() != "0":
        remedy = "A .sample file has a line of column names, then a line of their types, such as 0 0 0 D."
        raise InputError(path, "has no line of column types", remedy, "line 2")
    columns = _unquoted({name: column[1:] for name, column in columns.items()})
    family, own = (columns[name], columns["ID_2"]) if "ID_2" in columns else (None, columns[name])
    return _samples(family, own, columns.get("SEX"))
