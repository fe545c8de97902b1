"""Pictures of a tree's posterior: the consensus, the traces, and the agreement between runs."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, GREEN, GREY, ORANGE, RED, SKY, picture, shortened

logger = logging.getLogger(__name__)

_COLOURS = (BLUE, ORANGE, GREEN, SKY, RED, GREY)
_INCHES_A_TIP, _MOST_INCHES = 0.14, 60
_MOST_TRACES, _MOST_POINTS = 8, 1500


def _misplaced(sides: NDArray, outgroup: Sequence[int]) -> NDArray:
    """For each branch, how many taxa would have to change sides for it to set the outgroup apart."""
    counts = (sides != np.isin(np.arange(sides.shape[1]), outgroup)).sum(axis=1)
    return np.minimum(counts, sides.shape[1] - counts)


def _root_branch(sides: NDArray, outgroup: Sequence[int]) -> int:
    """The one that best sets the outgroup apart, or else the most even one."""
    misplaced = _misplaced(sides, outgroup)
    return int(misplaced.argmin() if outgroup else misplaced.argmax())


def _rooted(branches: Sequence[Any], taxa: int, outgroup: Sequence[int]) -> tuple[NDArray, NDArray, NDArray]:
    """Each clade's taxa, length and probability, largest first. The root halves a branch."""
    sides = np.zeros((len(branches), taxa), bool)
    for side, branch in zip(sides, branches, strict=True):
        side[branch.members] = True
    root = _root_branch(sides, outgroup)
    half = sides[root].copy()
    sides ^= ((sides & half).any(axis=1) & (sides & ~half).any(axis=1))[:, None]
    figures = np.array([(branch.length_median, branch.probability) for branch in branches])
    figures[root, 0] /= 2
    sides, figures = np.vstack([sides, ~half]), np.vstack([figures, figures[root]])
    order = np.argsort(-sides.sum(axis=1), kind="stable")
    return sides[order], *figures[order].T  # type: ignore[return-value]


def _rooting(sides: NDArray, outgroup: Sequence[int]) -> str:
    if not outgroup:
        return "unrooted"
    if not _misplaced(sides, outgroup).min():
        return "rooted on the outgroup"
    logger.warning("The outgroup is no clade of the consensus, so the picture's root is only near it")
    return "but the outgroup is no clade"


def _layout(sides: NDArray, lengths: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each clade's parent, and where its node lies. The root comes last."""
    count, sizes = len(sides), sides.sum(axis=1)
    parents, homes = np.zeros(count, int), np.full(sides.shape[1], count)
    x, y, rows_used = np.zeros((3, count + 1))
    for clade, side in enumerate(sides):
        parent = parents[clade] = homes[side.argmax()]
        homes[side], x[clade] = clade, x[parent] + lengths[clade]
        y[clade] = rows_used[clade] = rows_used[parent]
        rows_used[parent] += sizes[clade]
    for clade in [*np.flatnonzero(sizes > 1)[::-1], count]:
        y[clade] = (y[:-1][parents == clade].min() + y[:-1][parents == clade].max()) / 2
    return parents, x, y


def plot_tree(
    path: StrPath, taxa: Sequence[str], branches: Sequence[Any], outgroup: Sequence[int], notes: Sequence[str]
) -> None:
    """`branches` have `members`, `length_median` and `probability`."""
    sides, lengths, probabilities = _rooted(branches, len(taxa), outgroup)
    parents, x, y = _layout(sides, lengths)
    height = min(_INCHES_A_TIP * len(taxa), _MOST_INCHES)
    size = min(7, 62 * height / len(taxa))
    with picture(path, 7, 1.3 + height, dpi=min(300, 9000 / height)) as figure:
        axes = figure.subplots()
        text: dict[str, Any] = {"textcoords": "offset points", "in_layout": False}
        corners = np.array([(x[parents], y[parents]), (x[parents], y[:-1]), (x[:-1], y[:-1])])
        axes.add_collection(LineCollection(np.moveaxis(corners, -1, 0), colors="black", linewidths=size / 10))  # type: ignore[arg-type]
        for clade in range(len(sides)) if size > 2 else ():
            if sides[clade].sum() == 1:
                name = shortened(taxa[sides[clade].argmax()], 40)
                axes.annotate(name, (x[clade], y[clade]), (2, 0), va="center", fontsize=size, **text)
            elif probabilities[clade] < 0.995:
                axes.annotate(
                    f"{probabilities[clade]:.2f}",
                    (x[clade], y[clade]),
                    (-1, 0.5),  # above the branch, as names crowd the other side
                    ha="right",
                    va="bottom",
                    fontsize=0.8 * size,
                    color=RED,
                    **text,
                )
        room = 0.0013 * size * min(max(map(len, taxa)), 40) + 0.02
        axes.set(xlim=(-0.01 * x.max(), x.max() / (1 - room)), ylim=(-1, len(taxa)), yticks=[])
        axes.set_xlabel("Substitutions for each site")
        axes.spines["left"].set_visible(False)
        rooting = _rooting(sides, outgroup)
        axes.set_title(
            "\n".join([f"Majority-rule consensus, {rooting}. Probabilities below 1 are shown", *notes])
        )


def plot_traces(path: StrPath, posterior: Any) -> None:
    """The likelihood, and the parameters that mix worst."""
    table, burn_in = posterior.parameters, posterior.burn_in
    worst = np.sort(np.argsort(table["ess"])[: _MOST_TRACES - 1])
    titles = {"lnLike": "lnLike"} | {
        table["parameter"][n]: f"{table['parameter'][n]}, ESS {table['ess'][n]:.0f}" for n in worst
    }
    shown, rows = slice(None, None, 1 + len(posterior.generations) // _MOST_POINTS), (len(titles) + 1) // 2
    with picture(path, 7, 0.5 + 1.4 * rows) as figure:
        for number, (name, title) in enumerate(titles.items(), 1):
            axes, trace = figure.add_subplot(rows, 2, number), posterior.traces[name]
            for run, values in enumerate(trace):
                axes.plot(
                    posterior.generations[shown],
                    values[shown],
                    color=_COLOURS[run % len(_COLOURS)],
                    linewidth=0.3,
                    alpha=0.7,
                )
            axes.axvspan(0, posterior.generations[burn_in], color=GREY, alpha=0.15, linewidth=0)
            low, high = trace[:, burn_in:].min(), trace[:, burn_in:].max()
            margin = 0.15 * (high - low) or 0.1
            axes.set(title=title, xlim=(0, posterior.generations[-1]), ylim=(low - margin, high + margin))
            axes.ticklabel_format(axis="y", useOffset=False)
            axes.locator_params(nbins=4)
        figure.supxlabel("Generation. Each colour is a run, and the burn-in is shaded", fontsize=8)


def plot_agreement(path: StrPath, posterior: Any) -> None:
    frequencies = posterior.all_splits.frequencies
    frequencies = frequencies[:, frequencies.max(axis=0) >= 0.01]
    with picture(path, 3.6, 3.6) as figure:
        axes = figure.subplots()
        axes.axline((0, 0), (1, 1), color=GREY)
        for run, others in enumerate(frequencies[1:]):
            axes.plot(
                frequencies[0], others, "o", color=_COLOURS[run % len(_COLOURS)], markersize=3.5, alpha=0.7
            )
        failed = [check.name.replace("_", " ") for check in posterior.checks if not check.passed]
        axes.set_title(
            "Not converged:\n" + ",\n".join(failed) if failed else "Converged",
            color=RED if failed else "black",
        )
        axes.set(
            xlabel="A split's frequency in run 1",
            ylabel="In run 2" if len(frequencies) == 2 else "In the other runs",
        )
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)
