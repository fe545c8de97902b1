"""A picture of a multiple alignment, under its conservation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from warploci.formats.output import StrPath
from warploci.report.figures import BLUE, GREEN, GREY, ORANGE, RED, SKY, picture, shortened

_PROTEIN = {"AVILMFWC": SKY, "KRH": RED, "DE": "#CC79A7", "STNQY": GREEN, "G": ORANGE, "P": "#F0E442"}
_DNA = {"A": GREEN, "C": SKY, "G": ORANGE, "TU": RED}
_MOST_ROWS, _MOST_NAMED, _MOST_LETTERED, _MOST_COLUMNS = 500, 60, 110, 3000
_LEAST_FILLED = 0.05


def plot_alignment(path: StrPath, names: Sequence[str], rows: Sequence[str], is_dna: bool) -> None:
    """A large one shows evenly spaced rows, and evenly spaced columns of those that enough of them fill."""
    shown = slice(None, None, -(-len(rows) // _MOST_ROWS))
    letters = np.array([np.frombuffer(row.upper().encode(), np.uint8) for row in rows[shown]])
    filled = (letters != ord("-")).mean(axis=0)
    columns = np.flatnonzero(filled >= min(_LEAST_FILLED, filled.max()))
    columns = columns[:: -(-len(columns) // _MOST_COLUMNS)]
    letters, groups, colours = (
        letters[:, columns],
        _DNA if is_dna else _PROTEIN,
        np.tile(to_rgb(GREY), (256, 1)),
    )
    colours[ord("-")] = 1
    for members, colour in groups.items():
        colours[list(members.encode())] = to_rgb(colour)
    commonest = np.max([(letters == code).mean(axis=0) for code in range(ord("A"), ord("Z") + 1)], axis=0)
    height = 0.3 + 0.1 * min(len(letters), _MOST_NAMED)
    with picture(path, 10, 1.7 + height) as figure:
        above, axes = figure.subplots(2, sharex=True, height_ratios=[0.7, height])
        above.stairs(commonest, np.arange(len(columns) + 1) - 0.5, fill=True, color=BLUE)
        title = f"{len(letters):,} of {len(rows):,} sequences, {len(columns):,} of {len(filled):,} columns"
        above.set(ylim=(0, 1), ylabel="Commonest\nresidue", title=title)
        axes.imshow(colours[letters], aspect="auto", interpolation="nearest")
        ticks = np.unique(np.linspace(0, len(columns) - 1, 10).astype(int))
        axes.set_xticks(ticks, map(str, columns[ticks] + 1))
        axes.set_xlabel("Column")
        named = [shortened(name) for name in names] if len(rows) <= _MOST_NAMED else []
        axes.set_yticks(range(len(named)), named, fontsize=5.5)
        for row, column in (
            np.argwhere(letters != ord("-")) if named and len(columns) <= _MOST_LETTERED else ()
        ):
            axes.text(
                column, row, chr(letters[row, column]), size=5, ha="center", va="center", in_layout=False
            )
        figure.legend(
            [Patch(color=colour) for colour in groups.values()], groups, loc="outside lower center", ncols=6
        )
