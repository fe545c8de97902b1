"""Quality control: what is kept, and the reason for everything that is not."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.errors import InputError, some
from warploci.formats.chromosomes import FEMALE, MALE, UNKNOWN, copies_carried
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.costs import Shape, of_quality_control
from warploci.genotypes.duplicates import find_duplicates
from warploci.genotypes.hardy_weinberg import hardy_weinberg
from warploci.genotypes.sex import infer_sex, with_inheritance
from warploci.genotypes.tally import Tally, ratio, tally

logger = logging.getLogger(__name__)

TOO_RARE = "maf below"
_ROUNDING = 1e-12  # a rate that equals its limit passes
_INBRED = 0.8


@dataclass(frozen=True)
class QualityControl:
    """`genotypes` are those that passed. The tables have a row for every marker and every sample."""

    genotypes: Genotypes
    variants: pd.DataFrame
    samples: pd.DataFrame


def _verdicts(faults: dict[str, Any]) -> dict[str, Any]:
    """The columns `kept` and `reason`. The first fault that applies is the reason."""
    first = np.select(list(faults.values()), range(len(faults)), -1)
    return {
        "kept": first < 0,
        "reason": pd.array(list(faults), "string[pyarrow]").take(first, allow_fill=True),
    }


def _sex_names(sex: NDArray[np.int8]) -> Any:
    return pd.array([None, "male", "female"], "string[pyarrow]").take(sex.astype(np.intp))


def _sample_table(genotypes: Genotypes, autosomes: Tally, device: Device) -> pd.DataFrame:
    """Missing rates are of the stored calls, on the chromosomes that a sample is known to carry."""
    sex, samples = genotypes.sex, genotypes.shape[1]
    missing, asked = autosomes.missing.copy(), np.full(samples, len(autosomes.calls))
    impossible, inferred, x_inbreeding = np.zeros(samples), np.zeros_like(sex), np.full(samples, np.nan)
    for kind, markers in genotypes.on_kind.items():
        stored = tally(replace(genotypes, inheritance={}).subset(markers=markers), device)
        copies = copies_carried(kind, sex)
        carried = (copies > 0) & ((sex != UNKNOWN) | (kind not in ("y", "w")))
        missing, asked = missing + carried * stored.missing, asked + carried * len(stored.calls)
        impossible += (copies == 1) * stored.heterozygous
        if kind in ("x", "z"):
            inferred, x_inbreeding = infer_sex(stored, kind, autosomes.inbreeding), stored.inbreeding
    if impossible.any():
        logger.warning("%d heterozygous calls on haploid chromosomes count as missing", impossible.sum())
    columns = {
        "sample": genotypes.samples,
        "missing_rate": missing / np.maximum(asked, 1),
        "kept": True,
        "reason": None,
        "heterozygosity": ratio(autosomes.heterozygous, autosomes.called),
        "inbreeding": autosomes.inbreeding,
        "sex": _sex_names(sex),
        "inferred_sex": _sex_names(inferred),
        "sex_mismatch": sex * inferred == MALE * FEMALE,
        "x_inbreeding": x_inbreeding,
        "haploid_heterozygous": impossible.astype(np.int64),
    }
    return pd.DataFrame(columns)


def _check_samples(
    genotypes: Genotypes,
    autosomes: Tally,
    max_missing: float,
    remove_mismatches: bool,
    remove_duplicates: bool,
    device: Device,
) -> pd.DataFrame:
    table, ids = _sample_table(genotypes, autosomes, device), genotypes.samples
    rate, mismatch = table["missing_rate"].to_numpy(), table["sex_mismatch"].to_numpy()
    faults = {
        f"missing_rate above {max_missing:g}": rate > max_missing + _ROUNDING,
        "sex mismatch": mismatch & remove_mismatches,
    }
    if (rate > max_missing + _ROUNDING).all():
        problem = f"every sample lacks more than {max_missing:g} of its calls (the best {rate.min():.3g})"
        raise InputError(genotypes.source, problem, "Raise `genotypes: max_sample_missing`.")
    if 2 * mismatch.sum() > len(ids) and remove_mismatches:
        remedy = "Check that 1 is male and 2 female, or unset `genotypes: remove_sex_mismatches`."
        raise InputError(genotypes.source, "most samples' sex does not match their calls", remedy)
    if mismatch.any():
        logger.warning(
            "The sex of %d samples does not match their calls: %s", mismatch.sum(), some(ids[mismatch])
        )
    best_first = np.argsort(rate, kind="stable")
    ranking = best_first[~np.any(list(faults.values()), axis=0)[best_first]]
    twins = find_duplicates(_on_autosomes(genotypes), autosomes.calls, ranking, device)
    if (repeats := twins >= 0).any():
        pairs = some(f"{a} = {b}" for a, b in zip(ids[repeats], ids[twins[repeats]], strict=True))
        logger.warning("%d samples duplicate another: %s", repeats.sum(), pairs)
    table = table.assign(
        **_verdicts(faults | {"duplicate": repeats & remove_duplicates}),
        duplicate_of=pd.array(np.where(repeats, ids[twins], np.array(None)), "string[pyarrow]"),
    )
    for reason, removed in table.groupby("reason")["sample"]:
        logger.warning("Removed %d of %d samples (%s): %s", len(removed), len(ids), reason, some(removed))
    return table


def _on_autosomes(genotypes: Genotypes) -> Genotypes:
    return genotypes.subset(markers=genotypes.on_autosomes) if genotypes.on_kind else genotypes


def _marker_counts(genotypes: Genotypes, autosomes: Tally, device: Device) -> tuple[NDArray, ...]:
    """The three genotypes in all samples and in diploid ones, the possible calls, and the frequency."""
    (markers, samples), plain, sex = genotypes.shape, genotypes.on_autosomes, genotypes.sex
    calls, effect, possible = np.zeros((markers, 3), np.int64), np.zeros(markers), plain * samples
    calls[plain], effect[plain] = autosomes.calls, autosomes.copies
    diploid, alleles = calls.copy(), 2 * calls.sum(axis=1)
    for kind, on_kind in genotypes.on_kind.items():
        for code in np.unique(sex):
            if copies := int(copies_carried(kind, code)):
                group = tally(genotypes.subset(markers=on_kind, samples=sex == code), device, by_sample=False)
                calls[on_kind] += group.calls
                possible[on_kind] += (sex == code).sum()
                effect[on_kind] += group.copies * copies / 2
                alleles[on_kind] += group.calls.sum(axis=1) * copies
                diploid[on_kind] += group.calls * (copies == 2 and code != UNKNOWN)
    return calls, diploid, possible, ratio(effect, alleles)


def _variant_table(
    genotypes: Genotypes,
    autosomes: Tally,
    min_maf: float,
    max_missing: float,
    min_hwe_p: float,
    device: Device,
) -> pd.DataFrame:
    calls, diploid, possible, frequency = _marker_counts(genotypes, autosomes, device)
    called, maf = calls.sum(axis=1), np.minimum(frequency, 1 - frequency)
    rate = ratio(possible - called, possible)
    batches = np.array_split(diploid, len(diploid) // 20_000 + 1)
    p_values = np.concatenate(
        list(map_batches(hardy_weinberg, batches, Device(device.threads), label="Hardy-Weinberg"))
    )
    faults = {
        "FILTER in the VCF": np.broadcast_to(genotypes.markers.get("flagged", False), rate.shape),
        "no calls": called == 0,
        f"missing_rate above {max_missing:g}": rate > max_missing + _ROUNDING,
        f"{TOO_RARE} {min_maf:g}": maf < min_maf - _ROUNDING,
        f"hwe_p below {min_hwe_p:g}": p_values < min_hwe_p,
    }
    return genotypes.markers.drop(columns="flagged", errors="ignore").assign(
        missing_rate=rate,
        **_verdicts(faults),
        maf=maf,
        hwe_p=p_values,
        effect_allele_frequency=frequency,
        **dict(zip(("homozygous_other", "heterozygous", "homozygous_effect"), calls.T, strict=True)),
    )


def quality_control(
    genotypes: Genotypes,
    *,
    min_maf: float = 0.01,
    max_variant_missing: float = 0.1,
    max_sample_missing: float = 0.1,
    min_hwe_p: float = 0.0,
    remove_sex_mismatches: bool = False,
    remove_duplicates: bool = False,
    autosomes: int | None = None,
    inheritance: Mapping[str, str] | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
) -> QualityControl:
    """Remove samples with too many missing calls, then markers that are too rare or too often missing.

    Marker statistics are over the samples that are kept. Heterozygosity is over all polymorphic autosomal
    markers. Sex mismatches and duplicates are always reported, and removed on request.

    Parameters
    ----------
    autosomes
        The species' number. The four chromosome numbers after it are then X, Y, XY and MT, as in PLINK.
    inheritance
        Chromosomes by name, each with its kind: autosome, x, y, z, w or mt.
    """
    markers, samples = genotypes.shape
    with use(device, threads, of_quality_control(Shape(markers, samples)).cpu_seconds) as chosen:
        genotypes = with_inheritance(genotypes, autosomes, inheritance or {}, chosen)
        counted = tally(_on_autosomes(genotypes), chosen)
        if min_hwe_p and 2 * (counted.inbreeding > _INBRED).sum() > samples:
            problem = "holds inbred lines, which are not in Hardy-Weinberg proportions at any marker"
            raise InputError(genotypes.source, problem, "Remove `genotypes: min_hwe_p`.")
        sample_table = _check_samples(
            genotypes, counted, max_sample_missing, remove_sex_mismatches, remove_duplicates, chosen
        )
        if not (kept := sample_table["kept"].to_numpy()).all():
            removed = genotypes.removed_samples.union(genotypes.samples[~kept])
            genotypes = replace(genotypes.subset(samples=kept), removed_samples=removed)
            counted = tally(_on_autosomes(genotypes), chosen, by_sample=False)
        variants = _variant_table(genotypes, counted, min_maf, max_variant_missing, min_hwe_p, chosen)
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
