"""What follows a scan, for the workflow and for Python."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats.checkpoints import Checkpoint
from warploci.scan.findings.clumping import Clumper
from warploci.scan.findings.joint import joint_models
from warploci.scan.findings.loci import find_loci, judged_hits
from warploci.scan.inputs import Inputs
from warploci.scan.settings import BY_ENVIRONMENT, PAIR_TESTS, ScanSettings

if TYPE_CHECKING:
    from warploci.scan.api import ScanResults

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    """The tables loci.tsv, joint_effects.tsv, joint_variance.tsv and thresholds.tsv; None if not asked for.

    The first two also have `index1` and `index2`: the markers' row numbers among those tested.
    """

    loci: pd.DataFrame
    joint_effects: pd.DataFrame | None
    joint_variance: pd.DataFrame | None
    thresholds: pd.DataFrame | None


def thresholds_of(
    test: str,
    inputs: Inputs,
    settings: ScanSettings,
    permutations: int,
    device: str | Device,
    threads: int | None,
    checkpoint: Checkpoint | None = None,
) -> pd.DataFrame:
    from warploci.scan.findings.permutations import permutation_thresholds

    markers, samples = inputs.tested.shape
    seconds = permutations * markers * samples * (markers / 1e11 if test in PAIR_TESTS else 1e-10)
    with use(device, threads, seconds) as chosen:
        return permutation_thresholds(
            test, inputs, settings, permutations, chosen, checkpoint or Checkpoint()
        )


def findings_of(
    inputs: Inputs,
    settings: ScanSettings,
    parts: dict[str, pa.Table],
    thresholds: Sequence[pd.DataFrame],
    clump_r2: float,
    clump_distance: float | None,
    joint_model: bool,
    device: str | Device,
    threads: int | None,
) -> Findings:
    """From each test's part of the hits and, if there were permutations, its thresholds."""
    limits = (
        pd.concat(thresholds).sort_values("trait", kind="stable", ignore_index=True) if thresholds else None
    )
    hits, (markers, samples) = judged_hits(list(parts.values()), limits), inputs.background.shape
    for test, part in parts.items():
        if len(part) >= settings.max_rows and hits["significant"][hits["test"] == test].all():
            logger.warning("%s: `max_rows` cut significant hits, so weak loci may be missing", test)
    is_mixed = joint_model and settings.relatedness != "none" and hits["significant"].any()
    seconds = samples * (len(hits) / 1e8 + is_mixed * min(samples, 1e4) * (markers / 2e11 + samples / 3e9))
    with use(device, threads, seconds) as chosen:
        clumper = Clumper(inputs.tested, clump_r2, clump_distance, chosen)
        loci = find_loci(hits, inputs.tested, clumper)
        logger.info("%d hits make %d loci", loci["hits"].sum(), len(loci))
        by_environment = any(test in BY_ENVIRONMENT for test in parts)
        effects, variance = (
            joint_models(inputs, settings, loci, by_environment, clumper, chosen)
            if joint_model
            else (None, None)
        )
    return Findings(loci.drop(columns="entry"), effects, variance, limits)


def scan_findings(
    scan: "ScanResults",
    *,
    permutations: int = 0,
    clump_r2: float = 0.1,
    clump_distance: float | None = None,
    joint_model: bool = True,
    device: str | Device = "auto",
    threads: int | None = None,
) -> Findings:
    """Clump a scan's significant hits into loci, and choose from those one joint model for each trait.

    Parameters
    ----------
    scan
        From `scan_markers`, whose `seed` also seeds the permutations.
    permutations
        How many to draw for each trait and test, for thresholds at 5%. With 0, Bonferroni's are used.
    clump_r2, clump_distance
        A hit joins a stronger one on its chromosome from this r^2 up, within this distance if there is one.
    joint_model
        Whether to fit the joint models.
    """
    if not 0 <= clump_r2 <= 1 or not (clump_distance or 0) >= 0:
        raise InputError(
            "The scan", "cannot be clumped so", "Set 0 <= clump_r2 <= 1 and clump_distance >= 0."
        )
    parts = dict(zip(scan.tables, scan.parts, strict=True))
    thresholds = [
        thresholds_of(test, scan.inputs, scan.settings, permutations, device, threads)
        for test in (parts if permutations else ())
    ]
    return findings_of(
        scan.inputs, scan.settings, parts, thresholds, clump_r2, clump_distance, joint_model, device, threads
    )
