"""The prepared cohort: which samples and markers passed quality control, and where their genotypes are.

A Parquet table of the markers, with the rest as JSON in its metadata. Genotypes stay in the user's own
file if that can be streamed.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.genotypes import FileStore, Genotypes
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.packing import are_hard_calls, file_width, pack, unpack

FORMAT_VERSION = 1


def spool(batches: Iterable[NDArray], samples: int, path: StrPath) -> FileStore:
    """Write batches of dosages (markers, samples) to a file: packed, unless one of them is fractional."""
    path, markers, hard_calls = Path(path), 0, True
    with atomic_path(path) as partial, partial.open("w+b") as file:
        for dosages in batches:
            if hard_calls and not are_hard_calls(dosages):
                hard_calls = False
                file.flush()
                _widen(file.fileno(), markers, samples)
                file.seek(0, os.SEEK_END)
            rows = pack(dosages)[:, : file_width(samples)] if hard_calls else dosages.astype(np.float32)
            file.write(rows.tobytes())
            markers += len(dosages)
    return FileStore(str(path), 0, file_width(samples) if hard_calls else 4 * samples, markers, hard_calls)


def _widen(file: int, markers: int, samples: int) -> None:
    """Turn the packed rows written so far into floats, last first so that none is overwritten unread."""
    for marker in reversed(range(markers)):
        packed = np.frombuffer(os.pread(file, file_width(samples), marker * file_width(samples)), np.uint8)
        os.pwrite(file, unpack(packed[None], samples).tobytes(), 4 * marker * samples)


def save_cohort(path: StrPath, genotypes: Genotypes) -> None:
    """Record a view of genotypes that are in files."""
    stores = [asdict(store) for store in genotypes.stores if isinstance(store, FileStore)]
    if len(stores) != len(genotypes.stores):
        raise ValueError("only genotypes that are stored in files can be saved")
    facts = {
        "version": FORMAT_VERSION,
        "stores": stores,
        "samples": genotypes.samples.tolist(),
        "columns": genotypes.columns.tolist(),
        "stored_samples": genotypes.stored_samples,
        "source": genotypes.source,
        "unit": genotypes.unit,
        "removed_samples": sorted(genotypes.removed_samples),
    }
    table = pa.Table.from_pandas(genotypes.markers.assign(row=genotypes.rows), preserve_index=False)
    with atomic_path(path) as partial:
        pq.write_table(
            table.replace_schema_metadata({"warploci": json.dumps(facts)}), partial, store_schema=True
        )


def load_cohort(path: StrPath) -> Genotypes:
    """The genotypes that `save_cohort` recorded. Relative paths start from the working folder."""
    table = pq.ParquetFile(path).read()
    facts = json.loads(table.schema.metadata[b"warploci"])
    if facts.pop("version") != FORMAT_VERSION:
        raise InputError(path, "was made by a newer warploci", "Upgrade, or delete it to have it made again.")
    text = dict.fromkeys((pa.string(), pa.large_string()), pd.StringDtype("pyarrow"))
    markers = table.to_pandas(types_mapper=text.get)
    rows = markers.pop("row").to_numpy(np.intp)
    facts["samples"], facts["columns"] = (
        np.array(facts["samples"], object),
        np.array(facts["columns"], np.intp),
    )
    facts["stores"] = [FileStore(**store) for store in facts["stores"]]
    facts["removed_samples"] = frozenset(facts["removed_samples"])
    return Genotypes(markers=markers, rows=rows, **facts)
