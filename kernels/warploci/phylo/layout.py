"""The arrays through which the host tells a device what to compute. Each has one entry for each chain."""

from typing import NamedTuple

from numpy.typing import NDArray

# A plan's first row holds these three, its second the sources that meet at the root, and the rest one step
# each. A source is a message's number or, for a tip, the complement (~) of its table's number.
TABLE_COUNT, STEP_COUNT, WANTS_ROOT = range(3)
ROOT_ROW, FIRST_STEP = 1, 2
# The last column lists the transition tables to fill. Branch b owns tables 2b and 2b + 1, and inner node k
# the messages 2k and 2k + 1. In a flipped partition the two of each pair have changed places.
TARGET, TABLE, LEFT, RIGHT, STALE_TABLE = range(5)
PLAN_COLUMNS = 5

# Rows of a spectrum, which is as wide as the alphabet has codes. After `VECTORS` come the right eigenvectors,
# a row for each state, and then the left ones, each summed over the states that a code allows.
EIGENVALUES, CATEGORY_RATES, ROOT_WEIGHTS, INVARIANT_WEIGHTS, VECTORS = range(5)

DNA_CODES, PROTEIN_CODES = 16, 24
MOST_CATEGORIES = 16


class Work(NamedTuple):
    plans: NDArray  # int32 [chain, row, column]
    flips: NDArray  # int32 [chain, partition]: 0 or 1
    lengths: NDArray  # [chain, branch]
    spectra: NDArray  # [chain, partition, row, code]
    sums: NDArray  # the answer: [chain, group of patterns, (log-likelihood, probability of being left out)]
    group_starts: NDArray  # the first group of each partition, and their number
