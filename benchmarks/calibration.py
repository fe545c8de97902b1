"""Lambda and tail rates of the default tests, for null polygenic traits over real genotypes.

The traits have a heritability of 0.5, all of it from the odd chromosomes. Even ones are tested.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import warploci
from warploci.simulate.cohort import polygenic_values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genotypes", help="with numbered chromosomes")
    parser.add_argument("--traits", type=int, default=50)
    parser.add_argument("--threads", type=int, default=1)
    options, random = parser.parse_args(), np.random.default_rng(1)
    genotypes = warploci.quality_control(warploci.read_genotypes(options.genotypes)).genotypes
    names, chromosomes = genotypes.markers["marker"], genotypes.markers["chromosome"].astype(int).to_numpy()
    values = polygenic_values(genotypes.dosages()[chromosomes % 2 == 1], options.traits, random)
    records = pd.DataFrame(values + random.normal(size=values.shape)).add_prefix("y")
    records = records.assign(id=genotypes.samples, wet=random.integers(2, size=len(records)))
    even, few = names[chromosomes % 2 == 0], names[np.isin(chromosomes, (2, 4))]
    for test, markers in (("gwas", even), ("gxe", few), ("epistasis", even[::25])):
        settings = {"covariates": "wet", "environment": "wet", "report_p": 1 if test == "epistasis" else 1e-5}
        found = warploci.scan_markers(
            genotypes, records, tests=test, markers=markers.tolist(), threads=options.threads, **settings
        )
        p = pd.concat(found.tables[test].values())["p_value"].dropna()
        rates = ", ".join(f"p < {level:g} at {(p < level).mean() / level:.2f}x" for level in (1e-3, 1e-4))
        inflation = stats.chi2.isf(p.median(), 1) / stats.chi2.isf(0.5, 1)
        print(f"{test}: {len(p):,} tests, lambda {inflation:.3f}, {rates}", flush=True)


if __name__ == "__main__":
    main()
