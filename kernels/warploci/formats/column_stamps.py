"""Small files that change only when certain columns of a table do, for jobs to depend on in its place."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from warploci.digest import path_digest
from warploci.formats.checksums import NOTES, note_about
from warploci.formats.output import atomic_path
from warploci.formats.tables import BETWEEN_CELLS, ID_COLUMNS, open_table

# The node that submits reads the table after each edit. Of a larger one, every column counts as changed.
_MOST_BYTES = 200 << 20
_CELLS_A_CHUNK = 1 << 19


@cache
def _column_digests(path: str, id_column: str | None, note: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(note.read_bytes()))
    with open_table(path, [id_column] if id_column else ID_COLUMNS) as (header, rows):
        if Path(path).stat().st_size > _MOST_BYTES:
            return dict.fromkeys(header.names, note.name)
        # The separator tells what a comma in a number means.
        digests = [hashlib.sha256(header.separator.encode()) for _ in header.names]
        while chunk := [cells for _, cells in islice(rows, _CELLS_A_CHUNK // len(digests) + 1)]:
            for digest, cells in zip(digests, zip(*chunk, strict=True), strict=True):
                digest.update(BETWEEN_CELLS.join([*cells, ""]).encode())
    found = {name: digest.hexdigest()[:16] for name, digest in zip(header.names, digests, strict=True)}
    with atomic_path(note) as partial:
        partial.write_text(json.dumps(found))
    return found


def _texts(settings: object) -> Iterator[str]:
    if isinstance(settings, Mapping | list | tuple):
        for value in settings.items() if isinstance(settings, Mapping) else settings:
            yield from _texts(value)
    elif settings is not None:
        yield str(settings).lower()


def column_stamp(paths: Sequence[str], id_column: str | None, settings: object, every: bool = False) -> str:
    """A file that changes with the sample IDs and the columns that `settings` mention, or `every` column.

    A column is mentioned if its name is anywhere in them, as in a formula. That errs towards rerunning.
    """
    texts = set(_texts([settings, id_column or ID_COLUMNS]))
    joined = "\n".join(texts)

    def is_used(name: str) -> bool:
        return name in texts or (
            name in joined and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", joined))
        )

    kind = f"columns/{path_digest(id_column or '')}"
    tables = {path: _column_digests(path, id_column, note_about(path, kind)) for path in paths}
    used = [
        (path, name, digest)
        for path, columns in tables.items()
        for name, digest in sorted(columns.items())
        if every or is_used(name.lower())
    ]
    # The first column stands for the rows, whatever else is used. With every column, their order counts too.
    used += [(path, *next(iter(columns.items()))) for path, columns in tables.items()]
    order = [list(columns) for columns in tables.values() if every]
    stamp = NOTES / "stamps" / path_digest(json.dumps([[each[:2] for each in used], order]))
    text, is_new = "".join(digest for *_, digest in used), not stamp.exists()
    if is_new or stamp.read_text() != text:
        with atomic_path(stamp) as partial:
            partial.write_text(text)
            if is_new:  # nothing is known of the past, so it is as old as the tables
                os.utime(partial, ns=(max(Path(path).stat().st_mtime_ns for path in paths),) * 2)
    return str(stamp)
