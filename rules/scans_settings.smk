# What the rules for scans work out from the config.

from warploci.formats.tables import require_columns
from warploci.scan.settings import MOST_TRAIT_TABLES, settings_of_test, table_name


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
