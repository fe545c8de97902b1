"""Streaming unaligned sequences, from FASTA or from a database that was prepared from it."""

import logging
import mmap
import string
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text, read_errors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PREPARED_SUFFIX = ".arrow"
BATCH_LETTERS = 1 << 22
_BATCHES_A_RELEASE = 64
_REMEDY = "Write it as X or N, and check that each '>' begins a line."
_NO_RESIDUES = (string.whitespace + string.digits + "-.").encode()
_RESIDUES = (string.ascii_letters + "*").encode()
_SCHEMA = pa.schema(
    {"header": pa.large_string(), "letters": pa.large_binary()}, {"warploci": str(FORMAT_VERSION)}
)
Body = TypeVar("Body")


class Sequences(NamedTuple):
    """Upper-case letters. Sequence k is letters[starts[k]:starts[k + 1]]."""

    headers: pa.Array
    letters: NDArray[np.uint8]
    starts: NDArray[np.int64]

    def text(self, number: int) -> str:
        return self.letters[self.starts[number] : self.starts[number + 1]].tobytes().decode()

    def name(self, number: int) -> str:
        return str(self.headers[number].as_py().split()[0])


class Batch(NamedTuple):
    """Records that any thread may read."""

    number: int
    size: tuple[int, int]  # the letters and the sequences
    records: Callable[[], pa.RecordBatch]

    def read(self) -> Sequences:
        records = self.records()
        _, offsets, letters = records["letters"].buffers()
        starts = np.frombuffer(offsets, np.int64, len(records) + 1)
        return Sequences(records["header"], np.frombuffer(letters or b"", np.uint8), starts)


def texts_of(sequences: Iterable[object], kind: str) -> list[str]:
    """From strings, bytes or Biopython's `Seq`. A missing value would otherwise be read as its name."""
    if isinstance(sequences, str | bytes | Mapping):
        raise ValueError(f"give a list of each {kind}, not a {type(sequences).__name__}")
    texts = list(sequences)
    for number, each in enumerate(texts if set(map(type, texts)) - {str} else ()):
        if not hasattr(each, "startswith"):
            raise ValueError(f"{kind} {number} is {each!r:.40}, not a sequence")
        texts[number] = each.decode() if isinstance(each, bytes) else str(each)
    return cast(list[str], texts)


def residues(text: str) -> bytes:
    """Without blanks, digits and gaps. A ValueError names any other character."""
    letters = text.encode().translate(None, _NO_RESIDUES)
    if odd := letters.translate(None, _RESIDUES):
        raise ValueError(f"{odd.decode()[0]!r} is no residue")
    return letters


def _record_texts(path: StrPath) -> Iterator[list[str]]:
    """Records without their '>', about BATCH_LETTERS at a time."""
    with open_text(path) as file:
        while (line := file.readline().lstrip(" \t")).isspace() or line.startswith(";"):
            pass
        if not line.startswith(">"):
            problem = f"is not FASTA: it starts with {line[:30]!r}" if line else "is empty"
            raise InputError(path, problem, "Each sequence needs a line with '>' and its name before it.")
        unfinished = [line[1:]]
        # With whole lines, so that a record begins either a chunk or a line in it.
        while chunk := file.read(BATCH_LETTERS) + file.readline():
            rest, *records = ("\n" + chunk).split("\n>")
            unfinished.append(rest)
            if records:
                finished, unfinished = ["".join(unfinished), *records[:-1]], records[-1:]
                yield finished
        unfinished = ["".join(unfinished)]
        yield unfinished


def parse_records(
    path: StrPath, read_body: Callable[[str], Body], remedy: str
) -> Iterator[list[tuple[str, Body]]]:
    """Headers and what follows each, in batches. `remedy` goes with a ValueError from `read_body`."""
    count = 0
    for texts in _record_texts(path):
        records = []
        for number in range(len(texts)):
            header, _, body = texts[number].partition("\n")
            texts[number] = ""  # it may be a chromosome
            count, header = count + 1, header.strip()
            if not header:
                raise InputError(path, "has no name after its '>'", "Give it one.", f"record {count}")
            try:
                records.append((header, read_body(body)))
            except ValueError as error:
                raise InputError(path, str(error), remedy, record_place(count, header)) from None
        del body
        yield records


def record_place(count: int, header: str) -> str:
    return f"record {count}, {header[:40]!r}"


def read_records(path: StrPath) -> list[tuple[str, str]]:
    """Each header with its residues, in their own case. A search without hits leaves an empty file."""
    batches = parse_records(path, residues, _REMEDY) if Path(path).stat().st_size else ()
    return [(header, letters.decode()) for records in batches for header, letters in records]


def _parse(path: StrPath) -> Iterator[pa.RecordBatch]:
    empty: list[str] = []
    has_residues = False
    for records in parse_records(path, lambda body: residues(body).upper(), _REMEDY):
        empty += [header for header, letters in records if not letters]
        if sequences := [letters for _, letters in records if letters]:
            has_residues = True
            yield pa.record_batch([[header for header, letters in records if letters], sequences], _SCHEMA)
    if not has_residues:
        raise InputError(path, "has no residues", "Check that the file is whole.")
    if empty:
        logger.warning("%s: %d records are empty, and are left out: %s", path, len(empty), some(empty))


def _size(records: pa.RecordBatch) -> tuple[int, int]:
    return records["letters"].total_values_length, len(records)


def _prepared(path: StrPath) -> Iterator[Batch]:
    own = threading.local()  # a reader may not be shared

    def records(number: int) -> pa.RecordBatch:
        with read_errors(path):
            if not hasattr(own, "reader"):
                own.reader = pa.ipc.open_file(pa.OSFile(str(path)))
            return own.reader.get_batch(number)

    # A batch's size is looked up in a mapping of the file, which reads only the pages that are touched.
    with read_errors(path), Path(path).open("rb") as file:
        try:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            pages.madvise(mmap.MADV_RANDOM)
            reader = pa.ipc.open_file(pa.py_buffer(pages))
            version = int((reader.schema.metadata or {})[b"warploci"])
        except (ValueError, KeyError):
            raise InputError(path, "is no prepared database, or is cut short", "Prepare it again.") from None
        if version > FORMAT_VERSION:
            raise InputError(path, "was made by a newer warploci", "Upgrade, or prepare it again.")
        for number in range(reader.num_record_batches):
            yield Batch(number, _size(reader.get_batch(number)), partial(records, number))
            if number % _BATCHES_A_RELEASE == 0:  # or those pages would count as our memory
                pages.madvise(mmap.MADV_DONTNEED)


def stream_batches(path: StrPath) -> Iterator[Batch]:
    """A file and its prepared form have the same."""
    if Path(path).suffix == PREPARED_SUFFIX:
        return _prepared(path)
    return (Batch(n, _size(batch), partial(batch.slice, 0)) for n, batch in enumerate(_parse(path)))


def prepare_database(fasta: StrPath, prepared: StrPath) -> None:
    """Store sequences, in a file named *.arrow, so that a search need not parse them."""
    if Path(prepared).suffix != PREPARED_SUFFIX:
        raise ValueError(f"the name of a prepared database must end in {PREPARED_SUFFIX}")
    with atomic_path(prepared) as unfinished, pa.ipc.new_file(str(unfinished), _SCHEMA) as writer:
        for batch in stream_batches(fasta):
            writer.write_batch(batch.records())
