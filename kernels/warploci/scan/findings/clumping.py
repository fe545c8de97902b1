"""Gathering hits around the strongest ones that they are in linkage disequilibrium with."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import Device, download
from warploci.formats.genotypes import UNPLACED, Genotypes
from warploci.genotypes.blocks import Columns, read_block

_LEADS_A_ROUND = 64


class Clumper:
    """Markers are linked if they share a chromosome, lie within `distance` and have an r^2 from `r2` up.

    What is not known of a marker's place does not count against it. A missing call is the marker's mean.
    """

    def __init__(self, genotypes: Genotypes, r2: float, distance: float | None, device: Device) -> None:
        self._genotypes, self._r2, self._distance, self._device = genotypes, r2, distance, device
        codes, names = genotypes.markers["chromosome"].factorize()
        self._chromosomes = np.where(np.asarray(names == UNPLACED, bool)[codes], -1, codes)
        self._positions = genotypes.markers["position"].to_numpy(float)

    def leads(self, ends: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each hit, the hit that leads its clump.

        `ends` has the shape (hits, 2), strongest first: the markers of a pair, or one marker twice. Pairs
        clump if both of their ends are linked, either way round.
        """
        leads, chromosomes = np.arange(len(ends)), np.sort(self._chromosomes[ends], axis=1)
        apart = chromosomes @ [1 << 32, 1] if (chromosomes >= 0).all() else np.zeros(len(ends))
        for rows in pd.Series(apart).groupby(apart).indices.values():
            if len(rows) > 1:
                leads[rows] = rows[self._clump(ends[rows])]
        return leads

    def _clump(self, ends: NDArray[np.intp]) -> NDArray[np.intp]:
        leads = np.full(len(ends), -1)
        while len(free := np.flatnonzero(leads < 0)):
            markers, places = np.unique(ends[free], return_inverse=True)
            first, second = places.reshape(-1, 2).T
            anchors, of_lead = np.unique(ends[free[:_LEADS_A_ROUND]], return_inverse=True)
            linked = self._linked(anchors, markers)
            for lead, (a, b) in zip(free, of_lead.reshape(-1, 2), strict=False):
                if leads[lead] < 0:
                    joins = (linked[a, first] & linked[b, second]) | (linked[a, second] & linked[b, first])
                    leads[free[joins & (leads[free] < 0)]] = lead
        return leads

    def _linked(self, anchors: NDArray[np.intp], markers: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Shape (anchors, markers)."""
        here, there = self._chromosomes[anchors, None], self._chromosomes[markers]
        linked = self._correlated(anchors, self._genotypes, markers)
        linked &= np.where(
            here == there, self._near(anchors, self._positions[markers]), (here < 0) | (there < 0)
        )
        return linked | (anchors[:, None] == markers)

    def around(self, anchors: NDArray[np.intp], others: Genotypes) -> NDArray[np.float64]:
        """For each of the `others`, the first anchor on its chromosome that it is linked to, or infinity."""
        first, names = np.full(others.shape[0], np.inf), self._genotypes.markers["chromosome"].iloc[anchors]
        for name, rows in names.groupby(names.to_numpy()).indices.items():
            markers = np.flatnonzero((others.markers["chromosome"] == name) & (name != UNPLACED))
            positions = others.markers["position"].to_numpy(float)[markers]
            for some in np.array_split(rows, -(-len(rows) // _LEADS_A_ROUND)) if len(markers) else ():
                linked = self._correlated(anchors[some], others, markers) & self._near(
                    anchors[some], positions
                )
                found = np.where(linked.any(axis=0), some[linked.argmax(axis=0)], np.inf)
                first[markers] = np.minimum(first[markers], found)
        return first

    def _near(self, anchors: NDArray[np.intp], positions: NDArray) -> Any:
        return self._distance is None or ~(
            np.abs(self._positions[anchors, None] - positions) > self._distance
        )

    def _correlated(self, anchors: NDArray[np.intp], others: Genotypes, markers: NDArray[np.intp]) -> NDArray:
        device = self._device
        own = read_block(self._genotypes, anchors, device)
        columns = Columns(own.dense().T, device, others.hard_calls)

        def of_batch(some: NDArray[np.intp]) -> NDArray[np.bool_]:
            block = read_block(others, some, device)
            least = (self._r2 - 1e-9) * block.sum_of_squares[:, None] * own.sum_of_squares
            return download(block.times(columns) ** 2 > least).T

        step = int(np.clip((1 << (24 if others.hard_calls else 21)) // others.shape[1], 64, 8192))
        batches = [markers[start : start + step] for start in range(0, len(markers), step)]
        return np.hstack(list(map_batches(of_batch, batches, device, label="Clumping")))
