"""How far a marker's score is from normal, judged from its moments with no pass over the records."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.genotypes.blocks import Block, CallBlock, row_dots
from warploci.scan.binary.null import LogisticNull

_NEGLIGIBLE = 0.01  # a relative change in a p-value


def dosage_shape(block: Block) -> dict[str, Any]:
    """What `shape_of` needs, with a first axis of markers."""
    if isinstance(block, CallBlock):
        return {"tallies": block.counts, "called": block.called}
    dosages = block.dense()
    squares = dosages * dosages
    sums = [block.sum_of_squares, *(row_dots(squares, each, block.device) for each in (dosages, squares))]
    return {"moments": block.device.xp.stack(sums, axis=1)}


def shape_of(found: dict[str, NDArray]) -> tuple[NDArray, NDArray]:
    """The third and the fourth central moment of each dosage, both divided by the second."""
    if "moments" in found:
        second, third, fourth = found["moments"].T
    else:
        ones, twos = found["tallies"].T[1:]
        counts = np.array([found["called"] - ones - twos, ones, twos])
        centred = np.arange(3.0)[:, None] - (ones + 2 * twos) / np.maximum(found["called"], 1)
        squares = counts * centred * centred
        second, third, fourth = (
            each.sum(axis=0) for each in (squares, squares * centred, squares * centred**2)
        )
    second = np.maximum(second, 1e-300)
    return third / second, np.maximum(fourth / second, 1e-300)


def environment_shape(null: LogisticNull) -> tuple[float, float]:
    """The weights' relative rise with the log odds, and the environment's fourth moment over its second.

    Each record counts by what it tells of an interaction.
    """
    weights, columns = null.weights, null.group.environment_columns()
    squares = ((columns - np.average(columns, axis=0, weights=weights)) ** 2).sum(axis=1)
    rise, size = np.average([1 - 2 * null.means, squares], axis=1, weights=weights * squares)
    return float(rise), float(size)


def is_skewed(statistic: NDArray, counts: NDArray) -> NDArray[np.bool_]:
    """Whether the normal tails may be off, for a score with the information of so many carriers.

    Its kurtosis and squared skewness are at most 1 / `counts`. Beyond two standard deviations, the terms of
    Edgeworth's series then change a two-sided p-value by a share of about statistic^3 / (180 `counts`).
    """
    return statistic**3 > 180 * _NEGLIGIBLE * counts
