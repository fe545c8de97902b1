"""A scan's rows as the tables that users see."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warploci.formats.genotypes import Genotypes
from warploci.scan.hits import TAIL, probabilities
from warploci.scan.results import Rows

Table = dict[str, Any]


class Tables:
    """Names the markers of one set of genotypes."""

    def __init__(self, genotypes: Genotypes) -> None:
        self._markers = pa.Table.from_pandas(genotypes.markers, preserve_index=False).combine_chunks()

    def of_markers(self, rows: Rows) -> Table:
        """GWAS-SSF's columns in its order, then ours."""
        markers = self._markers.take(rows["marker1"])
        table = {
            "chromosome": markers["chromosome"],
            "base_pair_location": markers["position"],
            **{name: markers[name] for name in ("effect_allele", "other_allele")},
            **{name: rows[name] for name in ("beta", "standard_error", "effect_allele_frequency")},
            "p_value": probabilities(rows[TAIL]),
            "marker": markers["marker"],
            "n": rows["n"],
            TAIL: rows[TAIL],
        }
        if "joint" in rows:
            table |= {
                "statistic": rows["statistic"],
                "df": rows["df"],
                "p_joint": probabilities(rows["joint"]),
            }
        return table | ({"method": pa.array(rows["method"], pa.string())} if "method" in rows else {})

    def of_pairs(self, rows: Rows) -> Table:
        table = {name: self._names(rows[name]) for name in ("marker1", "marker2")}
        table |= {name: rows[name] for name in ("beta", "standard_error", "statistic")}
        return table | {
            "p_value": probabilities(rows[TAIL]),
            TAIL: rows[TAIL],
            **{name: rows[name].astype(np.int64) for name in ("n", "df")},
        }

    def of_hits(self, test: str, traits: list[str], rows: Rows, tests_made: int) -> pa.Table:
        """One test's part of the hits, which `adjusted` completes."""
        count = len(rows[TAIL])
        second = self._names(rows["marker2"]) if "marker2" in rows else pa.nulls(count, pa.string())
        columns = {"trait": pa.array(traits).take(rows["trait"]), "test": pa.repeat(test, count)}
        columns |= {"marker1": self._names(rows["marker1"]), "marker2": second}
        columns |= {name: self._markers[name].take(rows["marker1"]) for name in ("chromosome", "position")}
        for end in "12":  # as names may repeat
            columns[f"index{end}"] = pa.array(rows.get(f"marker{end}", [None] * count), pa.int64())
        numbers = {
            name: pa.array(rows[name], pa.float64(), from_pandas=True)
            for name in ("beta", "standard_error", TAIL)
        }
        return pa.table(columns | numbers | {"tests": np.full(count, tests_made)})

    def _names(self, markers: NDArray) -> Any:
        return self._markers["marker"].take(markers).cast(pa.string())
