"""Which files a `genotypes: path` stands for. Light enough for the Snakefile to import."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from warploci.errors import InputError
from warploci.formats.output import StrPath

_ENDINGS = {
    "bed": (".bed",),
    "pgen": (".pgen",),
    "bgen": (".bgen",),
    "vcf": (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf"),
}
_NOT_READ = (".bim", ".fam", ".ped", ".pvar", ".pvar.zst", ".psam", ".sample", ".gen", ".bgi", ".tbi", ".csi")
STREAMED = ("bed", "pgen")  # where they lie; the other formats are converted once
_CHROMOSOME = "{chromosome}"


def format_of(path: StrPath) -> str:
    """bed, pgen, bgen, vcf or table."""
    name = str(path).lower()
    if name.endswith(_NOT_READ):
        remedy = "Give a .bed, .pgen, .bgen, VCF, BCF or table. plink2 --make-pgen converts other formats."
        raise InputError(path, "is not a genotype file that is read", remedy)
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), "table")


def _matches(pattern: str) -> list[str]:
    if Path(pattern).exists():
        return [pattern]
    pieces = re.split(rf"(\*|{re.escape(_CHROMOSOME)})", pattern)
    wild = {"*": ".*", _CHROMOSOME: "[A-Za-z0-9]+"}
    exact = re.compile("".join(wild.get(piece) or re.escape(piece) for piece in pieces))
    found = glob.glob("".join("*" if piece in wild else glob.escape(piece) for piece in pieces))  # noqa: PTH207
    if not (found := [name for name in found if exact.fullmatch(name)]):
        problem = f"there is no file {pattern!r}"
        raise InputError("genotypes.path", problem, "Paths start from the folder that you run in.")
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))


def genotype_paths(path: StrPath | Sequence[StrPath]) -> list[Path]:
    """The files of a path, a list, or a pattern with `{chromosome}` or `*`; 2 comes before 10."""
    patterns = [path] if isinstance(path, str | os.PathLike) else path
    paths = [Path(name) for pattern in patterns for name in _matches(os.fspath(pattern))]
    seen = set()
    for each in paths:
        if each.resolve() in seen:
            raise InputError(each, "is listed twice", "Name each genotype file once.")
        seen.add(each.resolve())
    return paths


def companions(path: StrPath, sample_file: StrPath | None = None) -> list[Path]:
    """The files that name the markers and samples of a .bed, .pgen or .bgen."""
    path, kind = Path(path), format_of(path)

    def first_found(*suffixes: str) -> Path:
        choices = [path.with_suffix(suffix) for suffix in suffixes]
        if found := [choice for choice in choices if choice.exists()]:
            return found[0]
        raise InputError(path, f"has no {choices[0].name} beside it", "Keep a set's files in one folder.")

    if kind == "bed":
        return [first_found(".bim"), Path(sample_file or first_found(".fam"))]
    if kind == "pgen":
        return [first_found(".pvar", ".pvar.zst", ".bim"), Path(sample_file or first_found(".psam", ".fam"))]
    if kind == "bgen" and (sample_file or path.with_suffix(".sample").exists()):
        return [Path(sample_file or path.with_suffix(".sample"))]
    return []


def check_options(
    path: StrPath, coding: str | None, map: StrPath | None, sample_file: StrPath | None
) -> None:
    """Refuse options that the file's format would ignore."""
    kind = format_of(path)
    if kind != "table" and (map or coding):
        remedy = f"Remove `{'map' if map else 'coding'}`, which is for tables."
        raise InputError(path, "holds its own positions and coding", remedy)
    if kind in ("table", "vcf") and sample_file:
        raise InputError(path, "names its own samples", "Remove `sample_file`.")
