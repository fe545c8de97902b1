"""One test of one scan, from files to files."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyarrow import feather

from warploci.device.select import use
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.results import encode_rows
from warploci.scan.api import best_of_pairs, cpu_seconds, run_test, trait_groups
from warploci.scan.inputs import load_inputs
from warploci.scan.pairs.store import WHOLE, Share, job_key
from warploci.scan.settings import PAIR_TESTS, table_name
from warploci.scan.tables import Table


def _encode(table: Table) -> tuple[list[str], bytes]:
    return list(table), encode_rows(list(table.values()), compress=True)


def _share(output: StrPath, files: Mapping[str, Any], settings: list[Any], shard: int, shards: int) -> Share:
    """The checkpoint is no declared output, as Snakemake would delete it when the job is killed."""
    paths = [path for each in files.values() for path in (each if isinstance(each, list) else [each]) if path]
    key = job_key(paths, *settings, shard, shards)
    return Share(shard, shards, Path(output).with_name(f".{Path(output).name}.checkpoint"), key)


def run_shard(
    test: str,
    files: Mapping[str, Any],
    phenotypes: Mapping[str, Any],
    settings: Mapping[str, Any],
    folder: StrPath,
    shard: int,
    shards: int,
    *,
    device: str,
    threads: int,
) -> None:
    """Test one part of the pairs, counted from 0. The finished checkpoint becomes `folder`."""
    inputs, chosen = load_inputs(files, phenotypes, settings)
    groups, share = (
        trait_groups(test, inputs, chosen),
        _share(folder, files, [phenotypes, settings], shard, shards),
    )
    traits = sum(len(group.traits) for group in groups)
    with use(device, threads, cpu_seconds(test, inputs, traits, chosen, shards)) as held:
        for _ in best_of_pairs(inputs, groups, chosen, held, share):
            pass
    shutil.rmtree(folder, ignore_errors=True)
    shutil.move(str(share.checkpoint), folder)


def run_scan(
    test: str,
    files: Mapping[str, Any],
    phenotypes: Mapping[str, Any],
    settings: Mapping[str, Any],
    hits: StrPath,
    *,
    device: str,
    threads: int,
    shards: Sequence[StrPath] = (),
) -> None:
    """Write a table for each trait to the folder named `test`, beside the folder of `hits`.

    With `shards` from `run_shard`, their pairs are merged and none is tested.
    """
    inputs, chosen = load_inputs(files, phenotypes, settings)
    share = _share(hits, files, [phenotypes, settings], 0, 1) if test in PAIR_TESTS and not shards else WHOLE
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

        found = run_test(test, inputs, chosen, _encode, write, device, threads, share=share, shards=shards)
        feather.write_feather(found, finishing.enter_context(atomic_path(hits)))
    if share.checkpoint:
        shutil.rmtree(share.checkpoint)
