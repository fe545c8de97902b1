"""Pictures of p-values: along the genome, and against their null distribution."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, GREY, RED, SKY, TAIL_LABEL, picture, shortened
from warploci.report.genome_axis import GenomeAxis, visible
from warploci.scan.hits import SIGNIFICANCE, TAIL, probabilities

_MOST_LABELS = 8


def draw_manhattan(
    path: StrPath,
    axis: GenomeAxis,
    markers: NDArray[np.intp] | slice,
    tails: NDArray,
    title: str,
    thresholds: Mapping[str, float],
    leads: Sequence[tuple[int, float, str]] = (),
) -> None:
    """`tails` are -log10 p of the `markers`. `leads` are marker, tail and name, strongest first."""
    x = axis.x[markers]
    top = 1.12 * max(np.fmax.reduce(tails, initial=1), *thresholds.values(), 1)
    shown = visible(x, tails / top, 1400, 500)
    with picture(path, 7.2, 2.7) as figure:
        axes = figure.subplots()
        size = np.interp(np.log10(len(axis.x)), [2, 5], [3.6, 1.8])
        shades = np.where(axis.is_lost[markers][shown], 2, axis.stretch[markers][shown] % 2)
        for shade, colour in enumerate((BLUE, SKY, GREY)):
            own = shown[shades == shade]
            axes.plot(x[own], tails[own], "o", color=colour, markersize=size, rasterized=True)
        for (name, tail), dashes in zip(thresholds.items(), ("--", ":"), strict=False):
            axes.axhline(tail, color="0.25", linestyle=dashes, label=name)
        if leads:
            where, heights, _ = zip(*leads, strict=True)
            axes.plot(axis.x[list(where)], heights, "D", color=RED, markersize=3.6, label="Lead marker")
        taken: list[tuple[float, float, float]] = []
        for marker, tail, name in leads[:_MOST_LABELS]:
            half = 0.004 * len(name := shortened(name, 25))
            middle = float(np.clip(axis.x[marker], half, 1 - half))
            is_clear = not (tails[shown][np.abs(x[shown] - middle) < half] > tail + 0.02 * top).any()
            if is_clear and all(
                abs(middle - at) > half + room or abs(tail - y) > 0.07 * top for at, room, y in taken
            ):
                axes.text(middle, tail + 0.025 * top, name, ha="center", va="bottom", fontsize=6)
                taken.append((middle, half, tail))
        axis.mark(axes.xaxis, 6.6)
        axes.set(ylim=(0, top), ylabel=TAIL_LABEL, title=title)
        if thresholds or leads:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0).set_in_layout(
                False
            )


def inflation(tails: NDArray, tests: int) -> tuple[float, float]:
    """Lambda, and the quantile that it is taken at, from the largest -log10 p of so many tests, descending.

    That is the median or, if fewer than half are at hand, the last of them.
    """
    if not len(tails):
        return np.nan, np.nan
    rank = min((tests + 1) / 2, len(tails))
    tail = (tails[int(rank) - 1] + tails[int(np.ceil(rank)) - 1]) / 2
    quantile = rank / (tests + 1)
    return float(special.chdtri(1, probabilities(tail)) / special.chdtri(1, quantile)), quantile


def draw_qq(path: StrPath, tails: NDArray, tests: int, title: str) -> None:
    """Of the largest -log10 p of so many tests, descending. The band holds 95% of independent null ones."""
    count = max(len(tails), 1)
    ranks = np.union1d(np.geomspace(1, count, 3000).round(), np.arange(1, min(count, 1000) + 1))
    expected = -np.log10(ranks / (tests + 1))
    band = -np.log10(special.betaincinv(ranks, np.maximum(tests + 1 - ranks, 1), [[0.025], [0.975]]))
    factor, quantile = inflation(tails, tests)
    note = f"\N{GREEK SMALL LETTER LAMDA} = {factor:.2f}"
    if len(tails) < tests:
        note = (
            f"The best {len(tails):,} of {tests:,} tests"
            + f"\n{note} at the quantile {quantile:.2g}" * bool(len(tails))
        )
    with picture(path, 3.4, 3.3) as figure:
        axes = figure.subplots()
        axes.fill_between(expected, *band, color="0.9", linewidth=0)
        axes.plot(expected[[0, -1]], expected[[0, -1]], color=GREY)
        if len(tails):
            axes.plot(expected, tails[ranks.astype(int) - 1], "o", color=BLUE, markersize=2.8)
        axes.text(0.04, 0.97, note, transform=axes.transAxes, va="top")
        axes.set(xlabel=f"Expected {TAIL_LABEL}", ylabel=f"Observed {TAIL_LABEL}", title=title)
        if 2 * len(tails) > tests:
            axes.set(xlim=(0, None), ylim=(0, None))


def descending(tails: NDArray) -> NDArray:
    """Without those that could not be tested."""
    return np.sort(tails[~np.isnan(tails)])[::-1]


def plot_manhattan(table: pd.DataFrame, path: StrPath, title: str = "") -> None:
    """Draw a table of single markers along the genome, with Bonferroni's threshold for that table alone.

    `table` needs `chromosome`, `base_pair_location` and `neg_log_10_p_value`.
    `path` ends in .png, .pdf or .svg.
    """
    axis, tails = GenomeAxis(table["chromosome"], table["base_pair_location"]), table[TAIL].to_numpy(float)
    threshold = np.log10(max(int(np.count_nonzero(~np.isnan(tails))), 1) / SIGNIFICANCE)
    draw_manhattan(path, axis, slice(None), tails, title, {"Bonferroni, 5%": threshold})


def plot_qq(table: pd.DataFrame, path: StrPath, title: str = "", tests: int | None = None) -> float:
    """Draw a table's `neg_log_10_p_value` against what chance gives, and return lambda.

    If the table holds only the best rows, as for pairs, give the number of `tests` that were made.
    """
    tails = descending(table[TAIL].to_numpy(float))
    if tests is not None and tests < len(tails):
        raise ValueError(f"{len(tails)} p-values cannot come from {tests} tests")
    draw_qq(path, tails, tests or len(tails), title)
    return inflation(tails, tests or len(tails))[0]
