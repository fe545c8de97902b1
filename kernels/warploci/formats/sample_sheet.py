"""The sample sheet: a row for each lane of FASTQ, or for each BAM or CRAM file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from warploci.errors import InputError, suggest
from warploci.formats.bam import check_samples, header_samples
from warploci.formats.columns import Table, read_table
from warploci.formats.output import StrPath

SAMPLE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.+\-]*"
_FILE_COLUMNS = ("fastq1", "fastq2", "alignment")
_ALL_IN_FILE = "*"
_ONE_KIND = "Give `fastq1`, with `fastq2` if the reads are paired, or else `alignment`."


@dataclass
class SampleFiles:
    """A lane is one FASTQ file, or the two of a paired run. `sex` is as written, in lower case."""

    lanes: list[list[str]] = field(default_factory=list)
    alignments: list[str] = field(default_factory=list)
    ploidy: int | None = None
    sex: str | None = None

    @property
    def paths(self) -> list[str]:
        return [*self.alignments, *(path for lane in self.lanes for path in lane)]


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


def _names_of_row(table: Table, row: int, name: str, files: dict[str, Path]) -> list[str]:
    if list(files) not in (["fastq1"], ["fastq1", "fastq2"], ["alignment"]):
        raise table.error(row, "sample", f"{name!r} has {' and '.join(files) or 'no file'}", _ONE_KIND)
    names = header_samples(files["alignment"]) if name == _ALL_IN_FILE and "alignment" in files else [name]
    if not names:
        raise table.error(row, "sample", "the file's header names no sample", "Write its name in place of *.")
    for each in names:
        if not re.fullmatch(SAMPLE_NAME, each):
            remedy = "It names files, so start with a letter or digit and use only those and _ . + -"
            raise table.error(row, "sample", f"{each!r} cannot be a sample's name", remedy)
    return names


def _set_trait(table: Table, row: int, column: str, text: str, sample: SampleFiles) -> None:
    if column == "ploidy" and not re.fullmatch(r"[1-9]\d?x?", text):
        raise table.error(row, column, f"{text!r} is not a ploidy", "Write the number of copies, such as 4.")
    value = int(text.removesuffix("x")) if column == "ploidy" else text
    if (known := getattr(sample, column)) not in (None, value):
        problem = f"the sample has {value!r} here, but {known!r} above"
        raise table.error(row, column, problem, "Give a sample the same in all its rows.")
    setattr(sample, column, value)


def read_sample_sheet(path: StrPath) -> dict[str, SampleFiles]:
    """Each sample's files, in the sheet's order."""
    table = read_table(path, expected=("sample", *_FILE_COLUMNS), missing=["-"])
    written = table.text("sample")
    _check_columns(table)
    columns, traits = (
        {name: table.labels(name) for name in names if table.header.find(name) is not None}
        for names in (_FILE_COLUMNS, ("ploidy", "sex"))
    )
    samples: dict[str, SampleFiles] = {}
    listings: dict[Path, dict[str, int]] = {}
    for row in range(len(written)):
        files = {
            column: _locate(table, row, column, cells[row]) for column, cells in columns.items() if cells[row]
        }
        for name in _names_of_row(table, row, written[row], files):
            for column, file in files.items():
                lines = listings.setdefault(file.resolve(), {})
                if name in lines or (lines and column != "alignment"):
                    problem = f"{str(file)!r} is already listed on line {min(lines.values())}"
                    raise table.error(row, column, problem, "List each file once.")
                lines[name] = table.lines[row]
            sample = samples.setdefault(name, SampleFiles())
            if "alignment" in files:
                sample.alignments.append(str(files["alignment"]))
            else:
                sample.lanes.append(list(map(str, files.values())))
            for column, cells in traits.items():
                if cells[row]:
                    _set_trait(table, row, column, cells[row].lower().removesuffix(".0"), sample)
    for file, lines in listings.items():
        if len(lines) > 1:
            check_samples(file, list(lines), header_samples(file))
    return samples
