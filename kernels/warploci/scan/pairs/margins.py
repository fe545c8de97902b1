"""Where covariates or relatedness leave a screen without a proof, trial pairs set its margins."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import map_batches
from warploci.device.select import download
from warploci.scan.least_squares import eliminate
from warploci.scan.pairs.exact import ExactPairs

_TRIAL_PAIRS = 2000
FEWEST_TRIALS = 20  # with fewer, nothing is screened out
WIDENING = 1.25  # of the largest departure that the trials show


class MainEffects(NamedTuple):
    """For each marker. From `kept` on, under the null model."""

    mean: NDArray
    called: NDArray
    spread: NDArray
    kept: NDArray  # of the marker itself
    explained: NDArray  # of the trait
    total: NDArray  # of the trait, on the marker's samples
    score: NDArray
    unseen: NDArray  # the sum of P y over the samples with no call
    unseen_squares: NDArray


def main_effects(exact: ExactPairs) -> MainEffects:
    (count, samples), device = exact.genotypes.shape, exact.device
    is_light = exact.genotypes.hard_calls and not exact.has_random_effects
    step = max(
        16, (1 << 28 if device.is_gpu else 1 << 25) // (samples * (1 if is_light else 32 * exact.width))
    )

    scores = exact.model.columns(exact.scores[:, :1] ** [1, 2])

    def describe(start: int) -> NDArray:
        block = exact.panel.block(np.arange(start, min(start + step, count)))
        sums = exact.marker_sums(block)
        explained = (sums.total - eliminate(sums, exact.width, device.xp)[0].total)[0]
        parts = (block.mean, block.called, block.sum_of_squares, sums.gram[0, 0], explained, sums.total[0])
        unseen = block.missing_times(scores).T if block.missing_total else (0, 0)
        return np.stack(np.broadcast_arrays(*map(download, (*parts, sums.cross[0, 0], *unseen))))

    return MainEffects(
        *np.hstack(list(map_batches(describe, range(0, count, step), device, label="Main effects")))
    )


def trial_pairs(exact: ExactPairs, effects: MainEffects) -> NDArray[np.intp]:
    """Random pairs, and those likeliest to stray: of structured, rare, strong or neighbouring markers."""
    random, varying = np.random.default_rng(exact.settings.seed), np.flatnonzero(effects.spread > 0)
    if len(varying) < 2:
        return np.empty((2, 0), np.intp)
    size, few = min(_TRIAL_PAIRS, len(varying) ** 2) // 8, max(30, len(varying) // 100)
    spread = effects.spread[varying]
    keys = (effects.kept[varying] / spread, spread, -effects.explained[varying])
    structured, rare, strong = (varying[np.argsort(key, kind="stable")[:few]] for key in keys)
    pools = [(varying, varying)] * 2 + [(structured, structured), (structured, varying), (rare, rare)]
    pools += [(rare, varying), (strong, varying)]
    draws = [np.stack([random.choice(each, size) for each in two]) for two in pools]
    near = random.integers(len(varying), size=size)
    draws.append(varying[np.stack([near, (near + random.integers(1, 30, size)) % len(varying)])])
    markers = np.hstack(draws)
    return exact.filtered(markers[:, markers[0] != markers[1]])[0]
