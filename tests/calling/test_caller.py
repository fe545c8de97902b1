import random

import pytest

from calling.cohorts import map_cohort, planted
from calling.scoring import compare, f1_scores, gq_errors, read_calls
from calling.textbook import normalized
from warploci.calling.api import call_variants
from warploci.simulate.reads import random_genome

LEFT, RIGHT = (random_genome({"c": 59}, seed)["c"] for seed in (1, 2))
REPEAT = f"{LEFT}G{'CA' * 5}T{RIGHT}"  # G is base 60
LONG = random_genome({"c": 1000}, 3)["c"]


def with_snp(bases, at):
    return bases[:at] + "ACGTA"["ACGT".index(bases[at]) + 1] + bases[at + 1 :]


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
    qualities, is_wrong = gq_errors(cohort, vcf)
    assert 0.6 < is_wrong.sum() / (10 ** (qualities / -10)).sum() < 1.6


def test_repeats_long_indels_and_short_fragments(hard_cohort, tmp_path, device):
    call_variants(hard_cohort.reference, hard_cohort.alignments, tmp_path / "calls.vcf.gz", device=device)
    snps, indels = f1_scores(hard_cohort, tmp_path / "calls.vcf.gz")
    assert snps > 0.98 and indels > 0.95


@pytest.mark.parametrize(("length", "read_length"), [(30, 100), (50, 100), (90, 100), (180, 150)])
def test_indels_too_long_for_the_mapper_are_assembled(tmp_path, length, read_length):
    genome, inserted = random_genome({"c": 3000}, length), random_genome({"c": length}, 0)["c"]
    bases = genome["c"]
    changed = {"c": bases[:1000] + inserted + bases[1000:2000] + bases[2000 + length :]}
    cohort = map_cohort(
        tmp_path, genome, [[genome, changed], [changed, changed]], 40, read_length=read_length
    )
    call_variants(cohort.reference, cohort.alignments, tmp_path / "calls.vcf.gz")
    truth = [(999, bases[999], bases[999] + inserted), (1999, bases[1999 : 2000 + length], bases[1999])]
    for sample in range(2):
        expected = {normalized(genome, "c", *variant): sample + 1 for variant in truth}
        assert read_calls(tmp_path / "calls.vcf.gz", genome, sample) == expected


def test_overlapping_mates_count_once(call_reads):
    bases = with_snp(LONG, 180)
    pairs = [
        [(100 + n, "100M", bases[100 + n : 200 + n]), (150 + n, "100M", bases[150 + n : 250 + n])]
        for n in range(7)
    ]
    ((*_, call),) = call_reads(LONG, {"a": pairs})
    assert call.startswith("1/1:0,7:7:")


def test_overlapping_mates_count_once_in_each_exon(call_reads):
    bases = with_snp(with_snp(LONG, 130), 830)
    spliced = (100, "50M650N50M", bases[100:150] + bases[800:850])
    mates = [(110, "40M650N60M", bases[110:150] + bases[800:860]), (810, "100M", bases[810:910])]
    before = [(60, "80M", bases[60:140]), mates[0]]
    pairs = [[spliced, mates[0]]] * 3 + [[spliced, mates[1]]] * 4 + [before] * 2
    assert [call[:10] for *_, call in call_reads(LONG, {"a": pairs})] == ["1/1:0,9:9:"] * 2


def test_adapters_give_no_calls_even_if_the_mapper_aligned_them(call_reads):
    forward, reverse = with_snp(with_snp(LONG, 385), 390), with_snp(with_snp(LONG, 290), 295)
    pairs = [[(300, "100M", forward[300:400]), (280, "100M", reverse[280:380])]] * 8
    assert call_reads(LONG, {"a": pairs}) == []
    assert len(call_reads(LONG, {"a": [read for pair in pairs for read in pair]})) == 4


def test_a_one_sided_allele_is_filtered_but_kept(call_reads):
    bases = with_snp(LONG, 150)
    reads = [
        (100 + n, "100M", (bases if n % 2 else LONG)[100 + n : 200 + n], 16 * (n % 2)) for n in range(40)
    ]
    ((*_, failed, info, _, _),) = call_reads(LONG, {"a": reads})
    assert failed == "StrandBias" and ";MQ=60" in info
    assert call_reads(LONG, {"a": reads}, filters={"max_fs": None})[0][6] == "PASS"
    assert call_reads(LONG, {"a": reads}, filters={"min_mq": 61})[0][6] == "StrandBias;LowMQ"


@pytest.mark.parametrize(("lowered", "verdict"), [(0.6, "PASS"), (1, "MQBias")])
@pytest.mark.parametrize("depth", [200, 2000])
def test_depth_does_not_turn_a_lean_in_mapping_quality_into_a_bias(call_reads, depth, lowered, verdict):
    half, bases = depth // 2, with_snp(LONG, 150)[100:200]
    reads = [(100, "100M", bases, 0, 45 if n < lowered * half else 60) for n in range(half)]
    reads += [(100, "100M", LONG[100:200])] * half
    assert call_reads(LONG, {"a": reads}, max_depth=10_000)[0][6] == verdict


@pytest.mark.parametrize(("size", "deleted", "verdict"), [(1, 110, "PASS"), (2, 50, "LowQD")])
def test_a_repeats_indel_fails_by_qd_only_if_few_reads_show_it(call_reads, size, deleted, verdict):
    contig = f"{LEFT}G{'A' * 14}T{RIGHT}"
    reads = [(0, f"{len(contig)}M", contig)] * (300 - deleted)
    reads += [(0, f"60M{size}D{74 - size}M", contig[:60] + contig[60 + size :])] * deleted
    (record,) = call_reads(contig, {"a": reads}, max_depth=5000, filters={"min_qd": 10})
    assert float(record[7].split("QD=")[1].split(";")[0]) < 10 and record[6] == verdict


def test_deep_data_is_sampled_evenly_and_repeatably(call_reads):
    bases = with_snp(LONG, 150)
    # Reads of one allele come first, so taking the first few would lose the other.
    reads = [(100, "100M", source[100:200]) for source in (LONG, bases) for _ in range(2500)]
    calls = [call_reads(LONG, {"a": reads}, seed=seed)[0][-1].split(":") for seed in (1, 1, 2, 3)]
    assert calls[0] == calls[1] and len({call[1] for call in calls}) > 1
    for genotype, depths, depth, *_ in calls:
        assert genotype == "0/1" and depth == "100" and 35 <= int(depths.split(",")[0]) <= 65


def test_sampling_keeps_an_amplicons_allele_shares_wherever_its_reads_end(call_reads):
    # A deletion moves the far end of the reverse reads, here into another bin.
    deleted = (120, "50M20D50M", LONG[120:170] + LONG[190:240], 16)
    reads = [(140, "100M", LONG[140:240], 16)] * 1500 + [deleted] * 500
    (record,) = call_reads(LONG, {"a": reads}, ploidy=4)
    assert record[-1].startswith("0/0/0/1:")


def test_a_deep_locus_takes_no_reads_from_the_one_across_its_cut_site(call_reads):
    reads = [(150, "100M", LONG[150:250])] * 3000 + [(140, "20M", with_snp(LONG, 145)[140:160], 16)] * 20
    assert call_reads(LONG, {"a": reads})[0][-1].startswith("1/1:0,20:")


def test_an_amplicons_indel_is_not_taken_for_bias(call_reads):
    reads = [(100, "100M", LONG[100:200]), (100, "70M9D21M", LONG[100:170] + LONG[179:200])] * 50
    assert call_reads(LONG, {"a": reads}, use_duplicates=True)[0][6] == "PASS"
    asked = {"min_read_pos_rank_sum": -8}
    assert call_reads(LONG, {"a": reads}, use_duplicates=True, filters=asked)[0][6] == "ReadEnd"


def test_duplicates_are_used_on_request(call_reads):
    reads = [(100, "100M", with_snp(LONG, 150)[100:200], 1024 * (n > 2)) for n in range(10)]
    assert call_reads(LONG, {"a": reads})[0][-1].startswith("1/1:0,3:")
    assert call_reads(LONG, {"a": reads}, use_duplicates=True)[0][-1].startswith("1/1:0,10:")


def test_ploidy_by_sample_contig_and_stretch(call_reads):
    bases = with_snp(with_snp(LONG, 150), 650)
    reads = [(start, "100M", bases[start : start + 100]) for start in (100, 600) for _ in range(30)]
    by_contig = {"c": {"b": 1, "c": 0}, "c:1-500": {"b": 2}}
    found = call_reads(
        LONG, dict.fromkeys("abc", reads), ploidy={"a": 4, "b": 2, "c": 2}, contig_ploidy=by_contig
    )
    assert [[call.split(":")[0] for call in record[9:]] for record in found] == [
        ["1/1/1/1", "1/1", "."],
        ["1/1/1/1", "1", "."],
    ]
    assert [record[7].split(";")[1] for record in found] == ["AN=6", "AN=5"]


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
    assert (ref, alt) == ("GCACA", "G,GCACACA") and info.startswith("AC=1,1;AN=4;DP=21;QD=")
    assert both.startswith("1/2:0,5,7:12:") and plain.startswith("0/0:9,0,0:9:")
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

    reads = {name: [[read(), read()] if seed % 3 else read() for _ in range(12)] * 4 for name in "ab"}
    found = call_reads(contig, reads, ploidy=1 + seed % 4)

    assert [int(record[1]) for record in found] == sorted(int(record[1]) for record in found)
    for _, position, _, ref, alternates, *_ in found:
        assert contig[int(position) - 1 :].startswith(ref)
        assert len({ref, *alternates.split(",")}) == 2 + alternates.count(",")


def test_a_sample_that_has_lost_a_site_has_no_genotype_there(call_reads):
    deleted = [(100, "45M12D55M", LONG[100:145] + LONG[157:212])] * 8
    changed = [(100, "100M", with_snp(LONG, 150)[100:200])] * 8
    found = call_reads(LONG, {"lost": deleted, "changed": changed, "both": deleted + changed})
    assert [[call[:3] for call in record[9:]] for record in found] == [
        ["1/1", "0/0", "0/1"],
        ["./.", "1/1", "0/1"],
    ]
