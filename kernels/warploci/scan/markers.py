"""Tests of one marker at a time: additive, dominance, and by environment."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, map_blocks
from warploci.scan.hits import TAIL
from warploci.scan.inputs import Inputs
from warploci.scan.least_squares import ALIASED, Sums, Tests, f_tests
from warploci.scan.linear import LinearModel
from warploci.scan.null_models import MixedModel, NullModel, null_models
from warploci.scan.records import TraitGroup
from warploci.scan.results import BestRows, Rows, finish, take
from warploci.scan.settings import ScanSettings
from warploci.scan.spectral import SpectralModel
from warploci.scan.tails import least_share

logger = logging.getLogger(__name__)

# Gets a trait's rows for some markers, in a worker thread. What it returns is yielded in order.
Encoder = Callable[[Rows], Any]


# Refitting raises a statistic by this factor's inverse only if the marker explains most of the trait.
_CANDIDATE_SHARE = 0.6


def with_heterozygotes(block: Block) -> list[Any]:
    """The centred dosage, and the centred nearness to one copy."""
    xp, additive, called = block.device.xp, block.dense(), ~block.absent()
    dominant = (1 - xp.abs(additive + (block.mean - 1)[:, None])) * called
    # Rounding must not make a constant look as if it varied.
    return [
        additive,
        xp.around(dominant - (dominant.sum(axis=1) / xp.maximum(block.called, 1))[:, None], 12) * called,
    ]


@dataclass(frozen=True)
class MarkerScan:
    """Scans `tested`, with relatedness from `background`.

    Rows have a column `marker1`, an index into `tested`, and hits also `trait`, an index into `traits`.
    With no `encode`, only hits are finished, which is far quicker for thousands of traits.
    """

    test: str  # gwas, dominance or gxe
    tested: Genotypes
    background: Genotypes
    groups: list[TraitGroup]
    traits: dict[str, int]
    settings: ScanSettings
    hits: BestRows
    encode: Encoder | None
    device: Device

    def run(self, nulls: Iterable[NullModel] | None = None) -> Iterator[tuple[str, Any]]:
        """Yield a trait and its next encoded rows. `nulls` stand in for the groups' own null models."""
        nulls = nulls or null_models(self.tested, self.background, self.groups, self.settings, self.device)
        for null in nulls:
            yield from self._scan(null.linear, null.mixed, null.markers)

    def _scan(
        self, model: LinearModel, mixed: MixedModel | None, markers: NDArray
    ) -> Iterator[tuple[str, Any]]:
        xp, names, width = self.device.xp, model.group.traits, model.multipliers.shape[1]
        tested = max(1, width - 1)

        def compute(block: Block, part: slice) -> list[tuple[str, Any]]:
            factors = with_heterozygotes(block) if self.test == "dominance" else None
            dropped = block.absent() if factors and model.drops_missing and block.missing_total else None
            sums, records = model.dense_sums(factors, dropped) if factors else model.marker_sums(block)
            shared = {
                "marker1": markers[part],
                "n": download(records),
                "effect_allele_frequency": download(block.mean)
                / (np.nan if self.tested.are_measurements else 2),
            }
            if mixed is None:
                return self._report(f_tests(sums, tested, xp), names, shared, model)
            rotated = mixed.rotate(block)
            if factors:
                rotated = xp.stack([rotated[:, 0], factors[1] @ mixed.rotation.values], axis=1)
            if isinstance(mixed, SpectralModel) and mixed.is_held:
                return self._report(
                    f_tests(mixed.at_held_ratio(sums, rotated), tested, xp), names, shared, model
                )
            if self.encode is None and len(sums.gram) == 1 and isinstance(mixed, SpectralModel):
                return self._refit_candidates(mixed, sums, rotated, shared)
            fits = (f_tests(mixed.refitted(sums, rotated, trait), tested, xp) for trait in range(len(names)))
            return [
                each
                for name, fit in zip(names, fits, strict=True)
                for each in self._report(fit, [name], shared, model)
            ]

        floats = (width + model.rank * model.drops_missing) * 4 * (len(names) + width + model.rank)
        floats += 4 * len(model.group.samples) * (self.test == "dominance")
        if mixed is not None:
            floats += 3 * mixed.rotation.values.shape[1] + 30 * width**2
            logger.debug(
                "Null heritabilities: %s",
                [round(mixed.heritability(n), 4) for n in range(min(len(names), 9))],
            )
        genotypes = self.tested.subset(markers=markers, samples=model.group.samples)
        for encoded in map_blocks(
            compute, genotypes, self.device, label=f"Scanning {names[0]}", floats_per_marker=floats
        ):
            yield from encoded

    def _refit_candidates(
        self, mixed: SpectralModel, sums: Sums, rotated: Any, shared: Rows
    ) -> list[tuple[str, Any]]:
        """With thousands of traits, refit the ratio only where the null model's comes near a hit."""
        xp, model = self.device.xp, mixed.linear
        testable = sums.gram[0, 0] > ALIASED * sums.sizes[0]
        least = _CANDIDATE_SHARE * least_share(self.hits.least_tail, 1, model.records)
        near = download((mixed.scores(sums, rotated) >= least) & testable)
        for trait, name in enumerate(model.group.traits):
            chosen = np.flatnonzero(near[trait])
            if len(chosen) or not trait:
                index = self.device.upload(chosen if len(chosen) else [0])
                fit = f_tests(mixed.refitted(sums.of_problems(index), rotated[index], trait), 1, xp)
                made = 0 if trait else int(testable.sum()) * len(near)
                self._report(fit, [name], take(shared, download(index)), model, made)
        return []

    def _report(
        self, tests: Tests, names: list[str], shared: Rows, model: LinearModel, made: int | None = None
    ) -> list[tuple[str, Any]]:
        xp, numbers = self.device.xp, np.array([self.traits[name] for name in names])
        made = int((tests.tested > 0).sum()) * len(names) if made is None else made
        if self.encode is None:
            share = least_share(self.hits.least_tail, 1, model.records)
            chosen = xp.nonzero(tests.explained >= share / (1 - share + 1e-300) * tests.residual)
            rows, (trait, marker) = self._finish(tests, chosen, model), map(download, chosen)
        else:
            whole = self._finish(tests, None, model)
            trait, marker = np.nonzero(whole[TAIL] >= self.hits.least_tail)
            rows = take(whole, (trait, marker))
        self.hits.add(rows | {"trait": numbers[trait], "marker1": shared["marker1"][marker]}, made)
        return (
            []
            if self.encode is None
            else [(name, self.encode(shared | take(whole, n))) for n, name in enumerate(names)]
        )

    def _finish(self, tests: Tests, chosen: Any, model: LinearModel) -> Rows:
        width, unit = model.multipliers.shape[1], 1 if self.test == "dominance" else self.tested.unit
        rows = finish(tests, chosen, self.device.xp, joint=width > 1)
        for name in ("beta", "standard_error"):  # with several environments there is no one effect
            rows[name] = rows[name] / unit if width <= 2 else np.full_like(rows[name], np.nan)
        return rows


def scan_single_markers(
    test: str,
    inputs: Inputs,
    groups: list[TraitGroup],
    traits: dict[str, int],
    settings: ScanSettings,
    hits: BestRows,
    encode: Encoder | None,
    device: Device,
) -> Iterator[tuple[str, Any]]:
    """Yield each trait with its next encoded rows."""
    if test == "dominance" and inputs.tested.are_measurements:
        raise InputError(
            inputs.tested.source, "holds no genotypes to be dominant", "Remove the test dominance."
        )
    for is_binary in (False, True):
        if own := [group for group in groups if group.is_binary == is_binary]:
            scan: Any = MarkerScan
            if is_binary:
                from warploci.scan.binary.markers import BinaryScan

                scan = BinaryScan
            yield from scan(
                test, inputs.tested, inputs.background, own, traits, settings, hits, encode, device
            ).run()
