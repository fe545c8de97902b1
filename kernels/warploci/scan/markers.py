"""Tests of one marker at a time: additive, dominance, and by environment."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device, download
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, map_blocks, read_block
from warploci.scan.done import Done
from warploci.scan.hits import TAIL
from warploci.scan.inputs import Inputs
from warploci.scan.least_squares import ALIASED, Sums, Tests, explaining, f_tests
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
_FEW_TRAITS = 32


class Outcome(NamedTuple):
    """Of so many `tests`: the rows that may be hits, and each trait's encoded rows."""

    hits: Rows
    tests: int
    encoded: list[tuple[str, Any]]


class Step(NamedTuple):
    """The outcomes for the next `length` of a null model's `markers`. `trait` is its last."""

    trait: str
    markers: NDArray[np.intp]
    length: int
    outcomes: list[Outcome]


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
class SingleMarkerScan:
    """Scans `tested`, with relatedness from `background`.

    Rows have a column `marker1`, an index into `tested`, and hits also `trait`, an index into `traits`.
    With no `encode`, only hits are finished, which is far quicker for thousands of traits.
    It begins after what is `done`. The caller adds each step to that, and to `hits`.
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
    done: Done = field(default_factory=Done)


class MarkerScan(SingleMarkerScan):
    """For quantitative traits."""

    def run(self) -> Iterator[Step]:
        for null in null_models(
            self.tested, self.background, self.groups, self.settings, self.device, done=self.done
        ):
            yield from self.with_null(null, self.done.count(null.linear.group.traits[-1], null.markers))

    def with_null(self, null: NullModel, start: int) -> Iterator[Step]:
        """From its marker number `start` on."""
        markers, model, mixed = null.markers[start:], null.linear, null.mixed
        if not len(markers):
            return
        names, width = model.group.traits, model.multipliers.shape[1]
        genotypes = self.tested.subset(markers=markers, samples=model.group.samples)

        def compute(block: Block, part: slice) -> list[Outcome]:
            if not (model.drops_missing and block.missing_total and len(names) > _FEW_TRAITS):
                return self._test_block(block, markers[part], model, mixed)
            # Dropping calls needs room for every trait times every covariate, so fewer markers at a time.
            pieces = np.array_split(np.arange(part.start, part.stop), min(model.rank, len(block)))
            blocks = ((read_block(genotypes, piece, self.device), markers[piece]) for piece in pieces)
            return [each for block, own in blocks for each in self._test_block(block, own, model, mixed)]

        dropping = model.rank * model.drops_missing * (min(len(names), _FEW_TRAITS) + model.rank)
        floats = 4 * (dropping + width * (2 * len(names) + width + model.rank))
        floats += 4 * len(model.group.samples) * (self.test == "dominance")
        if mixed is not None:
            floats += 3 * mixed.rotation.values.shape[1] + 30 * width**2
            logger.debug("%s: heritability %.4f under the null model", names[0], mixed.heritability(0))
        yield from map_blocks(
            lambda block, part: Step(names[-1], null.markers, len(block), compute(block, part)),
            genotypes,
            self.device,
            label=f"Scanning {names[0]}",
            floats_per_marker=floats,
            only_times_columns=self.test != "dominance",
        )

    def _test_block(
        self, block: Block, markers: NDArray, model: LinearModel, mixed: MixedModel | None
    ) -> list[Outcome]:
        factors, names = with_heterozygotes(block) if self.test == "dominance" else None, model.group.traits
        dropped = block.absent() if factors and model.drops_missing and block.missing_total else None
        sums, records = model.dense_sums(factors, dropped) if factors else model.marker_sums(block)
        frequency = download(block.mean) / (np.nan if self.tested.are_measurements else 2)
        shared = {"marker1": markers, "n": download(records), "effect_allele_frequency": frequency}
        if mixed is None:
            return self._report(sums, names, shared, model)
        rotated = mixed.rotate(block)
        if factors:
            rotated = self.device.xp.stack([rotated[:, 0], factors[1] @ mixed.rotation.values], axis=1)
        if isinstance(mixed, SpectralModel) and mixed.is_held:
            return self._report(mixed.at_held_ratio(sums, rotated), names, shared, model)
        if self.encode is None and len(sums.gram) == 1 and isinstance(mixed, SpectralModel):
            return self._refit_candidates(mixed, sums, rotated, shared)
        outcomes = []
        for trait, name in enumerate(names):
            outcomes += self._report(mixed.refitted(sums, rotated, trait), [name], shared, model)
        return outcomes

    def _refit_candidates(
        self, mixed: SpectralModel, sums: Sums, rotated: Any, shared: Rows
    ) -> list[Outcome]:
        """With thousands of traits, refit the ratio only where the null model's comes near a hit."""
        model, outcomes = mixed.linear, []
        testable = sums.gram[0, 0] > ALIASED * sums.sizes[0]
        least = _CANDIDATE_SHARE * least_share(self.hits.least_tail, 1, model.records)
        near = download((mixed.scores(sums, rotated) >= least) & testable)
        for trait, name in enumerate(model.group.traits):
            chosen = np.flatnonzero(near[trait])
            if len(chosen) or not trait:
                index = self.device.upload(chosen if len(chosen) else [0])
                fit = mixed.refitted(sums.of_problems(index), rotated[index], trait)
                made = 0 if trait else int(testable.sum()) * len(near)
                outcomes += self._report(fit, [name], take(shared, download(index)), model, made)
        return outcomes

    def _report(
        self, sums: Sums, names: list[str], shared: Rows, model: LinearModel, made: int | None = None
    ) -> list[Outcome]:
        """As the outcome of `made` tests, or else of all that could be made."""
        xp, tested = self.device.xp, max(1, model.multipliers.shape[1] - 1)
        if made is None:
            made = int((f_tests(sums.of_trait(0), tested, xp).tested > 0).sum()) * len(names)
        if self.encode is None:
            chosen = explaining(sums, least_share(self.hits.least_tail, 1, model.records), xp)
            rows = take(self._finish(f_tests(sums.of_cells(*chosen, xp), tested, xp), model), 0)
            (trait, marker), encoded = map(download, chosen), []
        else:
            whole = self._finish(f_tests(sums, tested, xp), model)
            trait, marker = np.nonzero(whole[TAIL] >= self.hits.least_tail)
            rows = take(whole, (trait, marker))
            encoded = [(name, self.encode(shared | take(whole, n))) for n, name in enumerate(names)]
        numbers = np.array([self.traits[names[n]] for n in trait], np.intp)
        return [Outcome(rows | {"trait": numbers, "marker1": shared["marker1"][marker]}, made, encoded)]

    def _finish(self, tests: Tests, model: LinearModel) -> Rows:
        width, unit = model.multipliers.shape[1], 1 if self.test == "dominance" else self.tested.unit
        rows = finish(tests, joint=width > 1)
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
    done: Done,
) -> Iterator[Step]:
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
                test, inputs.tested, inputs.background, own, traits, settings, hits, encode, device, done
            ).run()
