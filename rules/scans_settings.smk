# What the rules for scans work out from the config.

from warploci.formats.tables import require_columns
from warploci.scan.settings import (
    BY_ENVIRONMENT,
    MOST_TRAIT_TABLES,
    PAIR_TESTS,
    settings_of_test,
    shard_count,
    table_name,
)


def listed_traits(scan):
    traits = scan["traits"]
    return [] if traits == "all" else [traits] if isinstance(traits, str) else traits


def scan_columns(scan):
    named = [scan.get("environment"), settings["phenotypes"].get("id")]
    return [*listed_traits(scan), *scan["covariates"], *scan["factors"], *filter(None, named)]


def trait_tables(folder, traits):
    """Each trait's table by name, where the config lists few enough of them."""
    if 0 < len(traits) <= MOST_TRAIT_TABLES:
        return [f"{folder}/{table_name(trait)}" for trait in traits]
    return directory(folder)


def needs_genotypes(scan):
    return "predictors" not in scan or scan["relatedness"] != "none" or scan["pcs"] > 0


def scan_files(scan, test):
    """The inputs of a job that loads a scan's data, by the names that `load_inputs` knows."""
    columns = [scan[key] for key in ("traits", "covariates", "factors")]
    columns += [scan.get("environment")] * (test in BY_ENVIRONMENT)
    files = phenotype_inputs(columns, every=scan["traits"] == "all", key=f"{test}_columns")
    keys = ["markers", "predictors", *["pair_with"] * (test in PAIR_TESTS)]
    files |= {key: scan[key] for key in keys if key in scan}
    if needs_genotypes(scan):
        files |= {"cohort": COHORT, "calls": STORED_GENOTYPES}
    if scan["relatedness"] != "none" and "grm_markers" in settings["genotypes"]:
        files["grm_markers"] = settings["genotypes"]["grm_markers"]
    if scan["pcs"]:
        files["pca"] = "results/genotypes/pca.tsv"
    return files
