"""The sample sheet: a row for each lane of FASTQ, or for each BAM or CRAM file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from warploci.errors import InputError, suggest
from warploci.formats.columns import Table, read_table
from warploci.formats.output import StrPath

SAMPLE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.+\-]*"
_FILE_COLUMNS = ("fastq1", "fastq2", "alignment")
_ONE_KIND = "Give `fastq1`, with `fastq2` if the reads are paired, or else `alignment`."


@dataclass
class SampleFiles:
    """A lane is one FASTQ file, or the two of a paired run."""

    lanes: list[list[str]] = field(default_factory=list)
    alignments: list[str] = field(default_factory=list)


def _check_columns(table: Table) -> None:
    header = table.header
    known = {header.find(name) for name in ("sample", *_FILE_COLUMNS)}
    absent = [name for name in _FILE_COLUMNS if header.find(name) is None]
    for name in filter(None, header.names):
        # Other columns are the user's own, but reads under a mistyped heading must not be left out.
        names_reads = (re.search(r"\.(fastq|fq|bam|cram)(\.\w+)?$", cell) for cell in table.text(name))
        if absent and header.find(name) not in known and any(names_reads):
            raise InputError(
                header.path, f"has reads in the unknown column {name!r}", suggest(name, absent), "header"
            )
    if "fastq1" in absent and "alignment" in absent:
        raise InputError(header.path, "has no column 'fastq1' or 'alignment'", _ONE_KIND, "header")


def _locate(table: Table, row: int, column: str, written: str) -> Path:
    if "{" in written:
        raise table.error(row, column, f"Snakemake cannot take the braces in {written!r}", "Rename the file.")
    for path in (Path(written).expanduser(), Path(table.header.path).parent / written):
        if path.is_file():
            return path
    remedy = "Paths start from the folder that you run in, or else from the sheet's folder."
    raise table.error(row, column, f"there is no file {written!r}", remedy)


def read_sample_sheet(path: StrPath) -> dict[str, SampleFiles]:
    """Each sample's files, in the sheet's order."""
    table = read_table(path, expected=("sample", *_FILE_COLUMNS), missing=["-"])
    names = table.text("sample")
    _check_columns(table)
    columns = {name: table.labels(name) for name in _FILE_COLUMNS if table.header.find(name) is not None}
    samples: dict[str, SampleFiles] = {}
    line_of_file: dict[Path, int] = {}
    for row, name in enumerate(names):
        if not re.fullmatch(SAMPLE_NAME, name):
            remedy = "It names files, so start with a letter or digit and use only those and _ . + -"
            raise table.error(row, "sample", f"{name!r} cannot be a sample's name", remedy)
        files = {
            column: _locate(table, row, column, cells[row]) for column, cells in columns.items() if cells[row]
        }
        if list(files) not in (["fastq1"], ["fastq1", "fastq2"], ["alignment"]):
            raise table.error(row, "sample", f"{name!r} has {' and '.join(files) or 'no file'}", _ONE_KIND)
        for column, file in files.items():
            if (real := file.resolve()) in line_of_file:
                problem = f"{str(file)!r} is already listed on line {line_of_file[real]}"
                raise table.error(row, column, problem, "List each file once.")
            line_of_file[real] = table.lines[row]
        sample = samples.setdefault(name, SampleFiles())
        if "alignment" in files:
            sample.alignments.append(str(files["alignment"]))
        else:
            sample.lanes.append(list(map(str, files.values())))
    return samples
