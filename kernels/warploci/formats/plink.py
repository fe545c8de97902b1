"""PLINK 1 file sets: .bed, .bim and .fam."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, available_threads
from warploci.errors import InputError
from warploci.formats.genotypes import FileStore, Genotypes, marker_table
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.packing import file_width
from warploci.formats.text import CUT_SHORT, open_text, read_errors

_MAGIC = b"\x6c\x1b\x01"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _read_fields(path: Path, count: int) -> tuple[list[pa.Array], np.ndarray]:
    """The first `count` whitespace-separated fields of each line that is not empty, and those "
    "lines' numbers."""
    with open_text(path) as file:
        lines = pc.split_pattern(pa.array([file.read()], pa.large_string()), "\n").flatten()
    lines = pc.ascii_trim_whitespace(lines)
    used = np.flatnonzero(pc.binary_length(lines).to_numpy())
    fields = pc.ascii_split_whitespace(lines.take(used))
    short = pc.list_value_length(fields).to_numpy() < count
    if short.any():
        remedy = "Write the file set again with plink --make-bed."
        raise InputError(path, f"has fewer than {count} columns", remedy, f"line {used[short.argmax()] + 1}")
    return [pc.list_element(fields, n) for n in range(count)], used + 1


def _read_bim(path: Path) -> pd.DataFrame:
    (chromosome, marker, _, position, effect, other), lines = _read_fields(path, 6)
    bad = pc.index(pc.match_substring_regex(position, _NUMBER), False).as_py()
    if bad >= 0:
        problem = f"the position {position[bad].as_py()!r} is not a number"
        raise InputError(path, problem, "Correct it, or write 0 if it is unknown.", f"line {lines[bad]}")
    unnamed = pc.equal(marker, ".")
    if pc.any(unnamed).as_py():
        colon = pa.scalar(":", pa.large_string())
        marker = pc.if_else(
            unnamed, pc.binary_join_element_wise(chromosome, position, other, effect, colon), marker
        )
    positions = pc.cast(position, pa.float64()).to_numpy()
    text = {"marker": marker, "chromosome": chromosome, "effect_allele": effect, "other_allele": other}
    columns = {name: pd.arrays.ArrowStringArray(column) for name, column in text.items()}
    return marker_table(len(lines), position=np.where(positions > 0, positions, np.nan), **columns)


def _read_fam(path: Path) -> list[str]:
    """Individual IDs, or FID_IID for everyone where those alone repeat."""
    (family, individual, *_), _ = _read_fields(path, 5)
    ids = individual.to_pylist()
    return (
        ids if len(set(ids)) == len(ids) else list(map("_".join, zip(family.to_pylist(), ids, strict=True)))
    )


def read_plink(path: StrPath) -> Genotypes:
    """The file set of a .bed file. The effect allele is the .bim's fifth column."""
    bed = Path(path)
    markers, samples = _read_bim(bed.with_suffix(".bim")), _read_fam(bed.with_suffix(".fam"))
    with read_errors(bed), bed.open("rb") as file:
        magic = file.read(3)
    if magic != _MAGIC:
        raise InputError(
            bed, "is not a marker-major PLINK .bed file", "Write it again with plink --make-bed."
        )
    size, expected = bed.stat().st_size, 3 + len(markers) * file_width(len(samples))
    if size != expected:
        problem = (
            f"has {size} bytes, but the {len(markers)} markers and {len(samples)} samples beside it "
            f"need {expected}"
        )
        raise InputError(bed, problem, f"Check that the .bim and .fam belong to it. If so: {CUT_SHORT}")
    return Genotypes.whole(
        samples, markers, FileStore(str(bed), 3, file_width(len(samples)), len(markers), True), bed
    )


def write_plink(path: StrPath, genotypes: Genotypes) -> None:
    """Write hard calls as `path` (.bed) with its .bim and .fam."""
    if not genotypes.hard_calls:
        raise ValueError("a .bed file cannot hold fractional dosages")
    bed, markers, (count, samples) = Path(path), genotypes.markers, genotypes.shape
    bim = markers.assign(centimorgans=0, position=markers["position"].fillna(0).astype(int))
    bim = bim.fillna({"effect_allele": "B", "other_allele": "A"})
    columns = ["chromosome", "marker", "centimorgans", "position", "effect_allele", "other_allele"]
    with atomic_path(bed) as partial, partial.open("wb") as file:
        bim[columns].to_csv(bed.with_suffix(".bim"), sep="\t", header=False, index=False)
        fam = "".join(f"{sample}\t{sample}\t0\t0\t0\t-9\n" for sample in genotypes.samples)
        bed.with_suffix(".fam").write_text(fam, encoding="utf-8")
        file.write(_MAGIC)
        starts, device = range(0, count, 1024), Device(available_threads())
        for rows in map_batches(
            lambda start: genotypes.read(slice(start, start + 1024)), starts, device, label="Writing"
        ):
            file.write(rows[:, : file_width(samples)].tobytes())
