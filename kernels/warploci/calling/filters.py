"""Soft filters: a site that fails one stays in the VCF, with the filter's name."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError, suggest
from warploci.formats.vcf_calls import Calls

# The setting, and its filter's name, statistic and default. The defaults are GATK's advice for hard filters.
_FILTERS = {
    "min_qd": ("LowQD", "QD", 2.0),
    "max_fs": ("StrandBias", "FS", 60.0),
    "max_sor": ("HighSOR", "SOR", None),
    "min_mq": ("LowMQ", "MQ", None),
    "min_mq_rank_sum": ("MQBias", "MQRankSum", -12.5),
    "min_read_pos_rank_sum": ("ReadEnd", "ReadPosRankSum", -8.0),
}
# An amplicon's reads of one allele are all alike, so a true indel that moves their ends looks like bias.
_OFF_FOR_AMPLICONS = ("max_fs", "min_mq_rank_sum", "min_read_pos_rank_sum")


def filter_limits(given: Mapping[str, float | None], has_duplicates: bool) -> dict[str, float]:
    """Those in force, by setting. None turns a filter off."""
    for key in given.keys() - _FILTERS.keys():
        raise InputError("The call", f"there is no filter {key!r}", suggest(key, _FILTERS), "filters")
    defaults = {key: default for key, (_, _, default) in _FILTERS.items()}
    limits = {**defaults, **dict.fromkeys(_OFF_FOR_AMPLICONS if has_duplicates else ()), **given}
    return {key: limit for key, limit in limits.items() if limit is not None}


def filter_descriptions(limits: Mapping[str, float]) -> dict[str, str]:
    return {
        _FILTERS[key][0]: f"{_FILTERS[key][1]} is {'below' if key.startswith('min') else 'above'} {limit:g}"
        + " (times 2 / ploidy above ploidy 2), except at a balanced indel in a repeat" * (key == "min_qd")
        for key, limit in limits.items()
    }


def _is_balanced(calls: Calls) -> NDArray[np.bool_]:
    """Whether the carriers show alternate alleles in at least half the reads that their genotypes predict."""
    shares = calls.copies[:, :, 1:].sum(axis=2) / np.maximum(calls.ploidies, 1)
    shown = calls.allele_depths[:, :, 1:].sum(axis=2) * (shares > 0)
    return 2 * shown.sum(axis=1) >= (shares * calls.allele_depths.sum(axis=2)).sum(axis=1)


def failed_filters(calls: Calls, limits: Mapping[str, float]) -> list[str]:
    """The FILTER column."""
    failed = [""] * len(calls.sites)
    for key, limit in limits.items():
        name, statistic, _ = _FILTERS[key]
        values = calls.sites[statistic]
        if statistic == "QD":  # one copy among many gives few reads
            values = values * calls.ploidies.max(axis=1, initial=2) / 2
            # QUAL has allowed for stutter already, which leaves little of it to a true heterozygote.
            values[calls.sites["may_stutter"] & _is_balanced(calls)] = np.nan
        for site in np.flatnonzero(values < limit if key.startswith("min") else values > limit):
            failed[site] += f";{name}"
    return [names[1:] or "PASS" for names in failed]
