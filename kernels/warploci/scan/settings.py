"""What a scan is asked to do. The fields are the keys of a scan in the config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from warploci.errors import InputError, suggest

TESTS = ("gwas", "dominance", "gxe", "epistasis", "epistasis_gxe")
PAIR_TESTS, BY_ENVIRONMENT = ("epistasis", "epistasis_gxe"), ("gxe", "epistasis_gxe")
MOST_TRAIT_TABLES = 999  # with more traits, the hits are the only table
FEWEST_PERMUTATIONS = 19
MOST_EXACT_SAMPLES = 10_000  # the same on every device, so that they agree
# Keys that name files, or that bear only on what follows the tests.
_OTHER_KEYS = {"tests", "markers", "pair_with", "predictors", "shards", "trait_map", "cis_distance"}
_OTHER_KEYS |= {"permutations", "clump_r2", "clump_distance", "joint_model", "plots"}
_PAIR_KEYS = {"pair_test", "min_cell_count", "max_pair_r2"}
_CHOICES = {
    "relatedness": ("loco", "all", "none"),
    "grm": ("centered", "scaled"),
    "gxe_errors": ("robust", "classical"),
    "missing_calls": ("drop", "mean"),
    "repeats": ("random", "independent"),
    "pair_test": ("product", "genotypic"),
    "missing_traits": ("drop", "mean"),
    "mixed_model": ("auto", "exact", "matrix_free"),
}


@dataclass(frozen=True)
class ScanSettings:
    """See the manual's page on scans for each field."""

    traits: Sequence[str] | str = "all"
    covariates: Sequence[str] = ()
    environment: str | None = None
    factors: Sequence[str] = ()
    relatedness: str = "loco"
    grm: str = "centered"
    gxe_errors: str = "robust"
    missing_calls: str | None = None
    missing_traits: str = "drop"
    case: str | None = None
    mixed_model: str = "auto"
    repeats: str = "random"
    report_p: float = 1e-5
    max_rows: int = 1_000_000
    pair_test: str = "product"
    min_cell_count: int = 5
    max_pair_r2: float = 0.1
    seed: int = 1

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value is not None and value not in choices:
                raise InputError("The scan", f"{value!r} is not a choice", suggest(value, choices), name)
        if self.missing_calls == "drop" and self.relatedness != "none":
            remedy = "Use `missing_calls: mean`, or `relatedness: none`."
            raise InputError(
                "The scan", "a mixed model cannot drop samples marker by marker", remedy, "missing_calls"
            )
        if not 0 < self.report_p <= 1 or self.max_rows < 1:
            raise InputError(
                "The scan", "nothing could be reported", "Set 0 < report_p <= 1 and max_rows >= 1."
            )
        for name in ("traits", "covariates", "factors"):
            if isinstance(value := getattr(self, name), str) and (name, value) != ("traits", "all"):
                object.__setattr__(self, name, (value,))

    @property
    def drops_missing(self) -> bool:
        return self.relatedness == "none" and self.missing_calls != "mean"


def table_name(trait: str) -> str:
    """The file of a trait's results. Characters that are unsafe in a path are written as in a URL."""
    return f"{quote(trait, safe='+=,@')}.tsv.gz"


def check_permutations(count: int, source: str, place: str) -> None:
    if count < FEWEST_PERMUTATIONS:
        problem = f"{count} permutations cannot give a threshold at 5%"
        raise InputError(source, problem, f"Ask for {FEWEST_PERMUTATIONS} or more; 1000 is usual.", place)


def shard_count(scan: Mapping[str, Any], test: str) -> int:
    """How many jobs share a test before its own, if any do."""
    return int(scan["shards"]) if test in PAIR_TESTS and scan["shards"] > 1 else 0


def settings_of_test(test: str, name: str, config: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Of a scan in the checked config, just what bears on one test, so that no other setting reruns it."""
    scan, place = config["scans"][name], f"scans.{name}"
    unused = _OTHER_KEYS | (set() if test in PAIR_TESTS else _PAIR_KEYS)
    if test not in BY_ENVIRONMENT:  # but `traits: all` must know that the environment is no trait
        unused |= {"gxe_errors"} if scan["traits"] == "all" else {"gxe_errors", "environment"}
    own = {key: value for key, value in scan.items() if key not in unused}
    if scan["relatedness"] != "none":
        own["grm"] = config["genotypes"]["grm"]
    if test in PAIR_TESTS or scan["relatedness"] != "none":
        own["seed"] = config["seed"]
    if test in BY_ENVIRONMENT and "environment" not in scan:
        raise InputError(source, f"the test {test} needs an `environment`", "Name its column.", place)
    if scan["pcs"] > config.get("genotypes", {}).get("components", 0):
        raise InputError(
            source, f"`pcs` asks for {scan['pcs']} components", "Raise `genotypes: components`.", place
        )
    try:
        ScanSettings(**{key: value for key, value in own.items() if key != "pcs"})
    except InputError as error:
        raise InputError(source, error.args[1], error.args[2], place) from None
    return own
