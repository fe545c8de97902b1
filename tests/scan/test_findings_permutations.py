"""Permutation thresholds: against one regression at a time, and by their error rate."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats.genotype_files import read_genotypes
from warploci.scan.api import scan_markers
from warploci.scan.findings import permutations
from warploci.scan.findings.api import scan_findings, thresholds_of
from warploci.scan.null_models import null_models
from warploci.scan.records import TraitGroup, group_traits
from warploci.simulate.cohort import polygenic_values, simulate_families

TAIL = "neg_log_10_p_value"


def study(markers=12, families=12, traits=("y",)):
    genotypes, random = (
        simulate_families(families, 6, markers, min_frequency=0.3).genotypes(),
        np.random.default_rng(1),
    )
    count = genotypes.shape[1]
    values = polygenic_values(genotypes.dosages(), len(traits), random) + random.normal(
        size=(count, len(traits))
    )
    records = pd.DataFrame(values, columns=traits).assign(
        id=genotypes.samples, dose=random.normal(size=count)
    )
    return genotypes, records


def thresholds(scan, test, count, device, threads=None):
    return thresholds_of(test, scan.inputs, scan.settings, count, device, threads).set_index("trait")[TAIL]


@pytest.mark.parametrize("relatedness", ["none", "all"])
@pytest.mark.parametrize("test", ["gwas", "dominance", "gxe", "epistasis"])
def test_the_threshold_is_an_order_statistic_of_textbook_scans(device, test, relatedness):
    genotypes, records = study(markers=8 if test == "epistasis" else 12)
    scan = scan_markers(
        genotypes, records, traits="y", tests=test, covariates="dose", environment="dose",
        gxe_errors="classical", relatedness=relatedness, min_cell_count=0, max_pair_r2=1, device=device,
    )  # fmt: skip
    groups = group_traits(scan.inputs.records, genotypes, scan.settings, test == "gxe")
    (null,) = null_models(genotypes, genotypes, groups, scan.settings, Device())
    traits = permutations.permuted_null(null, 0, 1, range(39), False).linear.residuals

    g, fixed = genotypes.dosages().astype(float), sm.add_constant(records["dose"].to_numpy())
    projection = np.eye(72) - fixed @ np.linalg.pinv(fixed)
    related = projection @ g.T @ g @ projection
    ratio = 0 if null.mixed is None else np.exp(null.mixed.log_ratios[0])
    values, vectors = np.linalg.eigh(np.eye(72) + ratio * related / np.trace(related) * 70)
    root = vectors / np.sqrt(values) @ vectors.T
    shuffled = permutations._shuffled(root @ projection @ records["y"], groups[0], *seeds_of("y", 39))
    np.testing.assert_allclose(root @ traits, projection @ shuffled, atol=1e-9)

    designs = {
        "gwas": [[a] for a in g],
        "dominance": [[a, a == 1] for a in g],
        "gxe": [[a, a * fixed[:, 1]] for a in g],
        "epistasis": [[a, b, a * b] for a, b in combinations(g, 2)],
    }[test]
    best = [
        min(sm.OLS(y, root @ np.column_stack([fixed, *each])).fit().pvalues[-1] for each in designs)
        for y in (root @ traits).T
    ]
    assert thresholds(scan, test, 39, device)["y"] == pytest.approx(-np.log10(sorted(best)[1]), rel=1e-6)


def seeds_of(trait, count):
    return permutations.trait_seeds(1, trait), range(count)


def test_samples_change_places_whole():
    sizes, random = np.array([3] * 9 + [2] * 8 + [1] * 4 + [5]), np.random.default_rng(0)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    environment = np.concatenate([random.permutation(size) for size in sizes])
    group = TraitGroup(["y"], np.arange(len(sizes)), owner, None, None, environment, "")
    sources = permutations._shuffled(np.arange(len(owner)), group, *seeds_of("y", 50)).astype(int).T
    whole = np.isin(sizes, (2, 3))[owner]
    for source in sources:
        assert sorted(source) == list(range(len(owner)))
        assert len(set(zip(owner[whole], owner[source][whole], strict=True))) == 17
        assert (environment[source] == environment)[whole].all()
    assert all(len(set(column)) > 5 for column in sources.T)


def test_thresholds_depend_on_the_seed_and_nothing_else(device, monkeypatch):
    genotypes, records = study(markers=80, traits=("y", "z"))
    both, alone, reseeded = (
        scan_markers(genotypes, records, traits=traits, seed=seed, device=device)
        for traits, seed in ((["z", "y"], 1), ("y", 1), ("y", 2))
    )
    expected = thresholds(both, "gwas", 60, device, threads=2)["y"]
    assert thresholds(reseeded, "gwas", 60, device)["y"] != pytest.approx(expected)
    monkeypatch.setattr(permutations, "_VALUES_AT_ONCE", 72 * 25)
    assert thresholds(alone, "gwas", 60, device, threads=1)["y"] == pytest.approx(expected, rel=1e-7)
    monkeypatch.setattr(permutations, "MOST_PERMUTED_SCANS", 100)
    with pytest.raises(InputError, match="2 traits would need"):
        thresholds(both, "gwas", 60, device)


def test_the_matrix_free_model_draws_the_same_traits(device):
    genotypes, records = study(markers=300, families=30)
    drawn = []
    for kind in ("exact", "matrix_free"):
        scan = scan_markers(
            genotypes, records, traits="y", relatedness="all", mixed_model=kind, device=device
        )
        groups = group_traits(scan.inputs.records, genotypes, scan.settings, False)
        with use(device) as chosen:
            (null,) = null_models(genotypes, genotypes, groups, scan.settings, chosen)
            traits = permutations.permuted_null(null, 0, 1, range(5), False).linear.residuals
        drawn.append((traits.ravel(), thresholds(scan, "gwas", 200, device)["y"]))
    # Its variance ratio rests on a few random probes, and its tests on an approximate variance.
    assert np.corrcoef(drawn[0][0], drawn[1][0])[0, 1] > 0.995
    assert drawn[1][1] == pytest.approx(drawn[0][1], abs=0.2)


def test_loci_that_pass_only_permutations_enter_the_model(device):
    genotypes = simulate_families(1, 150, 300, morgans=0.2, min_frequency=0.4).genotypes()
    dosages, noise = genotypes.dosages(), np.random.default_rng(0).normal(size=150)
    marker = dosages[dosages.std(axis=1).argmax()]
    noise = sm.OLS(noise, sm.add_constant(marker)).fit().resid
    y = noise / noise.std() + 3.7 / np.sqrt(148) * marker / marker.std()  # so that t is 3.7
    records = pd.DataFrame({"id": genotypes.samples, "y": y})
    scan = scan_markers(genotypes, records, relatedness="none", report_p=0.01, device=device)
    assert scan_findings(scan, device=device).loci.empty
    found = scan_findings(scan, permutations=400, device=device)
    assert found.loci[["significant", "passes_permutations"]].to_numpy().tolist() == [[False, True]]
    assert found.joint_effects["kind"].tolist() == ["mean", "additive"]


def test_the_error_rate_is_five_percent_in_related_mice(data):
    mice, random = read_genotypes(data / "statgen/mouse_hs1940/mouse_hs1940.bed"), np.random.default_rng(0)
    mice = mice.subset(samples=slice(500))
    mice = mice.subset(markers=np.flatnonzero(np.abs(mice.dosages().mean(axis=1) - 1) < 0.9)[::4])
    values = 2 * polygenic_values(mice.dosages(), 2000, random) + random.normal(size=(500, 2000))
    records = pd.DataFrame(values).add_prefix("t").assign(id=mice.samples)

    def best_tails(records):
        hits = scan_markers(mice, records, relatedness="all", report_p=3e-4, device="cpu").hits
        return hits.groupby("trait")[TAIL].max().reindex(records.columns[:-1], fill_value=0).to_numpy()

    few = scan_markers(mice, records, traits=["t0", "t1", "t2", "t3"], relatedness="all", device="cpu")
    threshold, best = thresholds(few, "gwas", 1999, "cpu").mean(), best_tails(records)
    # Three standard errors of a rate from 2,000 traits, and a threshold from 8,000 permutations.
    assert np.mean(best > threshold) == pytest.approx(0.05, abs=0.017)
    naive = np.quantile(best_tails(records.assign(id=random.permutation(mice.samples))), 0.95)
    assert np.mean(best > naive) > 0.067
