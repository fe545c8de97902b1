"""Scans of binary traits from files to files, beside PLINK 2. Takes the options of genotypes_and_scans.py."""

import pandas as pd

import genotypes_and_scans as harness
from genotypes_and_scans import COVARIATES, GLM, Case, scan

simulate_cohort = harness.simulate


def simulate(folder, case):
    """Adds a trait with half of the samples as cases, and one with 1 in 100 but at least 50."""
    simulate_cohort(folder, case)
    table = pd.read_table(folder / "traits.tsv")
    liability = table["y0"] + 0.3 * table["c0"] + 0.3 * table["c1"]
    for name, share in (("common", 0.5), ("rare", max(0.01, 50 / len(table)))):
        table[name] = 1 + (liability > liability.quantile(1 - share))
    table.to_csv(folder / "traits.tsv", sep="\t", index=False)


def logistic(samples, markers, trait, missing_rate=0.0):
    ours = scan("gwas", traits=[trait], covariates=COVARIATES)
    return Case(samples, markers, ours, GLM + f"--pheno-name {trait} --glm hide-covar", missing_rate)


CASES = {
    "logistic": logistic(20_000, 60_000, "common"),
    "logistic_missing": logistic(20_000, 60_000, "common", 0.02),
    "logistic_rare": logistic(20_000, 60_000, "rare"),
    "logistic_gxe": Case(
        20_000,
        50_000,
        scan("gxe", traits=["common"], covariates=COVARIATES, environment="c0"),
        GLM + "--pheno-name common --glm interaction --parameters 1-12",
    ),
    "logistic_mixed": Case(
        1410, 50_000, scan("gwas", traits=["common"], relatedness="all"), "", related=True
    ),
}

if __name__ == "__main__":
    harness.CASES, harness.simulate = CASES, simulate
    harness.main()
