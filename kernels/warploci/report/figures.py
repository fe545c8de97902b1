"""What all pictures share: their style, and how they are saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from warploci.formats.output import StrPath, atomic_path

# After Okabe and Ito, so that they differ to colour-blind eyes too.
BLUE, SKY, ORANGE, RED, GREEN, GREY = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#8C8C8C"
TAIL_LABEL = "\N{MINUS SIGN}log\N{SUBSCRIPT ONE}\N{SUBSCRIPT ZERO} p"
TIMES = "\N{MULTIPLICATION SIGN}"

_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 0.7,
    "lines.markeredgewidth": 0,
}


@contextmanager
def picture(path: StrPath, width: float, height: float, dpi: float = 300) -> Iterator[Figure]:
    """A figure of this size in inches, saved when the block ends, in the format that the suffix names."""
    with style.context(["default", _STYLE]), atomic_path(path) as partial:
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(partial, dpi=dpi)


def shortened(name: Any, most: int = 32) -> str:
    """On one line, with its middle left out if it is long."""
    text = " ".join(str(name).split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"
