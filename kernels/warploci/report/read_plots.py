"""Pictures of a cohort's depth and quality, with a line for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, GREEN, GREY, ORANGE, RED, SKY, picture, shortened

_COLOURS = (BLUE, ORANGE, GREEN, RED, SKY, "black")
_MOST_BARS = 30


def _draw_lines(axes: Any, samples: Sequence[str], rows: NDArray, first: int, legend: bool) -> None:
    """In a large cohort only the lowest samples are named."""
    steps = first + np.arange(rows.shape[1])
    named = (
        np.argsort(np.nansum(rows, axis=1), kind="stable")[:3]
        if len(rows) > len(_COLOURS)
        else range(len(rows))
    )
    if len(rows) > len(named):
        lines = np.stack(np.broadcast_arrays(steps, rows), axis=2)
        axes.add_collection(LineCollection(lines, colors=GREY, alpha=0.4, linewidths=0.4))  # type: ignore[arg-type]
    drawn = [
        axes.plot(steps, rows[n], color=colour, linewidth=1)[0]
        for n, colour in zip(named, _COLOURS, strict=False)
    ]
    if legend:
        title = "Lowest" if len(rows) > len(named) else None
        axes.legend(drawn, [shortened(samples[n]) for n in named], title=title, title_fontsize=7)


def plot_depths(path: StrPath, samples: Sequence[str], at_least: NDArray, means: NDArray) -> None:
    """`at_least` is [sample, depth]: the share of positions that are covered so deeply."""
    with picture(path, 7, 3) as figure:
        curves, bars = figure.subplots(1, 2)
        deepest = max(int((at_least > 0.01).sum(axis=1).max()), 5)
        _draw_lines(curves, samples, at_least[:, : deepest + 1], 0, True)
        curves.set(
            xlabel="Depth", ylabel="Positions with at least this depth", xlim=(0, deepest), ylim=(0, 1.02)
        )
        curves.yaxis.set_major_formatter(PercentFormatter(1))
        if len(samples) <= _MOST_BARS:
            order = np.argsort(means, kind="stable")
            bars.barh(
                range(len(order)),
                means[order],
                color=BLUE,
                tick_label=[shortened(samples[n], 20) for n in order],
            )
            bars.set(xlabel="Mean depth", ylim=(-0.7, max(len(order), 6) - 0.3))
        else:
            bars.hist(np.nan_to_num(means), 30, color=BLUE)
            bars.set(xlabel="Mean depth", ylabel="Samples")


def plot_qualities(path: StrPath, samples: Sequence[str], by_cycle: NDArray, gq_at_least: NDArray) -> None:
    """Mean base quality [sample, cycle], and the share of genotypes that reach each GQ [sample, GQ]."""
    with picture(path, 7, 3) as figure:
        cycles, genotypes = figure.subplots(1, 2)
        _draw_lines(cycles, samples, by_cycle, 1, True)
        longest = max(int(np.isfinite(by_cycle).sum(axis=1).max()), 2)
        cycles.set(xlabel="Cycle", ylabel="Mean base quality", xlim=(1, longest))
        cycles.set_ylim(0, 1.1 * np.nan_to_num(by_cycle).max(initial=40))
        _draw_lines(genotypes, samples, gq_at_least, 0, len(samples) > len(_COLOURS))
        genotypes.set(xlabel="GQ", ylabel="Genotypes with at least this GQ", xlim=(0, 99), ylim=(0, 1.02))
        genotypes.yaxis.set_major_formatter(PercentFormatter(1))
