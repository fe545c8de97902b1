"""Genotype statistics against their textbook definitions."""

from fractions import Fraction
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warploci.device.select import download, use
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes import kinship, pca
from warploci.genotypes.blocks import Columns, read_block
from warploci.genotypes.hardy_weinberg import hardy_weinberg
from warploci.genotypes.pruning import prune_by_ld
from warploci.genotypes.qc import quality_control
from warploci.genotypes.relationship import relationship_matrix
from warploci.simulate.cohort import simulate_families


def centred(dosages):
    return np.nan_to_num(dosages.astype(float) - np.nanmean(dosages.astype(float), axis=1, keepdims=True))


def textbook_relationship(dosages, kind):
    p = np.nanmean(dosages.astype(float), axis=1) / 2
    varies = p * (1 - p) > 0
    z = centred(dosages)[varies] / (np.sqrt(2 * p * (1 - p))[varies, None] if kind == "scaled" else 1)
    return z.T @ z / len(dosages)


def textbook_hardy_weinberg(first, hets, second):
    n, rare = first + hets + second, hets + 2 * min(first, second)
    weights = {
        h: Fraction(2**h, factorial(h) * factorial((rare - h) // 2) * factorial(n - h - (rare - h) // 2))
        for h in range(rare % 2, rare + 1, 2)
    }
    return float(sum(w for w in weights.values() if w <= weights[hets]) / sum(weights.values()))


def cohort(samples, markers, missing_rate=0.0, fractional=False):
    genotypes = simulate_families(samples, 1, markers, seed=samples).genotypes(missing_rate)
    return Genotypes.from_array(genotypes.dosages() * 0.93) if fractional else genotypes


@given(st.tuples(*[st.integers(0, 12) | st.integers(0, 300)] * 3).filter(sum))
def test_hardy_weinberg_is_exact(counts):
    assert hardy_weinberg([counts])[0] == pytest.approx(textbook_hardy_weinberg(*counts), rel=1e-9)


def test_hardy_weinberg_on_every_small_table():
    tables = [(a, b, c) for a in range(9) for b in range(9) for c in range(9)][1:]
    np.testing.assert_allclose(
        hardy_weinberg(tables), [textbook_hardy_weinberg(*t) for t in tables], rtol=1e-9
    )


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize(("samples", "markers", "missing_rate"), [(3, 5, 0), (255, 7, 0.1), (257, 300, 0.02)])
def test_block_products(device, samples, markers, missing_rate, fractional):
    genotypes, random = cohort(samples, markers, missing_rate, fractional), np.random.default_rng(1)
    z, right, left = (
        centred(genotypes.dosages()),
        random.normal(size=(samples, 13)),
        random.normal(size=(markers, 3)),
    )
    with use(device) as chosen:
        block, columns = (
            read_block(genotypes, slice(None), chosen),
            Columns(right, chosen, genotypes.hard_calls),
        )
        pairs = [
            (block.times(columns), z @ right),
            (block.squares_times(columns), z**2 @ right),
            (block.missing_times(columns), np.isnan(genotypes.dosages()) @ right),
            (block.transposed_times(chosen.upload(left)), z.T @ left),
            (block.sum_of_squares, (z**2).sum(axis=1)),
            (block.dense(), z),
        ]
        for found, expected in pairs:  # 35-bit columns, summed over a few hundred samples
            np.testing.assert_allclose(download(found), expected, atol=1e-8, rtol=0)


@given(st.integers(1, 70), st.integers(0, 2**32))
def test_any_subset_reads_back(samples, seed):
    random = np.random.default_rng(seed)
    dosages = random.choice([0, 1, 2, np.nan], (9, samples))
    kept = (random.random(samples) < random.choice([0.2, 0.97])) | (np.arange(samples) == seed % samples)
    subset = Genotypes.from_array(dosages).subset(samples=kept, markers=[7, 1, 2])
    np.testing.assert_array_equal(subset.dosages(), dosages[[7, 1, 2]][:, kept])


@pytest.mark.parametrize("kind", ["centered", "scaled"])
@pytest.mark.parametrize(
    ("missing_rate", "fractional"), [(0, False), (0.03, False), (0.4, False), (0.03, True)]
)
def test_relationship_matrix(device, kind, missing_rate, fractional):
    genotypes = cohort(270, 500, missing_rate, fractional)
    found = relationship_matrix(genotypes, kind, device=device)
    # Scaled weights are rounded to 30 bits.
    np.testing.assert_allclose(
        found,
        textbook_relationship(genotypes.dosages(), kind),
        atol=1e-12 if kind == "centered" else 1e-9,
        rtol=0,
    )


@pytest.mark.parametrize("samples_a_pass", [8, 104])
def test_kinship(device, samples_a_pass, monkeypatch):
    monkeypatch.setattr(kinship, "KINSHIP_SAMPLES_A_PASS", samples_a_pass)
    genotypes = simulate_families(5, 4, 900, chromosomes=20).genotypes(0.05)
    found = kinship.related_pairs(genotypes, -np.inf, device=device).set_index(["sample2", "sample1"])
    assert len(found) == 190
    for (i, a), (j, b) in combinations(zip(genotypes.samples, genotypes.dosages().T, strict=True), 2):
        a, b = (x[~np.isnan(a + b)] for x in (a, b))
        both, opposite, hets = (
            ((a == 1) & (b == 1)).sum(),
            (abs(a - b) == 2).sum(),
            [(a == 1).sum(), (b == 1).sum()],
        )
        king = (both - 2 * opposite) / (2 * min(hets)) + 0.5 - sum(hets) / (4 * min(hets))
        np.testing.assert_allclose(
            found.loc[i, j], [len(a), both / len(a), opposite / len(a), king], atol=1e-12
        )


@pytest.mark.parametrize("most_samples_for_matrix", [0, 1000])
def test_principal_components(device, most_samples_for_matrix, monkeypatch):
    monkeypatch.setattr(pca, "MOST_SAMPLES_FOR_PCA_MATRIX", most_samples_for_matrix)
    genotypes = simulate_families(6, 50, 700).genotypes(0.02)
    values, vectors = np.linalg.eigh(textbook_relationship(genotypes.dosages(), "scaled"))
    found = pca.principal_components(genotypes, 4, device=device)
    np.testing.assert_allclose(found.values, values[:-5:-1], rtol=1e-7)
    np.testing.assert_allclose(abs(found.vectors), abs(vectors[:, :-5:-1]), atol=1e-6)


def test_pruning(device):
    genotypes = simulate_families(3, 40, 600, chromosomes=2).genotypes()
    dosages, chromosome, expected = genotypes.dosages(), genotypes.markers["chromosome"].to_numpy(), []
    for n in np.flatnonzero(dosages.std(axis=1)):
        near = (k for k in expected if n - k <= 256 and chromosome[k] == chromosome[n])
        if all(np.corrcoef(dosages[n], dosages[k])[0, 1] ** 2 <= 0.3 for k in near):
            expected.append(n)
    assert np.flatnonzero(prune_by_ld(genotypes, 0.3, device=device)).tolist() == expected


def test_quality_control_gives_each_removal_its_reason(device):
    dosages = cohort(300, 600, 0.01).dosages().copy()
    dosages[:200, 5], dosages[3, :100], dosages[4], dosages[7] = np.nan, np.nan, 0, np.nan
    checked = quality_control(Genotypes.from_array(dosages), device=device)

    assert checked.samples.dropna(subset="reason")["reason"].to_dict() == {5: "missing_rate above 0.1"}
    reasons = checked.variants["reason"].dropna().to_dict()
    assert reasons == {3: "missing_rate above 0.1", 4: "maf below 0.01", 7: "no calls"}
    kept = np.delete(dosages, 5, axis=1)
    np.testing.assert_array_equal(checked.genotypes.dosages(), np.delete(kept, [3, 4, 7], axis=0))
    np.testing.assert_allclose(checked.variants["missing_rate"], np.isnan(kept).mean(axis=1))
    np.testing.assert_allclose(checked.samples["missing_rate"], np.isnan(dosages).mean(axis=0))
    polymorphic = np.delete(dosages, [4, 7], axis=0).astype(float)
    hets, called, p = (
        (polymorphic == 1).sum(axis=0),
        ~np.isnan(polymorphic),
        np.nanmean(polymorphic, axis=1) / 2,
    )
    np.testing.assert_allclose(checked.samples["heterozygosity"], hets / called.sum(axis=0))
    np.testing.assert_allclose(
        checked.samples["inbreeding"], 1 - hets / (2 * p * (1 - p) @ called), atol=1e-9
    )


def test_nothing_left_is_an_error():
    with pytest.raises(InputError, match=r"no marker passes.*min_maf"):
        quality_control(Genotypes.from_array(np.zeros((3, 9))), device="cpu")
