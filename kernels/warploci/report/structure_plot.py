"""Drawing RNA structures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import RNA
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.formats.rna_records import Record, partners
from warploci.report.figures import BLUE, GREEN, GREY, ORANGE, RED, picture, shortened

_COLOURS = {"A": GREEN, "C": BLUE, "G": ORANGE, "U": RED}
_INCHES, _ACROSS, _LEAST_LETTER_POINTS = 3.5, 3, 2.5
_MOST_BRANCHED, _NAVIEW_STEP = 10_000, 15  # a longer sequence is drawn on a circle


def layout(structure: str) -> NDArray[np.float64]:
    """Each base's x and y, about 1 from the next. NAVIEW needs a pair, and counts bases in 16 bits."""
    if "(" in structure and len(structure) <= _MOST_BRANCHED:
        return (
            np.array([(each.X, each.Y) for each in RNA.naview_xy_coordinates(structure)][:-1]) / _NAVIEW_STEP
        )
    radius = (len(structure) + 2) / (2 * math.pi)
    angles = np.arange(len(structure)) / radius
    return radius * np.stack([np.sin(angles), np.cos(angles)], axis=1)


def _draw(axes: Any, record: Record, structure: str) -> None:
    points, partner = layout(structure), np.subtract(partners(structure), 1)
    reach, middle = np.ptp(points, axis=0).max() / 2 + 2, (points.max(axis=0) + points.min(axis=0)) / 2
    step = 72 * 0.9 * _INCHES / (2 * reach)  # in points, from a base to the next
    firsts, width = np.flatnonzero(partner > np.arange(len(partner))), min(max(step / 8, 0.15), 1)
    axes.add_collection(
        LineCollection(points[np.stack([firsts, partner[firsts]], axis=1)], colors=BLUE, linewidths=width)
    )
    axes.plot(*points.T, color=GREY, linewidth=width)
    if step * 0.65 >= _LEAST_LETTER_POINTS:
        axes.scatter(*points.T, s=(0.75 * step) ** 2, c="white", linewidths=0, zorder=3)
        for base, point in zip(record.bases, points, strict=True):
            colour = _COLOURS.get(base, GREY)
            axes.text(
                *point, base, color=colour, size=0.65 * step, weight="bold", ha="center", va="center_baseline"
            )
    away = points[0] - points[1] if len(points) > 1 else np.array([-1, 0])
    shift = away / np.hypot(*away) * (0.5 * step + 5)
    axes.annotate(
        "5\N{PRIME}", points[0], tuple(shift), textcoords="offset points", size=7, ha="center", va="center"
    )
    axes.set(xlim=middle[0] + reach * np.array([-1, 1]), ylim=middle[1] + reach * np.array([-1, 1]), aspect=1)


def plot_structures(path: StrPath, records: Sequence[Record], folds: Sequence[tuple[str, float]]) -> None:
    across = max(min(len(records), _ACROSS), 1)
    down = max(math.ceil(len(records) / across), 1)
    with picture(path, _INCHES * across, _INCHES * down, dpi=200) as figure:
        for number, (record, (structure, energy)) in enumerate(zip(records, folds, strict=True)):
            axes = figure.add_subplot(down, across, number + 1)
            axes.set_title(
                f"{shortened(record.header.split()[0])}\n{len(structure):,} bases, {energy:.2f} kcal/mol"
            )
            axes.set_axis_off()
            if structure:
                _draw(axes, record, structure)
