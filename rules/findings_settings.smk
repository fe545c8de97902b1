# What the rules for findings work out from the config.

from warploci.scan.settings import check_permutations


def of_all_tests(name):
    """The inputs and the settings of a job that loads the data of all of a scan's tests."""
    scan, files, merged = settings["scans"][name], {}, {}
    for test in scan["tests"]:
        files |= scan_files(scan, test)
        merged |= settings_of_test(test, name, settings, CONFIG_FILE)
    return files | {"parts": [f"results/scans/{name}/parts/{test}.arrow" for test in scan["tests"]]}, merged


def findings_files(name):
    """The tables for users, and the copies that the pictures are drawn from."""
    scan, folder = settings["scans"][name], f"results/scans/{name}"
    tables = ["loci"] + ["thresholds"] * bool(scan["permutations"])
    tables += ["joint_effects", "joint_variance"] * scan["joint_model"]
    return (
        {table: f"{folder}/{table}.tsv" for table in tables},
        {f"{table}_part": f"{folder}/parts/{table}.arrow" for table in tables if table != "joint_variance"},
    )


def marker_tables(name):
    scan = settings["scans"][name]
    folders = [f"results/scans/{name}/{test}" for test in scan["tests"] if test not in PAIR_TESTS]
    tables = [trait_tables(folder, listed_traits(scan)) for folder in folders]
    return [path for each in tables for path in (each if isinstance(each, list) else [str(each)])]
