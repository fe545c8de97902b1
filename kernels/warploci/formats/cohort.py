"""The prepared cohort: which samples and markers passed quality control, and where their genotypes are.

A Parquet table of the markers, with the rest as JSON in its metadata. Genotypes stay in the user's own
file if that can be streamed.
"""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from warploci.errors import InputError
from warploci.formats.genotypes import FileStore, Genotypes
from warploci.formats.joining import ReorderedStore
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.pgen import PgenStore
from warploci.formats.spool import CompressedStore, FractionStore

FORMAT_VERSION = 2
_STORES = {
    kind.__name__: kind for kind in (FileStore, CompressedStore, FractionStore, PgenStore, ReorderedStore)
}


def _described(store: Any) -> dict[str, Any]:
    if type(store).__name__ not in _STORES:
        raise ValueError("only genotypes that are stored in files can be saved")
    facts = {each.name: getattr(store, each.name) for each in fields(store)}
    inner = {"store": _described(facts["store"])} if "store" in facts else {}
    return facts | inner | {"kind": type(store).__name__}


def _store(kind: str = "FileStore", **facts: Any) -> Any:
    return _STORES[kind](**facts | ({"store": _store(**facts["store"])} if "store" in facts else {}))


def save_cohort(path: StrPath, genotypes: Genotypes) -> None:
    """Record a view of genotypes that are in files."""
    facts = {
        "version": FORMAT_VERSION,
        "stores": list(map(_described, genotypes.stores)),
        "samples": genotypes.samples.tolist(),
        "columns": genotypes.columns.tolist(),
        "stored_samples": genotypes.stored_samples,
        "source": genotypes.source,
        "unit": genotypes.unit,
        "removed_samples": sorted(genotypes.removed_samples),
        "inheritance": dict(genotypes.inheritance),
        "stored_sex": None if genotypes.stored_sex is None else genotypes.stored_sex.tolist(),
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
    if facts.pop("version") > FORMAT_VERSION:
        raise InputError(path, "was made by a newer warploci", "Upgrade, or delete it to have it made again.")
    text = dict.fromkeys((pa.string(), pa.large_string()), pd.StringDtype("pyarrow"))
    markers = table.to_pandas(types_mapper=text.get)
    rows = markers.pop("row").to_numpy(np.intp)
    facts["samples"], facts["columns"] = (
        np.array(facts["samples"], object),
        np.array(facts["columns"], np.intp),
    )
    facts["stores"] = [_store(**store) for store in facts["stores"]]
    if facts.get("stored_sex") is not None:
        facts["stored_sex"] = np.array(facts["stored_sex"], np.int8)
    facts["removed_samples"] = frozenset(facts["removed_samples"])
    return Genotypes(markers=markers, rows=rows, **facts)
