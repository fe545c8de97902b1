"""The hits of a scan's tests together, corrected for all the tests that it made."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import feather

from warploci.formats.output import StrPath
from warploci.formats.results import write_table

logger = logging.getLogger(__name__)

SIGNIFICANCE = 0.05
TAIL = "neg_log_10_p_value"


def probabilities(tails: NDArray) -> NDArray[np.float64]:
    """From -log10 p. What no double can hold becomes the smallest that one can, never zero."""
    return np.maximum(10.0**-tails, np.finfo(float).tiny)


def _false_discovery_rates(tails: NDArray, tests: NDArray) -> NDArray[np.float64]:
    """Benjamini and Hochberg's, for the best rows, in order, of so many tests."""
    rates = probabilities(tails - np.log10(tests / np.arange(1, len(tails) + 1)))
    return np.minimum(np.minimum.accumulate(rates[::-1])[::-1], 1)


def adjusted(parts: Sequence[pa.Table], max_rows: int) -> dict[str, Any]:
    """Bonferroni's correction, with the error rate split equally between the kinds of test."""
    rates = [_false_discovery_rates(part[TAIL].to_numpy(), part["tests"].to_numpy()) for part in parts]
    hits = pa.concat_tables(parts).append_column("fdr", pa.array(np.concatenate(rates)))
    corrected = hits[TAIL].to_numpy() - np.log10(hits["tests"].to_numpy() * float(len(parts)))
    order = np.argsort(-corrected, kind="stable")[:max_rows]
    if len(hits) > max_rows:
        logger.warning("The hits were cut to the best %d rows; raise `max_rows` for more", max_rows)
    hits, p_adjusted = hits.take(order), np.minimum(probabilities(corrected[order]), 1)
    table = {name: hits[name] for name in ("trait", "test", "marker1", "marker2", "beta")}
    table |= {"p_value": probabilities(hits[TAIL].to_numpy()), "p_adjusted": p_adjusted}
    table |= {"significant": p_adjusted <= SIGNIFICANCE}
    return table | {name: hits[name] for name in ("standard_error", TAIL, "fdr", "chromosome", "position")}


def write_hits(
    parts: Sequence[StrPath], output: StrPath, max_rows: int, trait_map: StrPath | None, cis_distance: float
) -> None:
    table = adjusted([feather.read_table(part) for part in parts], max_rows)
    logger.info("%d of %d hits are significant", table["significant"].sum(), len(table["significant"]))
    if trait_map:
        from warploci.scan.cis import label_cis_trans  # which needs pandas

        table["cis_trans"] = label_cis_trans(pa.table(table).to_pandas(), trait_map, cis_distance)
    write_table(output, table)
