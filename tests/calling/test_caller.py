import gzip
import math
import random
from itertools import product

import numpy as np
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calling.scoring import compare, read_calls
from calling.textbook import normalized, prepared_qualities
from warploci.calling import caller
from warploci.calling.caller import call_variants
from warploci.calling.genotyping import genotype_alleles, genotype_jointly
from warploci.calling.preparation import prepare_reads
from warploci.formats.aligned_reads import ALIGNED, AlignedReads
from warploci.formats.reference import copy_reference
from warploci.simulate.reads import random_genome, write_fasta


def planted(cohort, sample):
    carried = (variant for variant in cohort.variants if variant.carriers[sample].any())
    return {normalized(cohort.genome, *variant[:4]): variant.carriers[sample].sum() for variant in carried}


def records(path):
    return [
        line.split("\t")
        for line in gzip.decompress(path.read_bytes()).decode().splitlines()
        if line[0] != "#"
    ]


@pytest.fixture
def call_reads(tmp_path):
    """call_reads(contig, {sample: [(position, CIGAR, bases)]}) gives the VCF records of these alignments."""

    def run(contig, samples, **options):
        write_fasta(tmp_path / "given.fa", {"c": contig})
        copy_reference(tmp_path / "given.fa", tmp_path / "genome.fa")
        for sample, reads in samples.items():
            path = str(tmp_path / f"{sample}.bam")
            with pysam.AlignmentFile(
                path, "wb", reference_names=["c"], reference_lengths=[len(contig)]
            ) as bam:
                for number, (position, cigar, bases) in enumerate(sorted(reads)):
                    line = (
                        f"r{number}\t0\tc\t{position + 1}\t60\t{cigar}\t*\t0\t0\t{bases}\t{'I' * len(bases)}"
                    )
                    bam.write(pysam.AlignedSegment.fromstring(line, bam.header))
            pysam.index(path)
        alignments = {sample: [tmp_path / f"{sample}.bam"] for sample in samples}
        call_variants(tmp_path / "genome.fa", alignments, tmp_path / "calls.vcf.gz", device="cpu", **options)
        return records(tmp_path / "calls.vcf.gz")

    return run


LEFT, RIGHT = (random_genome({"c": 59}, seed)["c"] for seed in (1, 2))
REPEAT = f"{LEFT}G{'CA' * 5}T{RIGHT}"  # G is base 60


@pytest.mark.parametrize(("ploidy", "depth"), [(1, 20), (2, 40), (4, 250)])
def test_planted_variants_are_called_exactly(simulate, tmp_path, device, ploidy, depth):
    cohort = simulate(2, ploidy, depth)
    call_variants(
        cohort.reference, cohort.alignments, tmp_path / "calls.vcf.gz", ploidy=ploidy, device=device
    )
    for sample in range(2):
        assert read_calls(tmp_path / "calls.vcf.gz", cohort.genome, sample) == planted(cohort, sample)


def test_a_dense_shallow_cohort_is_mostly_right_and_its_gq_is_honest(simulate, tmp_path):
    cohort, vcf = simulate(16, depth=8, spacing=40), tmp_path / "calls.vcf.gz"
    call_variants(cohort.reference, cohort.alignments, vcf)
    truths = [planted(cohort, sample) for sample in range(16)]
    missed = [
        compare(read_calls(vcf, cohort.genome, n), truth, cohort.genome)[0] for n, truth in enumerate(truths)
    ]
    assert sum(map(len, missed)) < 0.05 * sum(map(len, truths))
    wrong = expected = 0
    for record in pysam.VariantFile(str(vcf)):
        if list(map(len, record.alleles)) == [1, 1]:
            for call, truth in zip(record.samples.values(), truths, strict=True):
                if call["GQ"] is not None:
                    wrong += sum(call["GT"]) != truth.get((record.contig, record.start, *record.alleles), 0)
                    expected += 10 ** (-call["GQ"] / 10)
    assert expected / 2 < wrong < 2 * expected


def test_records_do_not_depend_on_windows_threads_or_sample_order(simulate, tmp_path, monkeypatch):
    cohort = simulate(4, depth=12, spacing=20)
    call_variants(cohort.reference, cohort.alignments, tmp_path / "whole.vcf.gz", threads=1)
    monkeypatch.setattr(caller, "_WINDOW_SAMPLE_BASES", 0)
    monkeypatch.setattr(caller, "_SHORTEST_WINDOW", 333)
    call_variants(
        cohort.reference, dict(reversed(cohort.alignments.items())), tmp_path / "cut.vcf.gz", threads=3
    )
    whole = records(tmp_path / "whole.vcf.gz")
    assert len(whole) > 400
    assert [record[:9] + record[:8:-1] for record in records(tmp_path / "cut.vcf.gz")] == whole


@pytest.mark.parametrize("cigars", [["60M2D50M"], ["68M2D42M"], ["63M2D47M", "30=33=2D47="]])
def test_an_indel_is_left_aligned_wherever_the_mapper_put_it(call_reads, cigars):
    reads = [(0, cigar, (REPEAT[:60] + REPEAT[62:])[:110]) for cigar in cigars] * 6
    ((_, position, _, ref, alt, *_, call),) = call_reads(REPEAT, {"a": reads})
    assert (position, ref, alt, call[:3]) == ("60", "GCA", "G", "1/1")


def test_alleles_at_one_place_share_a_record_and_no_reads_means_missing(call_reads):
    shorter = [(0, "60M4D50M", (REPEAT[:60] + REPEAT[64:])[:110])] * 5
    longer = [(0, "70M2I38M", (REPEAT[:60] + "CA" + REPEAT[60:])[:110])] * 7
    samples = {
        "both": shorter + longer,
        "plain": [(0, "110M", REPEAT[:110])] * 9,
        "away": [(90, "40M", REPEAT[90:])],
    }
    ((*_, ref, alt, _, _, info, _, both, plain, away),) = call_reads(REPEAT, samples)
    assert (ref, alt, info) == ("GCACA", "G,GCACACA", "AC=1,1;AN=4;DP=21")
    assert both.startswith("1/2:0,5,7:12:99:") and plain.startswith("0/0:9,0,0:9:")
    assert away == "./.:0,0,0:0:.:."


def test_an_allele_that_nobody_carries_is_left_out(call_reads):
    reads = [(0, "110M", f"{REPEAT[:59]}{base}{REPEAT[60:110]}") for base in "A" * 2 + "T" * 17]
    ((*_, ref, alt, _, _, _, _, call),) = call_reads(REPEAT, {"a": reads}, ploidy=1)
    assert (ref, alt) == ("G", "T") and call.startswith("1:0,17:19:99:") and call.endswith(",0")


def test_variants_at_the_ends_of_a_contig_and_none_on_n(call_reads):
    contig = f"A{LEFT}N{RIGHT}A"
    found = call_reads(contig, {"a": [(0, "3H121M", f"C{LEFT}G{RIGHT}T")] * 5})
    assert [record[1:5] for record in found] == [["1", ".", "A", "C"], ["121", ".", "A", "T"]]


def test_no_reads_at_all_give_an_empty_vcf_and_a_warning(call_reads, caplog):
    assert call_reads(REPEAT, {"a": []}) == []
    assert "No well-mapped reads" in caplog.text


@given(
    st.lists(st.tuples(st.text("ACGT", min_size=1, max_size=9), st.integers(1, 25)), min_size=1, max_size=4),
    st.data(),
)
def test_qualities_are_prepared_as_haplotypecaller_does(repeats, draws):
    bases = "".join(unit * copies for unit, copies in repeats)[:120]
    qualities = draws.draw(st.lists(st.integers(0, 60), min_size=len(bases), max_size=len(bases)))
    mapping_quality, first = draws.draw(st.integers(0, 60)), draws.draw(st.integers(0, len(bases) - 1))
    reads = AlignedReads(
        *map(np.array, ([0], [0], [mapping_quality], [0, len(bases)])),
        np.frombuffer(bases.encode(), np.uint8),
        np.frombuffer(bytes(quality + 33 for quality in qualities), np.uint8),
        *map(np.array, ([0, 1], [ALIGNED], [len(bases)])),
    )
    rows, _ = prepare_reads(reads, np.array([0]), np.array([0]), np.array([[first, 500]]))
    assert rows[:, 0].tobytes().decode() == bases[first:]
    expected = np.array(prepared_qualities(bases, qualities, mapping_quality)).T
    np.testing.assert_array_equal(rows[:, 1:] - 33, expected[first:])


def test_genotypes_are_in_the_order_of_the_vcf_specification():
    names = ["".join(map(str, genotype)) for genotype in genotype_alleles(3, 3)]
    assert names == ["000", "001", "011", "111", "002", "012", "112", "022", "122", "222"]


@pytest.mark.parametrize(("ploidy", "alleles"), [(1, 2), (2, 2), (2, 3), (4, 3)])
def test_a_posterior_matches_polyas_urn_given_the_other_samples(ploidy, alleles):
    rng, genotypes = np.random.default_rng(ploidy), genotype_alleles(ploidy, alleles).tolist()
    others = rng.integers(len(genotypes), size=3)
    likelihoods = np.full((1, 4, len(genotypes)), -300.0)
    likelihoods[0, 0], likelihoods[0, [1, 2, 3], others] = -3 * rng.random(len(genotypes)), 0
    posterior = np.zeros(len(genotypes))
    for drawn in product(range(alleles), repeat=ploidy):
        urn = (
            [1.0]
            + [0.001] * (alleles - 1)
            + np.bincount(np.take(genotypes, others, 0).ravel(), minlength=alleles)
        )
        chance = math.prod(
            (urn[allele] + drawn[:n].count(allele)) / (urn.sum() + n) for n, allele in enumerate(drawn)
        )
        posterior[genotypes.index(sorted(drawn))] += chance
    posterior *= 10 ** likelihoods[0, 0]

    called = genotype_jointly(likelihoods, np.ones((1, 4), bool), np.array([0.001]), ploidy, alleles)

    assert called.genotypes[0].tolist() == [posterior.argmax(), *others]
    assert called.qualities[0, 0] == round(-10 * math.log10(1 - posterior.max() / posterior.sum()))


@pytest.mark.parametrize("seed", range(70))
def test_any_valid_alignments_give_sorted_records_that_match_the_reference(call_reads, seed):
    rng = random.Random(seed)
    contig = "".join(
        rng.choice(["A", "C", "G", "T", "AAAAAA", "CACACA", "N"]) for _ in range(rng.randint(1, 120))
    )

    def read():
        steps = [(rng.choice([1, 2, 5, 30]), rng.choice("MMMM=XIDNP")) for _ in range(rng.randint(0, 6))]
        steps.insert(rng.randint(0, len(steps)), (rng.randint(1, 40), "M"))
        steps = [(9, "S")] * rng.randint(0, 1) + steps + [(7, "S")] * rng.randint(0, 1)
        start = position = rng.randrange(len(contig))
        bases = ""
        for length, step in steps:
            if step in "M=":
                bases += contig[position : position + length].ljust(length, "A")
            elif step in "XIS":
                bases += "".join(rng.choices("AACGTNR", k=length))
            position += length * (step in "M=XDN")
        return start, "".join(f"{length}{step}" for length, step in steps), bases

    found = call_reads(contig, {name: [read() for _ in range(12)] * 4 for name in "ab"}, ploidy=1 + seed % 4)

    assert [int(record[1]) for record in found] == sorted(int(record[1]) for record in found)
    for _, position, _, ref, alternates, *_ in found:
        assert contig[int(position) - 1 :].startswith(ref)
        assert len({ref, *alternates.split(",")}) == 2 + alternates.count(",")
