"""Sex chromosomes, duplicates and the optional filters."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from references import assert_printed_digits
from warploci.device.simd import supported
from warploci.errors import InputError
from warploci.formats.chromosomes import inheritance_by_name
from warploci.formats.cohort import load_cohort
from warploci.formats.genotypes import Genotypes
from warploci.formats.phenotypes import read_phenotypes
from warploci.formats.plink import write_plink
from warploci.genotypes import duplicates
from warploci.genotypes.hardy_weinberg import hardy_weinberg
from warploci.genotypes.kinship import related_pairs
from warploci.genotypes.pca import principal_components
from warploci.genotypes.pruning import prune_by_ld
from warploci.genotypes.qc import quality_control
from warploci.genotypes.relationship import relationship_matrix
from warploci.genotypes.sex import sex_from_records
from warploci.simulate.cohort import simulate_families

SEX = np.tile([1, 2], 45)
MALES = SEX == 1
X, Y, XY, MT = slice(300, 500), slice(500, 520), slice(520, 525), slice(525, 530)


def sexed_calls():
    random = np.random.default_rng(3)
    first, second = random.random((2, 530, 90)) < random.uniform(0.2, 0.8, (530, 1))
    second[X, MALES], second[Y], second[MT] = first[X, MALES], first[Y], first[MT]
    calls = first + second.astype(float)
    calls[Y, ~MALES] = calls[random.random(calls.shape) < 0.01] = np.nan
    calls[[300, 301, 500, 525], 0] = 1
    return calls


def sexed(calls, names=("X", "Y", "XY", "MT"), sex=SEX):
    chromosomes = np.repeat(["1", *names], [300, 200, 20, 5, 5])
    markers = pd.DataFrame({"chromosome": chromosomes, "position": np.arange(530) + 1})
    return Genotypes.from_array(calls, markers=markers).with_sex(sex)


@pytest.mark.parametrize(
    ("names", "sex", "options"),
    [
        (("chrX", "chrY", "PAR1", "chrM"), SEX, {}),
        (("23", "24", "25", "26"), SEX, {}),
        (("30", "31", "32", "33"), SEX, {"autosomes": 29}),
        (("Z", "W", "2", "MT"), 3 - SEX, {}),
        (("a", "b", "X", "c"), SEX, {"inheritance": {"a": "x", "b": "y", "X": "autosome", "c": "mt"}}),
    ],
)
def test_haploid_chromosomes(device, names, sex, options):
    calls = sexed_calls()
    checked = quality_control(sexed(calls, names, sex), max_variant_missing=0.2, device=device, **options)
    variants, samples, stored = checked.variants, checked.samples, calls.copy()
    calls[[300, 301, 500, 525], 0] = np.nan
    np.testing.assert_array_equal(checked.genotypes.dosages(), calls)
    assert samples["haploid_heterozygous"].tolist() == [4] + [0] * 89
    assert (samples["inferred_sex"] == samples["sex"]).all()

    copies = np.full(calls.shape, 2)
    copies[X, MALES], copies[Y], copies[MT] = 1, MALES, 1
    called = copies * ~np.isnan(calls)
    frequency = np.nansum(calls * copies / 2, axis=1) / called.sum(axis=1)
    np.testing.assert_allclose(variants["effect_allele_frequency"], frequency)
    np.testing.assert_allclose(variants["missing_rate"], np.isnan(calls).mean(axis=1, where=copies > 0))
    np.testing.assert_allclose(samples["missing_rate"], np.isnan(stored).mean(axis=0, where=copies > 0))
    diploid = np.stack([((calls == n) & (copies == 2)).sum(axis=1) for n in range(3)], axis=1)
    np.testing.assert_array_equal(variants["hwe_p"], hardy_weinberg(diploid))
    autosomes = np.r_[:300, XY]
    hets = (calls[autosomes] == 1).sum(axis=0) / (called[autosomes] > 0).sum(axis=0)
    np.testing.assert_allclose(samples["heterozygosity"], hets)


def test_relatedness_is_autosomal():
    whole = sexed(sexed_calls())
    plain = Genotypes.from_array(sexed_calls()[np.r_[:300, XY]])
    np.testing.assert_array_equal(relationship_matrix(whole), relationship_matrix(plain))
    pd.testing.assert_frame_equal(related_pairs(whole, -1), related_pairs(plain, -1))
    np.testing.assert_array_equal(principal_components(whole).vectors, principal_components(plain).vectors)


@pytest.mark.parametrize("names", [("23", "24", "25", "26"), ("23", "24", "25", "29")])
def test_a_numbered_autosome_is_not_taken_for_x(names):
    calls = np.random.default_rng(1).binomial(2, 0.4, (530, 90))
    checked = quality_control(sexed(calls, names))
    assert checked.genotypes.on_autosomes.all()
    np.testing.assert_array_equal(checked.genotypes.dosages(), calls)


def test_numerals_and_linkage_groups_are_autosomes():
    assert inheritance_by_name(["chrIX", "chrX", "chrM", "3H"]) == {"chrM": "mt"}
    assert inheritance_by_name(["L", "M", "N"]) == {}


def test_haploid_dosages_stay():
    calls = sexed_calls()
    calls[302, 0], calls[501, 1] = 0.875, 0.25
    found = sexed(calls).dosages()
    np.testing.assert_array_equal(found[[300, 302, 501], [0, 0, 1]], [np.nan, 0.875, np.nan])


def test_a_cohort_of_x_alone():
    checked = quality_control(sexed(sexed_calls()).subset(markers=X))
    assert (checked.samples["inferred_sex"] == checked.samples["sex"]).all()
    assert checked.genotypes.autosomal().shape == (200, 90)


def test_dosages_count_in_frequencies_and_rounded_elsewhere(device):
    dosages = np.random.default_rng(0).integers(0, 9, (40, 70)) / 4
    dosages[3, :5] = np.nan
    variants = quality_control(Genotypes.from_array(dosages), device=device).variants
    np.testing.assert_allclose(variants["effect_allele_frequency"], np.nanmean(dosages, axis=1) / 2)
    np.testing.assert_array_equal(variants["heterozygous"], (abs(dosages - 1) < 0.5).sum(axis=1))
    np.testing.assert_array_equal(variants["homozygous_effect"], (dosages >= 1.5).sum(axis=1))


def test_a_wrong_sex_is_reported_and_removed_on_request():
    sex = SEX.copy()
    sex[[2, 3, 4]] = 2, 1, 0
    genotypes = sexed(sexed_calls(), sex=sex)
    samples = quality_control(genotypes).samples
    assert (np.flatnonzero(samples["sex_mismatch"]).tolist(), samples["kept"].all()) == ([2, 3], True)
    assert samples["inferred_sex"][4] == "male"
    reasons = quality_control(genotypes, remove_sex_mismatches=True).samples["reason"]
    assert reasons.dropna().to_dict() == {2: "sex mismatch", 3: "sex mismatch"}


def test_inbred_females_are_not_taken_for_males():
    calls = 2 * np.random.default_rng(1).integers(0, 2, (530, 90))
    checked = quality_control(sexed(calls), remove_sex_mismatches=True)
    assert checked.samples["inferred_sex"].isna().all()
    with pytest.raises(InputError, match="inbred lines"):
        quality_control(sexed(calls), min_hwe_p=1e-6)


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("Sex", "M female NA", [1, 2, 1]),
        ("sex", "2 0 1.0", [2, 1, 1]),
        ("female", "1 0 1", [2, 1, 2]),
        ("sex", "0 1 1", "which sex is which"),
        ("sex", "M F W", "'w' is not a sex"),
    ],
)
def test_sex_from_a_column(tmp_path, column, cells, expected):
    rows = "".join(f"sample{n},{cell}\n" for n, cell in enumerate(cells.split(), 1))
    (tmp_path / "t.csv").write_text(f"id,{column}\n{rows}")
    arguments = (
        Genotypes.from_array([[0, 1, 2]]).with_sex([1, 1, 1]),
        read_phenotypes(tmp_path / "t.csv"),
        column,
    )
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            sex_from_records(*arguments)
    else:
        assert sex_from_records(*arguments).sex.tolist() == expected


@pytest.mark.parametrize("inbred", [False, True])
def test_duplicates_are_told_from_sibs(inbred):
    families, random = simulate_families(30, 20, 5000, chromosomes=20), np.random.default_rng(0)
    calls = (2 * families.haplotypes[0] if inbred else families.dosages).astype(float)
    for copy, original in {590: 3, 7: 300, 8: 300}.items():
        calls[:, copy] = np.where(random.random(5000) < 0.01, 2 - calls[:, original], calls[:, original])
        calls[random.random(5000) < (0.04 if copy == 7 else 0.08), copy] = np.nan
    genotypes = Genotypes.from_array(calls, samples=range(600))
    samples = quality_control(genotypes).samples
    assert samples["duplicate_of"].dropna().to_dict() == {7: "300", 8: "300", 590: "3"}
    assert samples["kept"].all()
    checked = quality_control(genotypes, remove_duplicates=True)
    assert checked.samples["reason"].dropna().to_dict() == dict.fromkeys([7, 8, 590], "duplicate")
    assert checked.genotypes.removed_samples == {"7", "8", "590"}


def test_duplicates_are_found_in_a_cohort_too_large_for_all_pairs(monkeypatch):
    monkeypatch.setattr(duplicates, "_MOST_FOR_ALL_PAIRS", 0)
    random = np.random.default_rng(1)
    calls = random.binomial(2, random.uniform(0.3, 0.5, (600, 1)), (600, 9000)).astype(np.float32)
    calls[:, 8900:] = np.where(random.random((600, 100)) < 0.005, 2 - calls[:, :100], calls[:, :100])
    calls[:, 8900:][random.random((600, 100)) < 0.03] = np.nan
    samples = quality_control(Genotypes.from_array(calls, samples=range(9000))).samples
    assert samples["duplicate_of"].dropna().to_dict() == {8900 + n: str(n) for n in range(100)}


def test_the_hardy_weinberg_filter():
    calls = np.random.default_rng(1).binomial(2, 0.4, (20, 90))
    calls[6] = 1
    reasons = quality_control(Genotypes.from_array(calls), min_hwe_p=1e-10).variants["reason"]
    assert reasons.dropna().to_dict() == {6: "hwe_p below 1e-10"}


def test_pruned_components():
    genotypes = simulate_families(3, 20, 300).genotypes()
    expected = principal_components(genotypes.subset(markers=prune_by_ld(genotypes, 0.2)), 3)
    np.testing.assert_array_equal(principal_components(genotypes, 3, max_r2=0.2).vectors, expected.vectors)


@pytest.mark.parametrize("missing_rate", [0, 0.02, 0.3])
def test_the_kinship_screen_loses_no_pair(device, missing_rate):
    genotypes = simulate_families(20, 11, 700, chromosomes=20).genotypes(missing_rate)
    every = related_pairs(genotypes, -np.inf, device=device)
    assert len(every) == 220 * 219 // 2
    for least in (0, every["kinship"].nlargest(50).iloc[-1]):
        expected = every[every["kinship"] >= least].reset_index(drop=True)
        pd.testing.assert_frame_equal(related_pairs(genotypes, least, device=device), expected)


@pytest.mark.parametrize("name", supported()[:-1])
def test_every_instruction_set_agrees(with_simd, name):
    code = """
import numpy as np, warploci as w
from warploci.simulate.cohort import simulate_families
calls = simulate_families(9, 9, 300).genotypes(0.02).dosages()
g = w.Genotypes.from_array(np.hstack([calls, calls[:, :1]]))
print(w.quality_control(g).samples.to_csv(), w.related_pairs(g).to_csv())
print(w.relationship_matrix(g, "scaled").round(9).tolist())
"""
    assert with_simd(name, code) == with_simd(supported()[-1], code)


@pytest.mark.workflow
def test_a_file_for_each_chromosome_through_the_workflow(tmp_path, snakemake):
    if not shutil.which("plink2"):
        pytest.skip("no plink2")
    calls = sexed_calls()
    calls[[300, 301, 500, 525], 0] = np.nan
    genotypes = replace(sexed(calls), inheritance={})
    write_plink(tmp_path / "all.bed", genotypes)
    for options in [
        "--freq --missing --out peer",
        "--chr 1 --make-pgen --out c1",
        "--chr X --export bgen-1.2 ref-first --out cX",
        "--chr Y,XY,MT --export vcf id-paste=iid --out rest",
    ]:
        subprocess.run(
            ["plink2", "--bfile", "all", *options.split()], cwd=tmp_path, check=True, capture_output=True
        )
    pd.DataFrame({"id": genotypes.samples, "female": SEX - 1}).to_csv(tmp_path / "t.csv", index=False)
    section = {"path": ["c{chromosome}.pgen", "cX.bgen", "rest.vcf"], "sex": "female", "pca_max_r2": 0.5}
    snakemake(tmp_path, {"device": "cpu", "genotypes": section, "phenotypes": {"path": "t.csv"}})
    found = pd.read_table(tmp_path / "results/genotypes/variants.tsv.gz")
    assert_printed_digits(
        found["effect_allele_frequency"], pd.read_table(tmp_path / "peer.afreq")["ALT_FREQS"]
    )
    assert_printed_digits(found["missing_rate"], pd.read_table(tmp_path / "peer.vmiss")["F_MISS"])
    samples = pd.read_table(tmp_path / "results/genotypes/samples.tsv")
    assert_printed_digits(samples["missing_rate"], pd.read_table(tmp_path / "peer.smiss")["F_MISS"])
    assert load_cohort(tmp_path / "results/genotypes/prepared/cohort.parquet").sex.tolist() == SEX.tolist()
