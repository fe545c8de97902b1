"""The family-wise error of permutation thresholds, for polygenic traits over the real mouse genotypes.

    python benchmarks/permutation_error.py MOUSE_HS1940.bed [CASE ...]

Naive thresholds come from the same scan of traits that are shuffled among the mice.
"""

import sys
import time

import numpy as np
import pandas as pd

from warploci import read_genotypes, scan_findings, scan_markers
from warploci.scan.hits import TAIL
from warploci.simulate.cohort import polygenic_values

# Mice, every n-th marker, null traits, and the scan's settings.
CASES = {
    "gwas": (1000, 2, 4000, {"relatedness": "all"}),
    "loco": (1000, 2, 2000, {}),
    "repeats": (200, 8, 1000, {"relatedness": "all", "tests": "gxe", "environment": "site"}),
    "binary": (400, 8, 1000, {"relatedness": "all"}),
    "pairs": (200, 200, 600, {"tests": "epistasis"}),
}


def measure(path, case):
    (count, step, traits, settings), random = CASES[case], np.random.default_rng(1)
    mice = read_genotypes(path).subset(samples=slice(count))
    mice = mice.subset(markers=np.abs(mice.dosages().mean(axis=1) - 1) < 0.9)
    # With `loco`, a chromosome's polygenes are true effects, so none may lie on those that are tested.
    is_tested = mice.markers["chromosome"].isin(["1", "2", "3"]).to_numpy() | (case != "loco")
    causal = mice.dosages()[~is_tested | (case != "loco")]
    genetic, sites = 1.2 * polygenic_values(causal, traits, random), ["a", "b"][: 1 + (case == "repeats")]
    values = np.vstack([genetic + (1 + n) * random.normal(size=genetic.shape) for n in range(len(sites))])
    values = 1.0 * (values > 1.3) if case == "binary" else values
    names = [f"t{n}" for n in range(traits)]
    records = pd.DataFrame(values, columns=names).assign(site=np.repeat(sites, count))
    settings = settings | {
        "markers": mice.markers["marker"][is_tested][::step],
        "report_p": 1e-3,
        "threads": 1,
    }

    def scan(ids, traits):
        return scan_markers(mice, records.assign(id=np.tile(ids, len(sites))), traits=traits, **settings)

    def best_tails(ids):
        return scan(ids, names).hits.groupby("trait")[TAIL].max().reindex(names, fill_value=0)

    permutations = 199 if case == "pairs" else 999
    few, started = scan(mice.samples, names[:4]), time.process_time()
    own = scan_findings(few, permutations=permutations, joint_model=False, threads=1).thresholds[TAIL].mean()
    seconds, best = (time.process_time() - started) / 4, best_tails(mice.samples)
    naive = best_tails(random.permutation(mice.samples)).quantile(0.95)
    print(
        f"{case}: {count} mice, {len(settings['markers'])} markers, {traits} traits; error "
        f"{(best > own).mean():.3f} at {own:.2f}, naive {(best > naive).mean():.3f} at {naive:.2f}; "
        f"{seconds:.1f} s for {permutations} permutations",
        flush=True,
    )


if __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        measure(sys.argv[1], case)
