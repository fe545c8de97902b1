"""Genotypes from a table with a row for each sample and a column for each marker, and their map."""

import logging
from collections import defaultdict
from collections.abc import Callable
from itertools import compress, count

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.chromosomes import SEX_CODES, UNKNOWN
from warploci.formats.columns import MISSING_CODES, read_keyed_table
from warploci.formats.genotypes import UNPLACED, Genotypes, marker_table, store_in_memory
from warploci.formats.output import StrPath
from warploci.formats.phenotypes import ID_COLUMNS
from warploci.formats.tables import ROW_NAMES, Header, open_table

logger = logging.getLogger(__name__)

_MISSING = {code.upper() for code in MISSING_CODES} | {
    "-9",
    "-",
    "--",
    "?",
    "??",
    "N",
    "NN",
    "./.",
    "N/N",
    "-/-",
}
_IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "H": "AB"}  # H as in A/H/B coding
# The lowest and highest value that each numeric coding writes.
_RANGES = {"dosage": (0, 2), "inbred": (0, 1), "centered": (-1, 1)}

Complaint = Callable[[NDArray[np.bool_], str, str], InputError]  # (spellings at fault, problem, remedy)


def _from_numbers(
    numbers: NDArray, cells: NDArray, coding: str | None, complain: Complaint
) -> tuple[NDArray, float]:
    if coding in (None, "dosage") and np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
        logger.info("The genotypes hold only 0 and 1, so they are taken as inbred lines")
        coding = "inbred"
    lowest, highest = _RANGES[coding or "dosage"]
    outside = (numbers < lowest) | (numbers > highest)
    if outside.any():
        remedy = "Write NA for a missing call, or set `genotypes: coding` (`centered` is -1, 0, 1)."
        raise complain(outside, f"is not between {lowest} and {highest}", remedy)
    unit = (highest - lowest) / 2
    return ((numbers - lowest) / unit).astype(np.float32)[cells], unit


def _allele_pair(spelling: str) -> str:
    letters = "".join(letter for letter in spelling if letter not in "/|:_ ")
    return _IUPAC.get(letters, letters * 2) if len(letters) == 1 else letters


def _from_letters(
    spellings: list[str], cells: NDArray, path: StrPath, names: list[str], complain: Complaint
) -> tuple[NDArray, dict[str, list[str | None]]]:
    """The effect allele is the later one in the alphabet."""
    pairs = [
        "" if spelling in _MISSING or spelling in ("0", "00") else _allele_pair(spelling)
        for spelling in spellings
    ]
    unknown = np.array([len(pair) not in (0, 2) or not set(pair) <= set("ACGTBID") for pair in pairs])
    if unknown.any():
        raise complain(
            unknown, "is not a genotype", "Write numbers from 0 to 2, or letters such as AG; NA if missing."
        )
    letters = sorted(set("".join(pairs)))
    copies = np.array(
        [[pair.count(letter) if pair else np.nan for pair in pairs] for letter in letters], np.float32
    )
    dosages = np.full(cells.shape, np.nan, np.float32)
    alleles: dict[str, list[str | None]] = {"effect_allele": [], "other_allele": []}
    for marker, row in enumerate(cells):
        seen = np.flatnonzero((copies[:, np.unique(row)] > 0).any(axis=1))
        if len(seen) > 2:
            problem = f"has more than two alleles ({some(letters[n] for n in seen)})"
            raise InputError(path, problem, "Split or remove the marker.", f"column {names[marker]!r}")
        if len(seen):
            dosages[marker] = 2 - copies[seen[0], row]
        alleles["other_allele"].append(letters[seen[0]] if len(seen) else None)
        alleles["effect_allele"].append(letters[seen[1]] if len(seen) == 2 else None)
    return dosages, alleles


def _read_map(path: StrPath, names: list[str], source: StrPath) -> dict[str, NDArray]:
    wanted = {
        "marker": ("marker", "snp", "id", "name", "rs", "rsid"),
        "chromosome": ("chromosome", "chr", "chrom", "lg"),
        "position": ("position", "pos", "bp", "base_pair_location", "cM"),
    }
    table, mapped, (chromosome, position) = read_keyed_table(path, wanted, missing=["-9"])
    if chromosome is None:
        raise InputError(
            path, "has no chromosome column", "Name the columns marker, chromosome and position.", "header"
        )
    rows = mapped.get_indexer(names)
    if (rows < 0).all():
        problem = f"names none of the markers of {source} ({some(names, 3)})"
        raise InputError(path, problem, "Use the same marker names in both.")
    if (rows < 0).any():
        logger.warning(
            "%s lacks %s; they are tested without a position", path, some(np.array(names)[rows < 0])
        )
    chromosomes = [label or UNPLACED for label in table.labels(chromosome)]
    positions = table.numbers(position) if position else np.full(len(table), np.nan)
    return {
        "chromosome": np.array([*chromosomes, UNPLACED])[rows],
        "position": np.append(positions, np.nan)[rows],
    }


def _layout(header: Header) -> tuple[int, list[bool]]:
    """The column of IDs, and which columns are markers: not the others that plink --export A writes."""
    id_column = header.find(*ID_COLUMNS, "line") or 0
    names = [name.upper() for name in header.names]
    from_plink = names[:6] == ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
    others = {"FID", "", ROW_NAMES.upper(), *(names[:6] if from_plink else ())}
    return id_column, [n != id_column and name not in others for n, name in enumerate(names)]


def read_genotype_table(path: StrPath, coding: str | None = None, map: StrPath | None = None) -> Genotypes:
    """Read a table whose samples are named in a column IID, sample, id or line, or else in the first.

    `coding` is dosage (0 to 2), inbred (0 to 1), centered (-1 to 1) or letters. By default the cells decide.
    """
    index_of: dict[str, int] = defaultdict(count().__next__)
    samples, lines, sex, rows = [], [], [], []
    with open_table(path, ID_COLUMNS) as (header, stream):
        id_column, is_marker = _layout(header)
        names = list(compress(header.names, is_marker))
        sex_column = 4 if header.names[4:6] == ["SEX", "PHENOTYPE"] and not is_marker[4] else None
        for line, row in stream:
            if not row[id_column]:
                raise InputError(
                    path, "the sample ID is empty", "Fill it in, or remove the row.", f"line {line}"
                )
            samples.append(row[id_column])
            lines.append(line)
            sex.append(UNKNOWN if sex_column is None else SEX_CODES.get(row[sex_column].lower(), UNKNOWN))
            rows.append(np.array([index_of[cell] for cell in compress(row, is_marker)], np.int32))
    if not names:
        raise InputError(
            path, "has no marker columns", "Give a row for each sample and a column for each marker."
        )
    cells, spellings = np.stack(rows, axis=1), [spelling.upper() for spelling in index_of]
    del rows

    def complain(at_fault: NDArray[np.bool_], problem: str, remedy: str) -> InputError:
        sample, marker = np.unravel_index(at_fault[cells.T].argmax(), cells.T.shape)
        place = f"line {lines[sample]}, column {names[marker]!r}"
        return InputError(path, f"{list(index_of)[cells[marker, sample]]!r} {problem}", remedy, place)

    written = pd.Series(spellings, dtype=object)
    missing = written.isin(_MISSING).to_numpy()
    numbers = pd.to_numeric(written.mask(missing).replace(",", ".", regex=True), errors="coerce").to_numpy(
        float
    )
    is_text = np.isnan(numbers) & ~missing
    columns: dict = {"marker": names} | (_read_map(map, names, path) if map else {})
    if coding == "letters" or (coding is None and is_text[cells].mean() > (~np.isnan(numbers))[cells].mean()):
        dosages, alleles = _from_letters(spellings, cells, path, names, complain)
        columns, unit = columns | alleles, 1.0
    elif is_text.any():
        raise complain(
            is_text,
            "is not a number",
            "Write NA for a missing call. All columns but the IDs must be markers.",
        )
    else:
        dosages, unit = _from_numbers(numbers, cells, coding, complain)
    table, known = marker_table(len(names), **columns), np.array(sex, np.int8) if any(sex) else None
    return Genotypes.whole(samples, table, store_in_memory(dosages), path, unit, known)
