"""What sampling trees costs."""

import math

from warploci.device.costs import Ceiling, Cost

MESSAGES = Ceiling("likelihoods", 1e11, 5e12)
USUAL_CHAINS = 4
_PROPOSING = Ceiling("proposals", 2e5, 8e4)  # of a chain; a card's launch is slower than a small likelihood
_PICTURES = Ceiling("summaries and pictures", 1.6, is_serial=True)
_SPARE_BYTES = 6e9  # for copies, and for holding all runs at once, which is quicker


def message_operations(patterns: float, categories: int, states: int) -> float:
    return patterns * categories * states * (states + 20)


def messages_a_generation(taxa: int) -> float:
    return 4 + math.sqrt(taxa) / 2


def of_sampling(taxa: int, patterns: float, states: int, runs: int, chains: int, generations: float) -> Cost:
    """With four rate categories. A chain keeps a message for each taxon and pattern."""
    steps, least = runs * chains * generations, 17.5 * states * taxa * patterns * chains
    operations = {
        MESSAGES: steps * messages_a_generation(taxa) * message_operations(patterns, 4, states),
        _PROPOSING: steps,
        _PICTURES: 1,
    }
    return Cost(operations, 5e7 + max(least, min(2 * runs * least, _SPARE_BYTES)), most_threads=8)
