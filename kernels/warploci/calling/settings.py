"""What the workflow works out from the `reads` section and the sample sheet, before any job runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from warploci.calling.ploidy import find_ploidies
from warploci.errors import InputError, some
from warploci.formats.chromosomes import FEMALE, MALE, SEX_CODES, UNKNOWN
from warploci.formats.genome import Axis
from warploci.formats.sample_sheet import SampleFiles

Samples = Mapping[str, SampleFiles]

_SEXES = {"male": MALE, "female": FEMALE}
_BYTES_A_SHARD, _MOST_SHARDS = 2 << 30, 1000
_PLAIN_OPTIONS = ("targets", "min_quality", "min_mapping_quality", "max_depth", "filters")


def sexes(samples: Samples) -> dict[str, int]:
    return {name: SEX_CODES.get(str(sample.sex), UNKNOWN) for name, sample in samples.items()}


def _by_sample(copies: Mapping[str, int], samples: Samples, sheet: str) -> dict[str, int]:
    """With the samples of each sex in place of `male` and `female`. A sample's own entry holds over these."""
    own = {key: count for key, count in copies.items() if key in samples or key.lower() not in _SEXES}
    of_sex = {_SEXES[key.lower()]: count for key, count in copies.items() if key not in own}
    known = {name: sex for name, sex in sexes(samples).items() if name not in own}
    if of_sex and (unknown := [name for name, sex in known.items() if sex == UNKNOWN]):
        remedy = "Write M or F in a `sex` column, or give the sample's own number in `contig_ploidy`."
        raise InputError(sheet, f"`contig_ploidy` needs the sex of {some(unknown)}", remedy)
    return {name: of_sex[sex] for name, sex in known.items() if sex in of_sex} | own


def caller_options(
    reads: Mapping[str, Any], seed: int, samples: Samples, axis: Axis, source: str
) -> dict[str, Any]:
    """The checked keywords of `call_variants`. `source` names the config."""
    ploidy = {name: sample.ploidy or reads["ploidy"] for name, sample in samples.items()}
    by_contig = {
        contig: _by_sample(copies, samples, reads["samples"]) if isinstance(copies, Mapping) else copies
        for contig, copies in reads["contig_ploidy"].items()
    }
    find_ploidies(axis, list(samples), ploidy, by_contig, source)
    options = {
        "ploidy": ploidy,
        "contig_ploidy": by_contig,
        "use_duplicates": not reads["mark_duplicates"],
        "seed": seed,
    }
    return options | {key: reads[key] for key in _PLAIN_OPTIONS if key in reads}


def gvcf_options(options: Mapping[str, Any], sample: str) -> dict[str, Any]:
    """Only what decides one sample's gVCF, so that other changes do not write it again."""
    by_contig = {
        contig: copies[sample] if isinstance(copies, Mapping) else copies
        for contig, copies in options["contig_ploidy"].items()
        if not isinstance(copies, Mapping) or sample in copies
    }
    kept = {key: value for key, value in options.items() if key not in ("min_quality", "filters")}
    return kept | {"ploidy": options["ploidy"][sample], "contig_ploidy": by_contig, "gvcf": True}


def shard_count(asked: int | str, samples: Samples) -> int:
    if asked != "auto":
        return int(asked)
    size = sum(
        Path(path).stat().st_size for path in {path for sample in samples.values() for path in sample.paths}
    )
    return min(1 + size // _BYTES_A_SHARD, _MOST_SHARDS)
