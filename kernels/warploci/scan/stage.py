"""One test of one scan, from files to files."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyarrow import feather

from warploci.formats.output import StrPath, atomic_path
from warploci.formats.results import encode_rows
from warploci.scan.api import run_test
from warploci.scan.inputs import load_inputs
from warploci.scan.settings import table_name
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
    """Write a table for each trait to the folder named `test`, beside the folder of `hits`."""
    inputs, chosen = load_inputs(files, phenotypes, settings)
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

        found = run_test(test, inputs, chosen, _encode, write, device, threads)
        feather.write_feather(found, finishing.enter_context(atomic_path(hits)))
