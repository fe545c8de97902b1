"""How much an input holds, from its header or its beginning, without reading it all."""

import json
import struct
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from warploci.formats import file_sets
from warploci.formats.output import StrPath
from warploci.formats.tables import open_table
from warploci.formats.text import open_text, read_errors, read_names

_SAMPLED_BYTES, _SAMPLED_ROWS = 1 << 20, 300
_USUAL_PACKING = 4  # of what is compressed, but not by gzip
_LONGEST_CHROMOSOME = 300e6
_VCF_COLUMNS = 9


class Text(NamedTuple):
    beginning: str
    times: float  # that the whole is as long


def sample_text(path: StrPath) -> Text:
    size = Path(path).stat().st_size
    with open_text(path) as file:
        beginning = file.read(4 * _SAMPLED_BYTES)
    if len(beginning) < 4 * _SAMPLED_BYTES:
        return Text(beginning, 1)
    # Compressed again, the beginning takes about what it does in the file.
    is_packed = Path(path).suffix.lower() in (".gz", ".bgz", ".bz2", ".xz", ".zst")
    return Text(beginning, size / (len(zlib.compress(beginning.encode())) if is_packed else len(beginning)))


class SequenceSizes(NamedTuple):
    letters: float
    records: float
    longest: float


def sequence_sizes(path: StrPath) -> SequenceSizes:
    """Of FASTA, or of a prepared database, whose records are taken to be short."""
    if Path(path).suffix == ".arrow":
        return SequenceSizes(size := Path(path).stat().st_size, size / 500, 0)
    beginning, times = sample_text(path)
    lengths = [len(record.partition("\n")[2].replace("\n", "")) for record in beginning.split("\n>")]
    is_cut = times > 1 and lengths[-1] > _SAMPLED_BYTES
    letters = sum(lengths) * times
    return SequenceSizes(
        letters, len(lengths) * times, min(letters, _LONGEST_CHROMOSOME) if is_cut else max(lengths)
    )


def count_rows(path: StrPath) -> int:
    """Those that are no comment."""
    beginning, times = sample_text(path)
    return round(times * sum(bool(line.strip()) and line[0] != "#" for line in beginning.splitlines()))


def count_names(path: StrPath) -> int:
    return len(read_names(path))


def genotype_shape(path: StrPath, sample_file: StrPath | None = None) -> tuple[int, int]:
    """Markers and samples of a genotype file, or of a prepared cohort."""
    if Path(path).suffix == ".parquet":
        import pyarrow.parquet as pq  # slow to import

        facts = pq.read_metadata(path)
        return facts.num_rows, len(json.loads(facts.metadata[b"warploci"])["samples"])
    kind, size = file_sets.format_of(path), Path(path).stat().st_size
    if kind in file_sets.STREAMED:
        markers, samples = map(count_rows, file_sets.companions(path, sample_file))
        return markers, samples
    if kind == "bgen":
        with read_errors(path), Path(path).open("rb") as file:
            return struct.unpack_from("<II", file.read(16).ljust(16, b"\0"), 8)
    if Path(path).suffix.lower() == ".bcf":
        import pysam  # slow to import

        with read_errors(path), pysam.VariantFile(str(path)) as calls:
            return _USUAL_PACKING * size // max(len(calls.header.samples), 1), len(calls.header.samples)
    beginning, times = sample_text(path)
    lines = [line for line in beginning.splitlines() if not line.startswith("##")] or [""]
    columns, rows = (
        len(max((lines[0].split(separator) for separator in "\t,; "), key=len)),
        round(len(lines) * times),
    )
    return (rows, max(columns - _VCF_COLUMNS, 0)) if kind == "vcf" else (columns, rows)


def distinct_values(path: StrPath, expected: Sequence[str]) -> dict[str, int]:
    """How many numbers or words each column has in a table's first rows, missing ones apart."""
    with open_table(path, expected) as (header, rows):
        columns = zip(*(cells for _, cells in islice(rows, _SAMPLED_ROWS)), strict=False)
        return {
            name: len({*own} - {"", "NA", ".", "-9"})
            for name, own in zip(header.names, columns, strict=False)
        }
