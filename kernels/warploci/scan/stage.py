"""One test of one scan, from files to files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyarrow import feather

from warploci.device.select import use
from warploci.formats.checkpoints import checkpoint_beside, job_key
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.results import encode_rows
from warploci.scan.api import best_of_pairs, cpu_seconds, run_test, trait_groups
from warploci.scan.done import model_forms
from warploci.scan.inputs import input_paths, load_inputs
from warploci.scan.pairs.store import Share, keep_shard
from warploci.scan.settings import table_name
from warploci.scan.tables import Table


def _encode(table: Table) -> tuple[list[str], bytes]:
    return list(table), encode_rows(list(table.values()), compress=True)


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
    """Test one part of the pairs, counted from 0."""
    inputs, chosen = load_inputs(files, phenotypes, settings)
    groups = trait_groups(test, inputs, chosen)
    traits = [name for group in groups for name in group.traits]
    key = job_key(__name__, input_paths(files, phenotypes), test, phenotypes, settings, shard, shards)
    with (
        checkpoint_beside(folder, key) as checkpoint,
        use(device, threads, cpu_seconds(test, inputs, len(traits), chosen, shards)) as held,
    ):
        checkpoint.depend_on(model_forms(groups, chosen, held))
        share = Share(shard, shards, checkpoint.part)
        for _ in best_of_pairs(inputs, groups, chosen, held, share):
            pass
        keep_shard(share, traits, folder)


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
    key = job_key(__name__, input_paths(files, phenotypes), test, phenotypes, settings)
    folder = Path(hits).parent.parent / test
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.tsv.gz"):
        stale.unlink()
    with checkpoint_beside(hits, key) as checkpoint, ExitStack() as finishing:

        def write(trait: str, part: tuple[list[str], bytes]) -> None:
            with checkpoint.growing_file(table_name(trait)).open("ab") as file:
                if not file.tell():
                    file.write(encode_rows([[name] for name in part[0]], compress=True))
                file.write(part[1])

        found = run_test(
            test, inputs, chosen, _encode, write, device, threads, checkpoint=checkpoint, shards=shards
        )
        feather.write_feather(found, finishing.enter_context(atomic_path(hits)))
        for name in checkpoint.growing_files:
            checkpoint.hand_over(name, finishing.enter_context(atomic_path(folder / name)))
