"""The table and the plots that describe each sample's reads and calls."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from warploci.calling import tally as counted
from warploci.calling.tally import Tally
from warploci.errors import some
from warploci.formats.output import StrPath
from warploci.formats.read_stream import DUPLICATES, MAPPED, READS, USED

logger = logging.getLogger(__name__)


def warn_of_empty_samples(samples: Sequence[str], tally: Tally) -> None:
    if (is_empty := tally.reads[:, USED] == 0).any():
        empty = some(np.array(samples)[is_empty])
        logger.warning(
            "No well-mapped reads, so no genotypes, for %s. Is the reference the right one?", empty
        )


@np.errstate(invalid="ignore", divide="ignore")
def write_summary(folder: StrPath, samples: Sequence[str], tally: Tally) -> None:
    """Write summary.tsv, depth.png and quality.png."""
    # Imported here, as calling without a summary should not wait for them.
    from warploci.formats.results import write_table
    from warploci.report.read_plots import plot_depths, plot_qualities

    reads, calls, positions = tally.reads.T, tally.calls.T, tally.depths.sum(axis=1)
    at_least = np.cumsum(tally.depths[:, ::-1], axis=1)[:, ::-1] / positions[:, None]
    table = {
        "sample": list(samples),
        "reads": reads[READS],
        "mapping_rate": reads[MAPPED] / reads[READS],
        "duplicate_rate": reads[DUPLICATES] / reads[MAPPED],
        "used_rate": reads[USED] / reads[READS],
        "mean_depth": tally.bases / positions,
        "covered_1x": at_least[:, 1],
        "covered_10x": at_least[:, 10],
        "snps": calls[counted.TRANSITIONS] + calls[counted.TRANSVERSIONS],
        "indels": calls[counted.INDELS],
        "ti_tv": calls[counted.TRANSITIONS]
        / np.where(calls[counted.TRANSVERSIONS], calls[counted.TRANSVERSIONS], np.nan),
        "heterozygous": calls[counted.HETEROZYGOUS],
        "homozygous_alternate": calls[counted.HOMOZYGOUS],
        "missing_rate": calls[counted.UNCALLED] / calls[counted.SITES],
    }
    write_table(Path(folder, "summary.tsv"), table)
    plot_depths(Path(folder, "depth.png"), samples, at_least, tally.bases / positions)
    by_cycle = tally.cycles[:, :, 1] / tally.cycles[:, :, 0]
    gq_at_least = np.cumsum(tally.qualities[:, ::-1], axis=1)[:, ::-1] / tally.qualities.sum(
        axis=1, keepdims=True
    )
    plot_qualities(Path(folder, "quality.png"), samples, by_cycle, gq_at_least)
