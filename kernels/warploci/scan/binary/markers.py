"""Tests of one marker at a time for binary traits. `beta` is the log odds ratio."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.genotypes.blocks import Block, map_blocks
from warploci.scan.binary.null import LogisticNull
from warploci.scan.binary.scores import Design, Scores, score_models
from warploci.scan.binary.statistics import METHODS, MarkerTests
from warploci.scan.hits import TAIL
from warploci.scan.markers import SingleMarkerScan
from warploci.scan.results import Rows
from warploci.scan.tails import chi_square_tail

_MOST_GPU_WORKERS = 8  # each holds a few GB while it refits


class BinaryScan(SingleMarkerScan):
    """For groups of one binary trait each. Rows also name their `method`."""

    def run(self) -> Iterator[tuple[str, Any]]:
        """Yield a trait and its next encoded rows."""
        models = score_models(
            self.test, self.tested, self.background, self.groups, self.settings, self.device
        )
        for model in models:
            yield from self._scan(*model)

    def _scan(
        self, markers: NDArray, null: LogisticNull, design: Design, scores: Scores
    ) -> Iterator[tuple[str, Any]]:
        device, (name,) = self.device, null.group.traits
        genotypes = self.tested.subset(markers=markers, samples=null.group.samples)
        wald = null.components is None and (self.test != "gxe" or self.settings.gxe_errors == "classical")
        tests = MarkerTests(genotypes, null, scores, design, wald)

        def compute(block: Block, part: slice) -> list[tuple[str, Any]]:
            rows = self._finish(tests.of_block(block, part.start), design) | {"marker1": markers[part]}
            found = {column: rows[column] for column in ("beta", "standard_error", "statistic", "df", TAIL)}
            found |= {"joint": rows["joint"]} if "joint" in rows else {}
            found |= {"trait": np.full(len(block), self.traits[name]), "marker1": markers[part]}
            self.hits.add(found, int(np.count_nonzero(rows["df"])))
            frequency = download(block.mean) / (np.nan if self.tested.are_measurements else 2)
            return [(name, self.encode(rows | {"effect_allele_frequency": frequency}))] if self.encode else []

        for encoded in map_blocks(
            compute,
            genotypes,
            device,
            label=f"Scanning {name}",
            floats_per_marker=tests.floats_per_marker,
            workers=min(device.threads, _MOST_GPU_WORKERS) if device.is_gpu else None,
        ):
            yield from encoded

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
