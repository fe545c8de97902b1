"""Thresholds from permuted traits that keep the null model's covariance.

Residuals are whitened, permuted and given their covariance back (Abney 2015, Genet Epidemiol 39:249). The
scan's own engine then tests them, as so many traits of one group at the null model's variance ratio.
"""

import logging
import threading
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from warploci.device.pipeline import Progress
from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.scan.hits import SIGNIFICANCE, TAIL, probabilities
from warploci.scan.inputs import Inputs
from warploci.scan.markers import MarkerScan
from warploci.scan.null_models import NullModel, null_models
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
        self._guard = threading.Lock()

    @property
    def threshold(self) -> float:
        """A null trait beats the k-th best of B permutations with chance k / (B + 1)."""
        return float(np.partition(self.tails, -self._rank)[-self._rank])

    def add(self, rows: Rows, tests: int = 0) -> None:
        with self._guard:
            kept = rows[TAIL] >= self.least_tail
            np.maximum.at(self.tails, rows["trait"][kept], rows[TAIL][kept])
            self.least_tail = max(self.least_tail, self.threshold)


def _scan(
    test: str, inputs: Inputs, null: NullModel, settings: ScanSettings, maxima: _Maxima, device: Device
) -> None:
    groups, numbers = [null.linear.group], {name: int(name) for name in null.linear.group.traits}
    if test not in PAIR_TESTS:
        scan = MarkerScan(
            test, inputs.tested, inputs.background, groups, numbers, settings, maxima, None, device
        )
        list(scan.run([null]))
        return
    from warploci.scan.pairs.run import scan_pairs

    only_best = replace(settings, report_p=float(probabilities(np.array(maxima.least_tail))), max_rows=1)
    for name, best in scan_pairs(
        inputs.tested, inputs.background, groups, only_best, device, nulls=[null], pair_with=inputs.pair_with
    ):
        tails = best.rows()[TAIL]
        maxima.add({TAIL: tails, "trait": np.full(len(tails), numbers[name])})


def _batches(null: NullModel, permutations: int) -> Iterator[range]:
    step = max(1, _VALUES_AT_ONCE // null.linear.multipliers.size)
    return (range(start, min(start + step, permutations)) for start in range(0, permutations, step))


def permutation_thresholds(
    test: str, inputs: Inputs, settings: ScanSettings, permutations: int, device: Device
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
    found: dict[str, float] = {}
    if settings.relatedness == "loco" and not is_exact(inputs.tested.shape[1], settings, device):
        settings = replace(
            settings, relatedness="all"
        )  # a shade stricter, for one solution in place of dozens
    # Only p-values near Bonferroni's threshold are worked out, unless the markers prove too few or too alike.
    floor_p = min(
        1, 1 / (count * min(count / 2, len(inputs.pair_with or ()) or count) if for_pairs else count / 10)
    )
    while groups:
        maxima = {name: _Maxima(permutations, floor_p) for group in groups for name in group.traits}
        progress = Progress("Permutations", len(maxima) * permutations * count)
        for null in null_models(
            inputs.tested, inputs.background, groups, settings, device, for_pairs=for_pairs
        ):
            for trait, name in enumerate(null.linear.group.traits):
                for numbers in _batches(null, permutations):
                    permuted = permuted_null(null, trait, settings.seed, numbers, name in binary)
                    _scan(test, inputs, permuted, settings, maxima[name], device)
                    progress.advance(len(numbers) * len(null.markers))
        found |= {name: each.threshold for name, each in maxima.items()}
        groups = [group for group in groups if floor_p < 1 and any(found[name] < 0 for name in group.traits)]
        floor_p = min(1, 30 * floor_p)
    tails = np.array([found[name] if found[name] >= 0 else np.nan for name in traits])
    if (tails < -np.log10(settings.report_p)).any():
        logger.warning(
            "%s: a threshold lies above `report_p`; raise that to find all the loci that pass", test
        )
    columns = {"threshold": probabilities(tails), "permutations": permutations, TAIL: tails}
    return pd.DataFrame({"trait": traits, "test": test} | columns)
