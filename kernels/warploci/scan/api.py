"""Running one kind of test, for the workflow and for Python."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, use
from warploci.errors import InputError, suggest
from warploci.formats.checkpoints import Checkpoint
from warploci.formats.genotypes import Genotypes
from warploci.formats.output import StrPath
from warploci.formats.predictors import as_predictors
from warploci.genotypes.costs import Shape
from warploci.mixed.records import FrameRecords
from warploci.scan.costs import Traits, of_test
from warploci.scan.done import Done, model_forms
from warploci.scan.hits import TAIL, adjusted
from warploci.scan.inputs import Inputs
from warploci.scan.markers import Step, scan_single_markers
from warploci.scan.pairs.store import Share, merged
from warploci.scan.records import TraitGroup, group_traits
from warploci.scan.results import BestRows, take
from warploci.scan.settings import BY_ENVIRONMENT, MOST_TRAIT_TABLES, PAIR_TESTS, TESTS, ScanSettings
from warploci.scan.tables import Table, Tables

logger = logging.getLogger(__name__)

_ROWS_A_PART = 1 << 16


def cpu_seconds(test: str, inputs: Inputs, traits: int, settings: ScanSettings, shards: int = 1) -> float:
    """Roughly what a test takes on one core."""
    background = inputs.tested if inputs.background is None else inputs.background
    cohort, tested = (Shape(*each.shape, each.hard_calls) for each in (background, inputs.tested))
    return (
        of_test(test, cohort, tested, Traits(traits), settings, len(inputs.pair_with or ()))
        .share(shards)
        .cpu_seconds
    )


def trait_groups(test: str, inputs: Inputs, settings: ScanSettings) -> list[TraitGroup]:
    return group_traits(inputs.records, inputs.tested, settings, test in BY_ENVIRONMENT, inputs.components)


def best_of_pairs(
    inputs: Inputs, groups: list[TraitGroup], settings: ScanSettings, device: Device, share: Share
) -> Iterator[tuple[str, BestRows]]:
    from warploci.scan.pairs.run import scan_pairs  # only then are its kernels loaded

    return scan_pairs(
        inputs.tested, inputs.background, groups, settings, device, pair_with=inputs.pair_with, share=share
    )


def _take_steps(
    scan: Callable[[Done], Iterator[Step]],
    hits: BestRows,
    write: Callable[[str, Any], None],
    checkpoint: Checkpoint,
) -> None:
    """Hits are added here and not by the workers, so that those which are saved match the tables."""
    saved = checkpoint.load()
    done = Done(saved.about["done"] if saved else {})
    if saved:
        hits.restore(saved)
    with checkpoint.keeping(lambda: hits.saved(done=done.counts)):
        for step in scan(done):
            with checkpoint.step():
                for outcome in step.outcomes:
                    hits.add(outcome.hits, outcome.tests)
                    for name, encoded in outcome.encoded:
                        write(name, encoded)
                done.add(step.trait, step.markers, step.length)


def run_test(
    test: str,
    inputs: Inputs,
    settings: ScanSettings,
    encode: Callable[[Table], Any],
    write: Callable[[str, Any], None],
    device: str | Device,
    threads: int | None,
    *,
    checkpoint: Checkpoint | None = None,
    shards: Sequence[StrPath] = (),
) -> pa.Table:
    """Pass each trait's table, part by part, through `encode` (in a worker) to `write` (in order).

    Returns the hits. Pairs come from the finished `shards`, if there are any.
    """
    groups = trait_groups(test, inputs, settings)
    traits = {name: n for n, name in enumerate(sorted(name for group in groups for name in group.traits))}
    tables, hits = Tables(inputs.tested), BestRows(settings.report_p, settings.max_rows, ("trait", "marker1"))
    with_tables = len(traits) <= MOST_TRAIT_TABLES
    with use(device, threads, cpu_seconds(test, inputs, len(traits), settings)) as chosen:
        checkpoint = checkpoint or Checkpoint()
        checkpoint.depend_on(model_forms(groups, settings, chosen))
        if test in PAIR_TESTS:
            for name, best in (
                merged(shards, traits, settings)
                if shards
                else best_of_pairs(inputs, groups, settings, chosen, Share(checkpoint_of=checkpoint.part))
            ):
                rows = best.rows()
                hits.add(rows | {"trait": np.full(len(rows[TAIL]), traits[name])}, best.tests)
                hits.was_cut |= best.was_cut
                if with_tables:
                    starts = range(0, max(len(rows[TAIL]), 1), _ROWS_A_PART)
                    parts = (tables.of_pairs(take(rows, slice(at, at + _ROWS_A_PART))) for at in starts)
                    for part in map_batches(
                        encode, parts, Device(chosen.threads), label="Writing", total=len(starts)
                    ):
                        write(name, part)
        else:
            encoder = (lambda rows: encode(tables.of_markers(rows))) if with_tables else None
            scan = partial(scan_single_markers, test, inputs, groups, traits, settings, hits, encoder, chosen)
            _take_steps(scan, hits, write, checkpoint)
    rows = hits.rows()
    if hits.was_cut:
        logger.warning(
            "%s: cut to the best %d rows, down to p = %.3g; raise `max_rows` for more",
            test,
            settings.max_rows,
            10 ** -rows[TAIL][-1],
        )
    return tables.of_hits(test, list(traits), rows, hits.tests)


@dataclass(frozen=True)
class ScanResults:
    """`tables`[test][trait] and `hits`, with the columns of the workflow's files.

    The rest is what `scan_findings` and `plot_scan` go on from.
    """

    tables: dict[str, dict[str, pd.DataFrame]]
    hits: pd.DataFrame
    inputs: Inputs = field(repr=False)
    settings: ScanSettings = field(repr=False)
    parts: Sequence[pa.Table] = field(repr=False)


def _in_memory(
    test: str, inputs: Inputs, settings: ScanSettings, device: str | Device, threads: int | None
) -> tuple[dict[str, pd.DataFrame], pa.Table]:
    parts: dict[str, list[pa.Table]] = defaultdict(list)
    hits = run_test(
        test, inputs, settings, pa.table, lambda name, part: parts[name].append(part), device, threads
    )
    return {name: pa.concat_tables(each).to_pandas() for name, each in parts.items()}, hits


def scan_markers(
    genotypes: Genotypes | None,
    records: pd.DataFrame,
    *,
    tests: Sequence[str] | str = ("gwas",),
    id: str | None = None,
    markers: Sequence[str] | None = None,
    pair_with: Sequence[str] | None = None,
    predictors: pd.DataFrame | None = None,
    device: str | Device = "auto",
    threads: int | None = None,
    **settings: Any,
) -> ScanResults:
    """Test markers, markers by environment, or pairs of markers.

    Parameters
    ----------
    genotypes
        Best after `quality_control`. Relatedness comes from all of them.
    records
        Traits, covariates and the environment, with the sample IDs in the column `id` (IID, sample or id).
    tests
        Any of "gwas", "dominance", "gxe", "epistasis" and "epistasis_gxe".
    markers
        Test only the markers of these names.
    pair_with
        Test only the pairs that hold a marker of these names.
    predictors
        Measurements to test in place of the genotypes: a row for each sample, with the same ID column.
        Without relatedness, `genotypes` may then be None.
    settings
        The other keys of a scan in the config, such as `traits`, `covariates` and `relatedness`.
    """
    chosen, tests = ScanSettings(**settings), [tests] if isinstance(tests, str) else tests
    for test in set(tests).difference(TESTS):
        raise InputError("The scan", f"there is no test {test!r}", suggest(test, TESTS))
    measured = None if predictors is None else as_predictors(FrameRecords(predictors, id), "The predictors")
    if (cohort := genotypes or measured) is None or (genotypes is None and chosen.relatedness != "none"):
        raise InputError("The scan", "has no genotypes", "Give some, or predictors and `relatedness='none'`.")
    inputs = Inputs(
        cohort,
        cohort.autosomal(),
        FrameRecords(records, id),
        None,
        None if pair_with is None else frozenset([pair_with] if isinstance(pair_with, str) else pair_with),
    )
    if genotypes is not None and measured is not None:
        inputs = inputs.with_predictors(measured)
    if markers is not None:
        inputs = replace(inputs, tested=inputs.tested.named(markers, "The list of markers"))
    tables, hits = zip(*(_in_memory(test, inputs, chosen, device, threads) for test in tests), strict=True)
    together = pa.table(adjusted(hits, chosen.max_rows)).to_pandas()
    return ScanResults(dict(zip(tests, tables, strict=True)), together, inputs, chosen, hits)
