"""Thresholds from permuted traits that keep the null model's covariance.

Residuals are whitened, permuted and given their covariance back (Abney 2015, Genet Epidemiol 39:249). The
scan's own engine then tests them, as so many traits of one group at the null model's variance ratio.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from warploci.device.pipeline import Progress
from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.formats.checkpoints import Checkpoint, Saved
from warploci.scan.done import Done, model_forms
from warploci.scan.hits import SIGNIFICANCE, TAIL, probabilities
from warploci.scan.inputs import Inputs
from warploci.scan.markers import MarkerScan
from warploci.scan.null_models import NullModel, null_models
from warploci.scan.pairs.store import Share
from warploci.scan.records import TraitGroup, group_traits
from warploci.scan.relatedness import is_exact
from warploci.scan.results import BestRows, Rows
from warploci.scan.settings import BY_ENVIRONMENT, PAIR_TESTS, ScanSettings, check_permutations

logger = logging.getLogger(__name__)

MOST_PERMUTED_SCANS = 1_000_000  # traits times permutations
_VALUES_AT_ONCE = 1 << 23
_FEWEST_ALIKE = 8  # samples with as many records, for them to change places whole


def exchangeable(group: TraitGroup) -> list[NDArray[np.intp]]:
    """Tables of records whose rows may change places: the samples with as many records, by environment."""
    sizes = np.bincount(group.owner)
    sizes = np.where(np.bincount(sizes)[sizes] < _FEWEST_ALIKE, 1, sizes)[group.owner]
    order = np.lexsort([group.owner if group.environment is None else group.environment, group.owner])
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]


def trait_seeds(seed: int, trait: str) -> list[int]:
    """By its name, so that it does not matter which other traits are scanned."""
    return [seed, zlib.crc32(trait.encode())]


def _shuffled(values: NDArray, group: TraitGroup, seed: list[int], numbers: range) -> NDArray[np.float64]:
    """Each permutation depends on its number alone, so that it is the same for every chromosome."""
    out, tables = np.empty((len(numbers), len(values))), exchangeable(group)
    for row, number in zip(out, numbers, strict=True):
        random = np.random.default_rng([*seed, number])
        for table in tables:
            row[table] = values[table[random.permutation(len(table))]]
    return out.T


def permuted_null(null: NullModel, trait: int, seed: int, numbers: range, is_binary: bool) -> NullModel:
    """The model of one trait, with its permutations as the traits. They are named by their `numbers`."""
    markers, linear, mixed = null
    white, basis, upload = linear.residuals[:, trait], linear.basis, linear.device.upload
    if mixed is not None:
        white = download(mixed.covariance_power(upload(white[:, None]), trait, -0.5))[:, 0]
    seeds = trait_seeds(seed, linear.group.traits[trait])
    if is_binary:  # its own tests correct for skew, so only their correlation is to be learnt here
        white = ndtri((np.argsort(np.argsort(white.round(9), kind="stable")) + 0.5) / len(white))
    values, names = _shuffled(white, linear.group, seeds, numbers), list(map(str, numbers))
    values -= basis @ (basis.T @ values)
    if mixed is None:
        return NullModel(markers, linear.with_residuals(names, values, basis), None)
    permuted = linear.with_residuals(
        names, download(mixed.covariance_power(upload(values), trait, 0.5)), basis
    )
    return NullModel(markers, permuted, mixed.held_at(trait, permuted))


class _Maxima(BestRows):
    """The best -log10 p of each permutation, as far as it could be among the best 5% of them."""

    def __init__(self, permutations: int, floor_p: float) -> None:
        super().__init__(floor_p, 1, ())
        self.tails, self._rank = np.full(permutations, -np.inf), int(SIGNIFICANCE * (permutations + 1) + 1e-9)

    @property
    def threshold(self) -> float:
        """A null trait beats the k-th best of B permutations with chance k / (B + 1)."""
        return float(np.partition(self.tails, -self._rank)[-self._rank])

    def add(self, rows: Rows, tests: int = 0) -> None:
        kept = rows[TAIL] >= self.least_tail
        np.maximum.at(self.tails, rows["trait"][kept], rows[TAIL][kept])
        self.raise_floor()

    def raise_floor(self) -> None:
        self.least_tail = max(self.least_tail, self.threshold)


class _Round:
    """One pass over the permutations of some traits, for p-values up to `floor_p`."""

    def __init__(self, groups: list[TraitGroup], permutations: int, floor_p: float) -> None:
        self.groups, self.floor_p, self.done = groups, floor_p, Done(times=permutations)
        self.maxima = {name: _Maxima(permutations, floor_p) for group in groups for name in group.traits}

    def saved(self, found: dict[str, float]) -> Saved:
        about = {"found": found, "floor_p": self.floor_p, "done": self.done.counts}
        return Saved(about, {"tails": np.array([each.tails for each in self.maxima.values()])})

    def restore(self, saved: Saved) -> None:
        self.done.counts.update(saved.about["done"])
        for maxima, tails in zip(self.maxima.values(), saved.arrays["tails"], strict=True):
            maxima.tails = tails
            maxima.raise_floor()


def _scan(
    test: str,
    inputs: Inputs,
    null: NullModel,
    settings: ScanSettings,
    maxima: _Maxima,
    tests_made: int,
    checkpoint_of: Callable[[str], Checkpoint],
) -> Iterator[tuple[list[Rows], int]]:
    """Yield rows for `maxima`, with the markers that they finish times the permutations."""
    groups, numbers = [null.linear.group], {name: int(name) for name in null.linear.group.traits}
    tested, background, device = inputs.tested, inputs.background, null.linear.device
    if test not in PAIR_TESTS:
        scan = MarkerScan(test, tested, background, groups, numbers, settings, maxima, None, device)
        for step in scan.with_null(null, tests_made // len(numbers)):
            yield [outcome.hits for outcome in step.outcomes], step.length * len(numbers)
        return
    from warploci.scan.pairs.run import scan_pairs

    only_best = replace(settings, report_p=float(probabilities(np.array(maxima.least_tail))), max_rows=1)
    share = Share(checkpoint_of=checkpoint_of)
    for name, best in scan_pairs(
        tested, background, groups, only_best, device, nulls=[null], pair_with=inputs.pair_with, share=share
    ):
        tails = best.rows()[TAIL]
        yield [{TAIL: tails, "trait": np.full(len(tails), numbers[name])}], len(null.markers)


def _batches(null: NullModel, done: Done, trait: str, for_pairs: bool) -> Iterator[tuple[range, int]]:
    """The permutations that are left, with the tests that each batch of them has had."""
    step, made = max(1, _VALUES_AT_ONCE // null.linear.multipliers.size), done.count(trait, null.markers)
    whole = made // len(null.markers)
    if whole < done.times:
        for start in range(whole if for_pairs else whole - whole % step, done.times, step):
            yield range(start, min(start + step, done.times)), max(made - start * len(null.markers), 0)


def _go_through(
    current: _Round,
    test: str,
    inputs: Inputs,
    settings: ScanSettings,
    binary: set[str],
    device: Device,
    checkpoint: Checkpoint,
) -> None:
    done, for_pairs = current.done, test in PAIR_TESTS
    progress = Progress("Permutations", len(current.maxima) * done.times * inputs.tested.shape[0])
    for null in null_models(
        inputs.tested, inputs.background, current.groups, settings, device, for_pairs=for_pairs, done=done
    ):
        for trait, name in enumerate(null.linear.group.traits):
            maxima = current.maxima[name]
            checkpoint_of = partial(checkpoint.part, "pairs", name, current.floor_p)
            for numbers, made in _batches(null, done, name, for_pairs):
                permuted = permuted_null(null, trait, settings.seed, numbers, name in binary)
                for found, tests in _scan(test, inputs, permuted, settings, maxima, made, checkpoint_of):
                    with checkpoint.step():
                        for rows in found:
                            maxima.add(rows)
                        done.add(name, null.markers, tests)
                    progress.advance(tests)


def permutation_thresholds(
    test: str,
    inputs: Inputs,
    settings: ScanSettings,
    permutations: int,
    device: Device,
    checkpoint: Checkpoint,
) -> pd.DataFrame:
    """For each trait, the p-value that the test's best marker or pair beats by chance 5% of the time."""
    check_permutations(permutations, "The scan", "permutations")
    groups = group_traits(inputs.records, inputs.tested, settings, test in BY_ENVIRONMENT, inputs.components)
    binary = {group.traits[0] for group in groups if group.is_binary}
    groups = [replace(group, is_binary=False) for group in groups]
    traits = sorted(name for group in groups for name in group.traits)
    if len(traits) * permutations > MOST_PERMUTED_SCANS:
        problem = f"{len(traits):,} traits would need over {MOST_PERMUTED_SCANS:,} permuted scans"
        raise InputError("The scan", problem, "Ask for fewer, or use the hits' `fdr`.", "permutations")
    count, for_pairs = inputs.tested.shape[0], test in PAIR_TESTS
    if settings.relatedness == "loco" and not is_exact(inputs.tested.shape[1], settings, device):
        settings = replace(
            settings, relatedness="all"
        )  # a shade stricter, for one solution in place of dozens
    # Only p-values near Bonferroni's threshold are worked out, unless the markers prove too few or too alike.
    floor_p = min(
        1, 1 / (count * min(count / 2, len(inputs.pair_with or ()) or count) if for_pairs else count / 10)
    )
    checkpoint.depend_on(settings.relatedness, model_forms(groups, settings, device))
    found: dict[str, float] = {}
    if saved := checkpoint.load():
        found, floor_p = saved.about["found"], saved.about["floor_p"]
    while groups := [group for group in groups if any(found.get(name, -1) < 0 for name in group.traits)]:
        current = _Round(groups, permutations, floor_p)
        if saved:
            current.restore(saved)
        with checkpoint.keeping(partial(current.saved, found)):
            _go_through(current, test, inputs, settings, binary, device, checkpoint)
        found = found | {name: each.threshold for name, each in current.maxima.items()}
        if floor_p == 1:
            break
        saved, floor_p = None, min(1, 30 * floor_p)
    tails = np.array([found[name] if found[name] >= 0 else np.nan for name in traits])
    if (tails < -np.log10(settings.report_p)).any():
        logger.warning(
            "%s: a threshold lies above `report_p`; raise that to find all the loci that pass", test
        )
    columns = {"threshold": probabilities(tails), "permutations": permutations, TAIL: tails}
    return pd.DataFrame({"trait": traits, "test": test} | columns)
