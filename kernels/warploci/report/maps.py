"""Pictures of the genome against itself: pairs of markers, and loci against the genes that they act on."""

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors
from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, RED, TAIL_LABEL, picture
from warploci.report.genome_axis import GenomeAxis, visible

_SHADES = colors.ListedColormap(colormaps["viridis"](np.linspace(0.8, 0, 128)))  # yellow would not show


def draw_pair_map(
    path: StrPath,
    axis: GenomeAxis,
    ends: NDArray[np.intp],
    tails: NDArray,
    leads: NDArray[np.intp],
    title: str,
) -> None:
    """`ends` and `leads` have the shape (pairs, 2), strongest first. Each pair shows on both sides."""
    x, y = np.sort(axis.x[ends], axis=1).T
    shown = visible(x, y, 400, 400)[::-1]
    with picture(path, 5.2, 4.7) as figure:
        axes = figure.subplots()
        axis.rule(axes)
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.5)
        if len(shown):
            both = np.repeat(tails[shown], 2)
            places = np.column_stack([x[shown], y[shown]])
            size = np.interp(np.log10(len(shown)), [1, 4], [16, 3])
            points = axes.scatter(
                places.ravel(),
                places[:, ::-1].ravel(),
                size,
                both,
                cmap=_SHADES,
                linewidths=0,
                rasterized=True,
            )
            figure.colorbar(points, label=TAIL_LABEL, shrink=0.45, aspect=18).outline.set_linewidth(0.4)
        else:
            axes.text(0.3, 0.7, "No pair was reported", ha="center")
        if len(leads):
            rings: dict = {"markerfacecolor": "none", "markeredgewidth": 0.8, "markersize": 8, "color": RED}
            axes.plot(axis.x[leads].ravel(), axis.x[leads[:, ::-1]].ravel(), "o", label="Lead pair", **rings)
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0).set_in_layout(False)
        for each in (axes.xaxis, axes.yaxis):
            axis.mark(each, 4)
        axes.spines[:].set_visible(True)
        axes.set(aspect="equal", title=title)


def draw_overview(
    path: StrPath, markers: pd.DataFrame, genes: pd.DataFrame, loci: pd.DataFrame, title: str
) -> None:
    """Each locus against its trait's gene, below a count of the loci in each stretch of the genome.

    `markers` and `genes` have a `chromosome` and a `position`. `loci` have a row number into each,
    `index1` and `gene`, and `is_cis`.
    """
    places = pd.concat([each[["chromosome", "position"]] for each in (markers, genes)])
    axis = GenomeAxis(places["chromosome"], places["position"])
    x, y = axis.x[loci["index1"].to_numpy(int)], axis.x[len(markers) + loci["gene"].to_numpy(int)]
    is_cis = loci["is_cis"].to_numpy(bool)
    with picture(path, 5, 5.7) as figure:
        counts, axes = figure.subplots(2, height_ratios=[1, 5], sharex=True)
        axis.rule(axes)
        kinds = [("trans", ~is_cis, BLUE), ("cis", is_cis, RED)]
        size = np.interp(np.log10(len(x) + 1), [2, 4.5], [3.4, 1.4])
        for name, own, colour in kinds:
            shown, label = visible(x[own], y[own], 900, 900), f"{name} ({own.sum():,})"
            axes.plot(x[own][shown], y[own][shown], "o", color=colour, markersize=size, label=label)
        heights = [np.histogram(x[own], 200, (0, 1))[0] for own in (~is_cis, slice(None))]
        for height, colour in zip(heights[::-1], (RED, BLUE), strict=True):
            counts.stairs(height, np.linspace(0, 1, 201), fill=True, color=colour)
        for each, name in ((axes.xaxis, "Lead marker"), (axes.yaxis, "Gene")):
            axis.mark(each, 4.3)
            each.set_label_text(f"{name}: {axis.title[0].lower()}{axis.title[1:]}")
        axes.spines[:].set_visible(True)
        counts.set(ylabel="Loci", title=title)
        counts.locator_params(axis="y", nbins=3, integer=True)
        counts.tick_params(bottom=False)
        legend = counts.legend(
            *axes.get_legend_handles_labels(),
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=2,
            borderaxespad=0,
        )
        legend.set_in_layout(False)
