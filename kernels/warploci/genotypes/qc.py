"""Quality control: what is kept, and the reason for everything that is not."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download, use
from warploci.errors import InputError, some
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, map_blocks
from warploci.genotypes.hardy_weinberg import hardy_weinberg
from warploci.genotypes.packed import count_heterozygous

logger = logging.getLogger(__name__)

_ROUNDING = 1e-12  # a rate that equals its limit passes


@dataclass(frozen=True)
class QualityControl:
    """`genotypes` are those that passed. The tables have a row for every marker and every sample."""

    genotypes: Genotypes
    variants: pd.DataFrame
    samples: pd.DataFrame


def _tally(genotypes: Genotypes, device: Device) -> tuple[NDArray, NDArray]:
    """By marker: missing, one copy, two copies, frequency.

    By sample: missing; then among polymorphic markers heterozygous, called and expected heterozygous.
    """
    xp, samples = device.xp, genotypes.shape[1]

    def tally(block: Block, _: slice) -> tuple[NDArray, NDArray]:
        calls, frequency = block.hard_calls(), block.mean / 2
        expected = calls.mean * (1 - calls.mean / 2)
        per_marker = xp.stack([xp.ones(len(block)), (expected > 0).astype(float), expected], axis=1)
        lost = (
            download(calls.missing_transposed_times(per_marker)).T
            if calls.missing_total
            else np.zeros((3, 1))
        )
        _, polymorphic, total_expected = download(per_marker.sum(axis=0))
        by_sample = np.empty((4, samples))
        by_sample[0], by_sample[1] = (
            np.rint(lost[0]),
            download(count_heterozygous(calls.packed, device))[:samples],
        )
        by_sample[2], by_sample[3] = np.rint(polymorphic - lost[1]), total_expected - lost[2]
        return np.column_stack([download(calls.counts), download(frequency)]), by_sample

    by_marker, by_sample = [], np.zeros((4, samples))
    for of_markers, of_samples in map_blocks(tally, genotypes, device, label="Counting genotypes"):
        by_marker.append(of_markers)
        by_sample += of_samples
    return np.concatenate(by_marker).T, by_sample


def _verdicts(faults: dict[str, Any]) -> dict[str, Any]:
    """The columns `kept` and `reason`. The first fault that applies is the reason."""
    first = np.select(list(faults.values()), range(len(faults)), -1)
    return {
        "kept": first < 0,
        "reason": pd.array(list(faults), "string[pyarrow]").take(first, allow_fill=True),
    }


def _sample_table(ids: NDArray, by_sample: NDArray, markers: int, max_missing: float) -> pd.DataFrame:
    missing, heterozygous, called, expected = by_sample
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "heterozygosity": heterozygous / called,
            "inbreeding": np.where(called > 0, 1 - heterozygous / expected, np.nan),
        }
    verdicts = _verdicts({f"missing_rate above {max_missing:g}": missing / markers > max_missing + _ROUNDING})
    return pd.DataFrame({"sample": ids, "missing_rate": missing / markers} | verdicts | columns)


def _variant_table(
    genotypes: Genotypes, by_marker: NDArray, min_maf: float, max_missing: float, device: Device
) -> pd.DataFrame:
    (missing, ones, twos, frequency), samples = by_marker, genotypes.shape[1]
    frequency = np.where(missing < samples, frequency, np.nan)
    maf, rate = np.minimum(frequency, 1 - frequency), missing / samples
    counts = np.column_stack([samples - missing - ones - twos, ones, twos]).astype(np.int64)
    batches = np.array_split(counts, len(counts) // 20_000 + 1)
    p_values = np.concatenate(
        list(map_batches(hardy_weinberg, batches, Device(device.threads), label="Hardy-Weinberg"))
    )
    faults = {
        "FILTER in the VCF": np.broadcast_to(genotypes.markers.get("flagged", False), rate.shape),
        "no calls": missing == samples,
        f"missing_rate above {max_missing:g}": rate > max_missing + _ROUNDING,
        f"maf below {min_maf:g}": maf < min_maf - _ROUNDING,
    }
    return genotypes.markers.drop(columns="flagged", errors="ignore").assign(
        missing_rate=rate,
        **_verdicts(faults),
        maf=maf,
        hwe_p=p_values,
        effect_allele_frequency=frequency,
        **dict(zip(("homozygous_other", "heterozygous", "homozygous_effect"), counts.T, strict=True)),
    )


def quality_control(
    genotypes: Genotypes,
    *,
    min_maf: float = 0.01,
    max_variant_missing: float = 0.1,
    max_sample_missing: float = 0.1,
    device: str | Device = "auto",
    threads: int | None = None,
) -> QualityControl:
    """Remove samples with too many missing calls, then markers that are too rare or too often missing.

    Marker statistics are over the samples that are kept. Heterozygosity is over all polymorphic markers.
    """
    markers, samples = genotypes.shape
    with use(device, threads, cpu_seconds=markers * samples / 2e10) as chosen:
        by_marker, by_sample = _tally(genotypes, chosen)
        sample_table = _sample_table(genotypes.samples, by_sample, markers, max_sample_missing)
        kept = sample_table["kept"].to_numpy()
        if not kept.any():
            problem = (
                f"every sample lacks more than {max_sample_missing:g} of its calls (the best "
                f"{sample_table['missing_rate'].min():.3g})"
            )
            raise InputError(genotypes.source, problem, "Raise `genotypes: max_sample_missing`.")
        if not kept.all():
            removed = genotypes.samples[~kept]
            logger.warning(
                "Removed %d of %d samples for missing calls: %s", len(removed), samples, some(removed)
            )
            genotypes = replace(genotypes.subset(samples=kept), removed_samples=frozenset(removed))
            by_marker, _ = _tally(genotypes, chosen)
        variants = _variant_table(genotypes, by_marker, min_maf, max_variant_missing, chosen)
    reasons = "; ".join(
        f"{count} with {reason}" for reason, count in variants["reason"].value_counts().items()
    )
    if not variants["kept"].any():
        remedy = "Lower `genotypes: min_maf` or raise `max_variant_missing`."
        raise InputError(genotypes.source, f"no marker passes quality control ({reasons})", remedy)
    logger.info(
        "Kept %d of %d markers%s", variants["kept"].sum(), markers, reasons and f"; removed {reasons}"
    )
    return QualityControl(genotypes.subset(markers=variants["kept"].to_numpy()), variants, sample_table)
