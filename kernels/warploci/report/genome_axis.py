"""Laying markers out along one axis, chromosome after chromosome."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.formats.genotypes import UNPLACED
from warploci.report.figures import shortened

_ROMAN = [
    tens + ones
    for tens in ("", "X", "XX")
    for ones in ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
][1:]
_AFTER_AUTOSOMES = ["X", "XY", "Y", "Z", "W", "M", "MT"]
_GAPS = 0.08  # of the axis, between all the chromosomes


def _short(name: str) -> str:
    return re.sub(r"(?i)^chr(?:omosome)?[_.-]?(?=.)", "", name)


def natural_order(names: list[str]) -> list[str]:
    """2 before 10, IV before IX, numbers before X, Y and MT, and those before other contigs."""
    is_roman = "II" in {_short(name).upper() for name in names}

    def key(name: str) -> tuple[int, list[Any]]:
        short = _short(name).upper()
        if is_roman and short in _ROMAN:
            return 0, ["", _ROMAN.index(short)]
        if short in _AFTER_AUTOSOMES:
            return 1, [_AFTER_AUTOSOMES.index(short)]
        parts = [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", short))]
        return (3 if name == UNPLACED else 0 if short[:1].isdigit() else 2), parts

    return sorted(names, key=key)


class GenomeAxis:
    """`x` is each marker's place from 0 to 1, `chromosome` its index into `names`, `stretch` into `labels`.

    Markers with no position get a stretch of their own at the end. If none has one, all keep their order.
    """

    def __init__(self, chromosomes: pd.Series, positions: pd.Series) -> None:
        codes, found = chromosomes.fillna(UNPLACED).astype("string").factorize()
        names = natural_order(list(found))
        stretch = pd.Index(names).get_indexer(found).astype(np.int32)[codes]
        place = positions.to_numpy(float, na_value=np.nan, copy=True)
        lost = ~(place >= 0) | np.asarray(found == UNPLACED, bool)[codes]
        self.has_positions = not lost.all()
        labels = ["" if name == UNPLACED else shortened(_short(name), 13) for name in names]
        self.chromosome, self.names = stretch.copy(), labels
        if lost.any():
            rows = np.flatnonzero(lost)
            place[rows[np.argsort(stretch[rows], kind="stable")]] = np.arange(len(rows))
            if self.has_positions:
                stretch[lost], labels = len(names), [*labels, "NA"]
        self.is_lost = lost & self.has_positions
        self.title = "Chromosome" if any(labels) else "In the order of the file"
        if self.has_positions and lost.any():
            self.title += " (NA: no position)"
        extents = pd.Series(place).groupby(stretch).agg(["min", "max"])
        self.labels, self.stretch = (
            [labels[n] for n in extents.index],
            np.searchsorted(extents.index, stretch),
        )
        lowest, spans = extents["min"].to_numpy(), (extents["max"] - extents["min"]).to_numpy()
        widths = spans + (0 if spans.any() else 1)
        if self.has_positions and lost.any():
            widths[-1] = (widths[:-1].sum() or 1) * np.clip(lost.sum() / (~lost).sum(), 0.03, 1)
        widths = widths * (1 - _GAPS) / widths.sum()
        self.edges = np.append(0, np.cumsum(widths + _GAPS / len(widths)))
        scales = widths / np.where(spans > 0, spans, np.inf)
        shifts = (self.edges[:-1] + self.edges[1:]) / 2 - scales * (lowest + spans / 2)
        self.x = place * scales[self.stretch] + shifts[self.stretch]

    def mark(self, axis: Any, inches: float) -> None:
        """Name, on an x or y axis of about this length, the chromosomes that there is room for."""
        ticks, labels, taken = [], [], -1.0
        for middle, label in zip((self.edges[:-1] + self.edges[1:]) / 2, self.labels, strict=True):
            half = (0.031 * len(label) + 0.012 if axis.axis_name == "x" else 0.052) / inches
            if label and middle - half >= taken:
                ticks.append(middle)
                labels.append(label)
                taken = middle + half
        axis.set_ticks(ticks, labels)
        axis.set_tick_params(length=0)
        axis.set_label_text(self.title)
        axis.axes.set(**{f"{axis.axis_name}lim": (-0.003, 1.003)})

    def rule(self, axes: Any) -> None:
        """Faint lines between the chromosomes, both ways."""
        if len(self.edges) < 60:
            for lines in (axes.vlines, axes.hlines):
                lines(self.edges[1:-1], 0, 1, colors="0.88", linewidths=0.4, zorder=0)


def visible(x: NDArray, y: NDArray, columns: int, rows: int) -> NDArray[np.intp]:
    """The first of the points in each cell of a grid over the unit square. The rest would be hidden by it."""
    firsts = np.full((columns + 1) * (rows + 1), len(x))
    for start in range(0, len(x), 1 << 20):
        part = slice(start, start + (1 << 20))
        known = np.flatnonzero(np.isfinite(y[part]))
        cells = np.rint(x[part][known] * columns) * (rows + 1) + np.rint(y[part][known] * rows)
        np.minimum.at(firsts, cells.astype(np.intp), start + known)
    return np.sort(firsts[firsts < len(x)])
