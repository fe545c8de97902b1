"""One test of one scan, from files to files."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import feather

from warploci.formats.cohort import load_cohort
from warploci.formats.genotype_files import only_listed
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.results import encode_rows
from warploci.scan.api import Inputs, run_test
from warploci.scan.settings import ScanSettings, table_name
from warploci.scan.tables import Table


def _encode(table: Table) -> tuple[list[str], bytes]:
    return list(table), encode_rows(list(table.values()), compress=True)


def run_scan(
    test: str,
    files: Mapping[str, Any],
    phenotypes: Mapping[str, Any],
    settings: Mapping[str, Any],
    hits: StrPath,
    *,
    device: str,
    threads: int,
) -> None:
    """Write a table for each trait to the folder named `test`, beside the folder of `hits`.

    `files` holds the `cohort`, and may hold `markers`, `grm_markers` and `pca`.
    """
    cohort, settings = load_cohort(files["cohort"]), dict(settings)
    count = settings.pop("pcs", 0)
    components = pd.read_table(files["pca"]).iloc[:, 1 : count + 1].to_numpy(float) if count else None
    tested, background = (only_listed(cohort, files.get(name)) for name in ("markers", "grm_markers"))
    inputs = Inputs(tested, background, read_phenotypes(**phenotypes), components)
    folder = Path(hits).parent.parent / test
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.tsv.gz"):
        stale.unlink()
    partials: dict[str, Path] = {}
    with ExitStack() as finishing:

        def write(trait: str, part: tuple[list[str], bytes]) -> None:
            if trait not in partials:
                partials[trait] = finishing.enter_context(atomic_path(folder / table_name(trait)))
                partials[trait].write_bytes(encode_rows([[name] for name in part[0]], compress=True))
            with partials[trait].open("ab") as file:
                file.write(part[1])

        found = run_test(test, inputs, ScanSettings(**settings), _encode, write, device, threads)
        feather.write_feather(found, finishing.enter_context(atomic_path(hits)))
