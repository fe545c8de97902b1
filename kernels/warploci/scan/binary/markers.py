"""Tests of one marker at a time for binary traits. `beta` is the log odds ratio."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download
from warploci.genotypes.blocks import Block, map_blocks
from warploci.scan.binary.null import LogisticNull
from warploci.scan.binary.scores import Design, LinearScores, Scores, score_models
from warploci.scan.binary.statistics import METHODS, MarkerTests
from warploci.scan.hits import TAIL
from warploci.scan.markers import Outcome, SingleMarkerScan, Step
from warploci.scan.results import Rows
from warploci.scan.tails import chi_square_tail

_GPU_MARKERS, _GPU_FLOATS = 45_000, 1 << 27  # that are finished together
_GPU_WORKER_BYTES = 12 << 30  # each holds half as much while it refits


class _Summed(NamedTuple):
    part: slice
    sums: dict[str, Any]


def _runs(pieces: Iterable[_Summed], markers: int) -> Iterator[list[_Summed]]:
    """Neighbours that together hold at least so many markers. The first goes alone, to load the kernels."""
    run: list[_Summed] = []
    for piece in pieces:
        run.append(piece)
        if piece.part.start == 0 or piece.part.stop - run[0].part.start >= markers:
            yield run
            run = []
    if run:
        yield run


def _joined(pieces: Sequence[_Summed], device: Device) -> _Summed:
    """A sum that a piece lacks is zero there."""
    if len(pieces) == 1:
        return pieces[0]
    start, stop, sums = pieces[0].part.start, pieces[-1].part.stop, {}
    for part, own in pieces:
        for key, values in own.items():
            if key not in sums:
                sums[key] = device.xp.zeros((stop - start, *values.shape[1:]), values.dtype)
            sums[key][part.start - start : part.stop - start] = values
    return _Summed(slice(start, stop), sums)


class BinaryScan(SingleMarkerScan):
    """For groups of one binary trait each. Rows also name their `method`."""

    def run(self) -> Iterator[Step]:
        models = score_models(
            self.test, self.tested, self.background, self.groups, self.settings, self.device, self.done
        )
        for model in models:
            yield from self._scan(*model)

    def _scan(self, fold: NDArray, null: LogisticNull, design: Design, scores: Scores) -> Iterator[Step]:
        device, (name,) = self.device, null.group.traits
        if not len(markers := fold[self.done.count(name, fold) :]):
            return
        genotypes = self.tested.subset(markers=markers, samples=null.group.samples)
        wald = null.components is None and (self.test != "gxe" or self.settings.gxe_errors == "classical")
        tests = MarkerTests(genotypes, null, scores, design, wald)

        def summed(block: Block, part: slice) -> _Summed:
            return _Summed(part, tests.sums(block) | {"mean": block.mean})

        def finished(pieces: Sequence[_Summed]) -> Step:
            part, sums = _joined(pieces, device)
            rows = self._finish(tests.of_sums(sums, part.start), design) | {"marker1": markers[part]}
            found = {column: rows[column] for column in ("beta", "standard_error", "statistic", "df", TAIL)}
            found |= {"joint": rows["joint"]} if "joint" in rows else {}
            found |= {"trait": np.full(len(markers[part]), self.traits[name]), "marker1": markers[part]}
            frequency = download(sums["mean"]) / (np.nan if self.tested.are_measurements else 2)
            rows |= {"effect_allele_frequency": frequency}
            encoded = [(name, self.encode(rows))] if self.encode else []
            outcome = Outcome(found, int(np.count_nonzero(rows["df"])), encoded)
            return Step(name, fold, part.stop - part.start, [outcome])

        parts: Iterator[Any] = map_blocks(
            summed if device.is_gpu else lambda block, part: finished([summed(block, part)]),
            genotypes,
            device,
            label=f"Scanning {name}",
            floats_per_marker=tests.floats_to_sum + tests.floats_to_test,
            only_times_columns=isinstance(scores, LinearScores) and not design.is_dominance,
        )
        if device.is_gpu:  # fits and tails take thousands of launches for few markers, so blocks share them
            runs = _runs(parts, min(_GPU_MARKERS, _GPU_FLOATS // tests.floats_to_test))
            workers = int(np.clip(device.free_bytes() // _GPU_WORKER_BYTES, 1, min(device.threads, 8)))
            parts = map_batches(finished, runs, device, label=f"Testing {name}", workers=workers)
        yield from parts

    def _finish(self, found: Rows, design: Design) -> Rows:
        # With several environments there is no one effect.
        unit = np.nan if design.width > 2 else 1 if design.is_dominance else self.tested.unit
        rows = {name: found[name] / unit for name in ("beta", "standard_error")}
        rows |= {name: found[name] for name in ("statistic", "df", "n")}
        rows[TAIL] = chi_square_tail(found["statistic"], found["df"])
        rows["method"] = np.where(found["df"] > 0, np.array(METHODS, object)[found["method"]], None)
        if self.test == "gxe":
            rows["joint"] = chi_square_tail(found["joint"], found["joint_df"])
        return rows
