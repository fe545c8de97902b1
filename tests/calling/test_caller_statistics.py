import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from calling.textbook import prepared_qualities
from warploci.calling.annotations import fisher_strand, rank_sum_z
from warploci.calling.genotyping import Posterior, genotype_jointly, genotype_table
from warploci.calling.preparation import prepare_reads
from warploci.formats.aligned_reads import GAP, READ, AlignedReads
from warploci.formats.genome import mask_of, merged


@given(
    st.lists(st.tuples(st.text("ACGT", min_size=1, max_size=9), st.integers(1, 25)), min_size=1, max_size=4),
    st.data(),
)
def test_qualities_are_prepared_as_haplotypecaller_does(repeats, draws):
    bases = "".join(unit * copies for unit, copies in repeats)[:120]
    qualities = draws.draw(st.lists(st.integers(0, 60), min_size=len(bases), max_size=len(bases)))
    mapping_quality, first = draws.draw(st.integers(0, 60)), draws.draw(st.integers(0, len(bases) - 1))
    table = np.zeros(1, READ)
    table["mapping_quality"] = mapping_quality
    table["end"] = table["stop_aligned"] = table["stop_base"] = len(bases)
    letters = np.array(list(bases.encode()), np.uint8)
    reads = AlignedReads(table, letters, np.array(qualities, np.uint8), np.zeros(0, GAP))
    rows, _ = prepare_reads(reads, np.array([0]), np.array([[first, 500]]))
    assert rows[:, 0].tobytes().decode() == bases[first:]
    expected = np.array(prepared_qualities(bases, qualities, mapping_quality)).T
    np.testing.assert_array_equal(rows[:, 1:] - 33, expected[first:])


def genotypes_of(table, ploidy, alleles):
    rows = table.copies[table.firsts[ploidy] :][: table.counts[ploidy, alleles]]
    return [np.repeat(np.arange(len(row)), row).tolist() for row in rows]


def test_genotypes_are_in_the_order_of_the_vcf_specification():
    names = ["".join(map(str, genotype)) for genotype in genotypes_of(genotype_table(np.array([1, 3])), 3, 3)]
    assert names == ["000", "001", "011", "111", "002", "012", "112", "022", "122", "222"]


@pytest.mark.parametrize(("ploidy", "alleles"), [(1, 2), (2, 2), (2, 3), (4, 3)])
def test_a_posterior_matches_polyas_urn_given_other_samples_of_any_ploidy(ploidy, alleles):
    rng, ploidies = np.random.default_rng(ploidy), np.array([ploidy, 1, 2, 4])
    table = genotype_table(ploidies)
    genotypes, *choices = (genotypes_of(table, each, alleles) for each in ploidies)
    others = [rng.integers(len(each)) for each in choices]
    likelihoods = np.full((4, len(choices[-1])), -300.0)
    likelihoods[0], likelihoods[[1, 2, 3], others] = -3 * rng.random(len(choices[-1])), 0
    seen = [allele for each, chosen in zip(choices, others, strict=True) for allele in each[chosen]]
    urn, expected = (
        np.array([1.0] + [0.001] * (alleles - 1)) + np.bincount(seen, minlength=alleles),
        np.zeros(len(genotypes)),
    )
    for drawn in product(range(alleles), repeat=ploidy):
        chances = (
            (urn[allele] + drawn[:n].count(allele)) / (urn.sum() + n) for n, allele in enumerate(drawn)
        )
        expected[genotypes.index(sorted(drawn))] += math.prod(chances)
    expected *= 10 ** likelihoods[0, : len(genotypes)]

    posterior = Posterior.room(4, len(choices[-1]), 4)
    genotype_jointly(likelihoods, np.ones((4, alleles), np.int32), ploidies, alleles, 0.001, table, posterior)

    assert (posterior.genotypes - table.firsts[ploidies]).tolist() == [expected.argmax(), *others]
    assert posterior.doubts[0] == pytest.approx(1 - expected.max() / expected.sum(), rel=1e-6)


@given(st.lists(st.integers(0, 100), min_size=4, max_size=4))
def test_strand_bias_is_fishers_test(counts):
    p = stats.fisher_exact(np.reshape(counts, (2, 2))).pvalue
    assert fisher_strand(*counts) == pytest.approx(-10 * math.log10(p), abs=1e-6)


@given(*[st.lists(st.integers(0, 8), min_size=2, max_size=20, unique=True)] * 2)
def test_rank_sums_are_mann_and_whitneys(reference, alternate):
    test = stats.mannwhitneyu(
        alternate, reference, alternative="less", method="asymptotic", use_continuity=False
    )
    is_alternate = np.repeat([0, 1], [len(reference), len(alternate)])
    assert rank_sum_z(np.array(reference + alternate), is_alternate) == pytest.approx(
        stats.norm.ppf(test.pvalue), abs=1e-6
    )


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 9)), min_size=1), st.integers(0, 30))
def test_merged_spans_hold_the_same_places(spans, start):
    places = {place for first, length in spans for place in range(first, first + length)}
    mask = mask_of(merged(np.cumsum(spans, axis=1)), start, 45)
    assert (np.flatnonzero(mask) + start).tolist() == sorted(places & set(range(start, 45)))
