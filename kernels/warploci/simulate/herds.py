"""A livestock pedigree with records, for the animal models."""

import numpy as np
import pandas as pd


def simulate_herds(
    animals: int,
    *,
    generations: int = 10,
    sire_share: float = 0.02,
    herd_size: int = 50,
    heritability: float = 0.3,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The pedigree, with each animal's true `value`; and a record `y` for each but the founders.

    Sires are a share of the two generations before, and so are the dams, of which all may breed. Mendelian
    sampling ignores inbreeding.
    """
    random, size = np.random.default_rng(seed), animals // generations // 2 * 2
    parents, values = (
        np.full((size * generations, 2), -1),
        random.normal(0, heritability**0.5, size * generations),
    )
    for start in range(size, len(values), size):
        first, own = max(0, start - 2 * size), slice(start, start + size)
        sires = random.choice(np.arange(first, start, 2), max(2, int(sire_share * size)), replace=False)
        parents[own, 0] = random.choice(sires, size)
        parents[own, 1] = random.choice(np.arange(first + 1, start, 2), size)
        values[own] = values[parents[own]].mean(axis=1) + values[own] * 0.5**0.5
    ids = np.char.add("a", np.arange(len(values)).astype(str)).astype(object)
    sire, dam = np.append(ids, np.array([None]))[parents.T]
    sex = np.resize(np.array(["M", "F"], object), len(ids))
    pedigree = pd.DataFrame({"id": ids, "sire": sire, "dam": dam, "sex": sex, "value": values})
    herds = np.arange(size, len(ids)) // herd_size
    noise = random.normal(0, (1 - heritability) ** 0.5, len(herds))
    y = 10 + random.normal(size=herds.max() + 1)[herds] + values[size:] + noise
    return pedigree, pd.DataFrame({"id": ids[size:], "herd": herds, "sex": sex[size:], "y": y})
