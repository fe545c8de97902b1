"""The loci of a joint model on a circle, joined where they interact."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Arc, PathPatch
from matplotlib.path import Path

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, GREEN, ORANGE, RED, TIMES, picture, shortened
from warploci.report.genome_axis import GenomeAxis

MOST_NODES = 60
_EDGES: dict[str, tuple[str, str, Any, float]] = {
    "epistasis": ("Epistasis", RED, "-", 0.3),
    "epistasis_x_environment": (f"Epistasis {TIMES} environment", GREEN, (0, (2, 1)), 0.0),
}


def _diameter(share: pd.Series) -> pd.Series:
    """In points."""
    return 4 + 36 * np.sqrt(share)


def _draw_chromosomes(axes: Any, axis: GenomeAxis, markers: np.ndarray, degrees: np.ndarray) -> None:
    """An arc behind the loci of each."""
    for chromosome, own in pd.Series(degrees).groupby(axis.chromosome[markers]):
        first, last = own.min() - 150 / len(degrees), own.max() + 150 / len(degrees)
        axes.add_patch(Arc((0, 0), 2, 2, theta1=first, theta2=last, color="0.88", linewidth=5, zorder=0))
        turn = np.radians(last - 50 / len(degrees) if len(degrees) <= 20 else own.mean())
        where = 0.86 * np.cos(turn), 0.86 * np.sin(turn)
        axes.text(*where, axis.names[chromosome], ha="center", va="center", color="0.4", fontsize=6.5)


def draw_network(path: StrPath, axis: GenomeAxis, effects: pd.DataFrame, title: str) -> None:
    """Clockwise in the order of the genome. Sizes and widths grow with the share of variance."""
    terms = effects[effects["index1"] >= 0].drop_duplicates(["kind", "index1", "index2"])
    ends = pd.concat(
        terms[[f"index{end}", f"marker{end}", "share"]].set_axis(["index", "name", "share"], axis=1)
        for end in (1, 2)
    ).dropna()
    nodes = ends.groupby("index").agg({"name": "first", "share": "sum"})
    if len(nodes) > MOST_NODES:
        title += f" (the {MOST_NODES} largest of {len(nodes)} loci)"
    nodes = nodes.nlargest(MOST_NODES, "share")
    nodes = nodes.iloc[np.lexsort([axis.x[nodes.index], axis.chromosome[nodes.index]])]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(nodes)) + 0.5) / len(nodes)
    places = pd.DataFrame({"x": np.cos(angles), "y": np.sin(angles)}, nodes.index)

    def shares(*kinds: str) -> pd.Series:
        return terms[terms["kind"].isin(kinds)].groupby("index1")["share"].sum().reindex(nodes.index)

    own, by_environment = shares("additive", "dominance").fillna(0), shares("additive_x_environment")
    inner, outer = _diameter(own), _diameter(own + by_environment) + 3
    names = [shortened(name, 23) for name in nodes["name"]]
    side = 4.4 if len(nodes) <= 8 else 5.6
    with picture(path, side, side + 0.4) as figure:
        axes = figure.subplots()
        _draw_chromosomes(axes, axis, nodes.index.to_numpy(int), np.degrees(angles))
        key = [Line2D([], [], marker="o", linestyle="", color=BLUE, markersize=6, label="Locus")]
        if by_environment.notna().any():
            axes.scatter(places["x"], places["y"], outer**2, ORANGE, linewidths=0, zorder=2)
            ring: Any = {
                "markeredgecolor": ORANGE,
                "markeredgewidth": 2,
                "label": f"Locus {TIMES} environment",
            }
            key.append(Line2D([], [], marker="o", linestyle="", color=BLUE, markersize=6, **ring))
        axes.scatter(places["x"], places["y"], inner**2, BLUE, linewidths=0, zorder=3)
        for kind, (label, colour, dashes, bend) in _EDGES.items():
            edges = terms[
                (terms["kind"] == kind) & terms[["index1", "index2"]].isin(list(nodes.index)).all(axis=1)
            ]
            for first, second, share in edges[["index1", "index2", "share"]].itertuples(index=False):
                a, b = places.loc[[first, second]].to_numpy()
                curve = Path([a, bend * (a + b), b], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
                width = 0.6 + 8 * np.sqrt(share)
                axes.add_patch(PathPatch(curve, fill=False, color=colour, linestyle=dashes, linewidth=width))
            key += [Line2D([], [], color=colour, linestyle=dashes, linewidth=2, label=label)] * bool(
                len(edges)
            )
        for name, angle, size in zip(names, angles, np.fmax(inner, outer), strict=True):
            direction, is_left = np.array([np.cos(angle), np.sin(angle)]), np.cos(angle) < -1e-9
            turn = np.degrees(angle) + 180 * is_left if len(nodes) > 8 else 0
            axes.annotate(
                name, tuple(direction), tuple(direction * (size / 2 + 3)), textcoords="offset points",
                fontsize=7, ha="right" if is_left else "left", va="center", rotation=turn,
                rotation_mode="anchor",
            ).set_in_layout(False)  # fmt: skip
        reach = 1 / (
            1 - (0.062 * max(map(len, names)) + np.fmax(inner, outer).max() / 144 + 0.1) / (side / 2)
        )
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        if len(nodes) <= 8:  # the names are level, so they need no room above and below
            axes.set_ylim(-1.3, 1.3)
            figure.set_figheight(side * 1.3 / reach + 0.85)
        axes.set_axis_off()
        figure.suptitle(title, x=0.02, ha="left", fontsize=9)
        figure.legend(
            handles=key,
            loc="outside lower center",
            ncols=2 if len(key) > 3 else 3,
            title="Sizes grow with the share of variance; grey arcs are chromosomes",
            title_fontsize=6.5,
        )
