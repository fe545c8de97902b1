"""The same reads give the same records however they are stored or cut up, and other programs read them."""

import gzip
import math
import shutil
import subprocess

import numpy as np
import pandas as pd
import pysam
import pysam.bcftools
import pytest

from calling.cohorts import map_cohort, planted, records, write_bam
from calling.scoring import read_calls
from warploci.calling import caller, shards
from warploci.calling.api import call_variants
from warploci.calling.mapping import map_reads
from warploci.calling.stage import run_calling, run_shard
from warploci.errors import InputError
from warploci.formats import reference
from warploci.simulate.reads import random_genome


def called(cohort, folder, alignments=None, **options):
    call_variants(cohort.reference, alignments or cohort.alignments, folder / "calls.vcf.gz", **options)
    return records(folder / "calls.vcf.gz")


@pytest.fixture
def tiny_windows(monkeypatch):
    def shrink():
        monkeypatch.setattr(caller, "_WINDOW_BASES_A_SAMPLE", 1)
        monkeypatch.setattr(caller, "_LEAST_WINDOW_BASES", 20_000)
        monkeypatch.setattr(shards, "_SHORTEST_PIECE", 1)
        monkeypatch.setattr(caller, "_LEAST_PIECE_BYTES_A_FILE", 1)

    return shrink


@pytest.mark.parametrize("max_depth", [500, 15])
def test_records_do_not_depend_on_windows_threads_or_sample_order(
    hard_cohort, tmp_path, tiny_windows, max_depth
):
    whole = called(hard_cohort, tmp_path, threads=1, max_depth=max_depth)
    tiny_windows()
    cut = called(
        hard_cohort, tmp_path, dict(reversed(hard_cohort.alignments.items())), threads=3, max_depth=max_depth
    )
    assert len(whole) > 300
    assert [record[:9] + record[:8:-1] for record in cut] == whole


@pytest.mark.parametrize("jobs", [2, 7, 60])
def test_shards_are_balanced_and_change_nothing(hard_cohort, tmp_path, jobs):
    inputs, how = (hard_cohort.reference, hard_cohort.alignments, {}), {"device": "cpu", "threads": 1}
    parts = [(tmp_path / f"{n}.bgz", tmp_path / f"{n}.npz") for n in range(jobs)]
    for n, files in enumerate(parts):
        run_shard(*inputs, (n, jobs), *files, **how)
    run_calling(*inputs, tmp_path / "joined/calls.vcf.gz", parts, **how)
    assert records(tmp_path / "joined/calls.vcf.gz") == called(hard_cohort, tmp_path, summary=tmp_path)
    assert (tmp_path / "joined/summary.tsv").read_text() == (tmp_path / "summary.tsv").read_text()
    reads = [np.load(counts)["arr_0"].sum() for _, counts in parts]
    assert max(reads) < sum(reads) * (1 / jobs + 0.1)


def test_targets_give_the_records_that_lie_in_them(hard_cohort, tmp_path):
    spans = [("one", 100, 1500), ("one", 7000, 7400), ("one", 29_000, 30_000), ("two", 5000, 9000)]
    (tmp_path / "targets.bed").write_text("".join(f"{name}\t{start}\t{end}\n" for name, start, end in spans))
    expected = [
        record
        for record in called(hard_cohort, tmp_path)
        if any(record[0] == name and start < int(record[1]) <= end for name, start, end in spans)
    ]
    assert len(expected) > 40
    assert called(hard_cohort, tmp_path, targets=tmp_path / "targets.bed") == expected


def test_mistaken_arguments_are_named(cohort, tmp_path):
    (tmp_path / "genome.fa.gz").write_bytes(gzip.compress(cohort.reference.read_bytes()))
    with pytest.raises(InputError, match="copy_reference"):
        call_variants(tmp_path / "genome.fa.gz", cohort.alignments, tmp_path / "calls.vcf.gz")
    with pytest.raises(ValueError, match="compressed VCF"):
        call_variants(cohort.reference, cohort.alignments, tmp_path / "calls.bcf")
    with pytest.raises(ValueError, match="cannot name a sample"):
        called(cohort, tmp_path, {"a\tb": cohort.alignments["s0"]})
    for lanes in (cohort.lanes["s0"], [cohort.lanes["s0"] * 2], []):
        with pytest.raises(ValueError, match="lists of one or two files"):
            map_reads(cohort.index, lanes, tmp_path / "a.bam", sample="a")


def test_several_samples_in_one_file(cohort, tmp_path):
    merged = str(tmp_path / "all.bam")
    pysam.merge("--write-index", merged, *(str(path) for (path,) in cohort.alignments.values()))
    for names in (["s0", "s1", "s2"], ["s2", "s0"]):
        apart = called(cohort, tmp_path, {name: cohort.alignments[name] for name in names})
        assert called(cohort, tmp_path, {name: [merged] for name in names}) == apart
    with pytest.raises(InputError, match=r"holds several samples.*'S1' is none of them"):
        called(cohort, tmp_path, {"S1": [merged]})


def test_a_soft_masked_reference_with_ambiguous_bases(call_reads, tmp_path):
    bases = random_genome({"c": 100}, 1)["c"]
    reads = [(0, "100M", f"{bases[:30]}A{bases[31:60]}C{bases[61:]}")] * 9
    found = call_reads(f"{bases[:30]}r{bases[31:60].lower()}t{bases[61:]}", {"a": reads})
    assert [record[1:5] for record in found] == [["61", ".", "T", "C"]]


def test_a_thousand_small_contigs(tmp_path):
    genome = random_genome({f"scaffold{n}": 400 for n in range(1000)}, 1)
    changed = {
        name: bases[:200] + "ACGTA"["ACGT".index(bases[200]) + 1] + bases[201:]
        for name, bases in genome.items()
    }
    cohort = map_cohort(tmp_path, genome, [[changed]], 8, fragment_length=200)
    called(cohort, tmp_path, ploidy=1, threads=2)
    calls = read_calls(tmp_path / "calls.vcf.gz", genome)
    assert len(calls) > 990 and {position for _, position, *_ in calls} == {200}


def test_a_chromosome_beyond_512_megabases(tmp_path):
    start, bases = 2**29 + 1000, random_genome({"c": 100}, 1)["c"]
    with pysam.BGZFile(str(tmp_path / "genome.fa.gz"), "wb") as file:
        file.write(b">3B\n")
        for _ in range(512):
            file.write(b"N" * 2**20)
        file.write(f"{'N' * 1000}{bases[:50]}A{bases[51:]}\n".encode())
    write_bam(tmp_path / "a.bam", "3B", start + 100, [(start, "100M", f"{bases[:50]}T{bases[51:]}")] * 9)
    (tmp_path / "targets.bed").write_text(f"3B\t{start}\t{start + 100}\n")
    vcf = tmp_path / "calls.vcf.gz"
    call_variants(
        tmp_path / "genome.fa.gz", {"a": [tmp_path / "a.bam"]}, vcf, targets=tmp_path / "targets.bed"
    )
    (record,) = pysam.VariantFile(str(vcf)).fetch("3B", start)
    assert (record.start, record.alleles) == (start + 50, ("A", "T"))
    assert [path.name for path in tmp_path.glob("calls.vcf.gz.*")] == ["calls.vcf.gz.csi"]


def test_mapping_writes_csi_for_long_contigs_and_may_leave_duplicates(cohort, tmp_path, monkeypatch):
    lanes, bam = [cohort.lanes["s0"]] * 2, tmp_path / "a.bam"
    map_reads(cohort.index, lanes, bam, sample="a")
    assert sum(read.is_duplicate for read in pysam.AlignmentFile(str(bam))) > 1000
    monkeypatch.setattr(reference, "_LONGEST_WITHOUT_CSI", 5000)
    map_reads(cohort.index, lanes, bam, sample="a", mark_duplicates=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.bam", "a.bam.csi"]
    assert {read.is_duplicate for read in pysam.AlignmentFile(str(bam)).fetch("one")} == {False}


def test_a_gvcf_covers_each_base_and_holds_the_samples_variants(cohort, tmp_path, tiny_windows):
    alone = {"s0": cohort.alignments["s0"]}
    whole = called(cohort, tmp_path, alone, gvcf=True)
    in_blocks, in_variants = (
        {name: np.zeros(len(bases), int) for name, bases in cohort.genome.items()} for _ in "ab"
    )
    for record in pysam.VariantFile(str(tmp_path / "calls.vcf.gz")):
        call, is_block = record.samples[0], record.alts == ("<NON_REF>",)
        (in_blocks if is_block else in_variants)[record.contig][record.start : record.stop] += 1
        assert record.alts[-1] == "<NON_REF>" and cohort.genome[record.contig].startswith(
            record.ref, record.start
        )
        if is_block:
            assert call["GT"] == ((0, 0) if call["DP"] else (None, None))
            assert call["MIN_DP"] < 20 or call["GQ"] >= 20
    for name in cohort.genome:
        np.testing.assert_array_equal(in_blocks[name], in_variants[name] == 0)
    assert read_calls(tmp_path / "calls.vcf.gz", cohort.genome, least_quality=50) == planted(cohort, 0)
    tiny_windows()
    assert called(cohort, tmp_path, alone, gvcf=True, threads=2) == whole


@pytest.mark.parametrize("is_gvcf", [False, True])
def test_bcftools_reads_the_output_and_finds_nothing_to_normalize(hard_cohort, tmp_path, capfd, is_gvcf):
    alignments = dict(list(hard_cohort.alignments.items())[: 1 if is_gvcf else 4])
    by_contig = {"two": {"s0": 1}, "one:1-4000": {"s0": 0}, "one:4001-9000": 4}
    found = called(hard_cohort, tmp_path, alignments, gvcf=is_gvcf, contig_ploidy=by_contig)
    vcf, bcf = str(tmp_path / "calls.vcf.gz"), str(tmp_path / "calls.bcf")
    pysam.bcftools.norm("-f", str(hard_cohort.reference), "-Ob", "-o", bcf, vcf, catch_stdout=False)
    assert [(record.pos, record.ref) for record in pysam.VariantFile(bcf)] == [
        (int(row[1]), row[3]) for row in found
    ]
    for record in pysam.VariantFile(bcf):
        for call in (call for call in record.samples.values() if None not in call["GT"]):
            assert len(call["PL"]) == math.comb(len(call["GT"]) + len(record.alts), len(record.alts))
    assert "[W::" not in pysam.bcftools.norm.get_messages() + capfd.readouterr().err
    if shutil.which("bcftools"):
        assert not subprocess.run(["bcftools", "stats", "-s-", vcf], capture_output=True, check=True).stderr


def test_the_summary_agrees_with_samtools_and_the_truth(cohort, tmp_path):
    called(cohort, tmp_path, summary=tmp_path)
    table = pd.read_csv(tmp_path / "summary.tsv", sep="\t", index_col="sample")
    for number, (name, (bam,)) in enumerate(cohort.alignments.items()):
        row, truth = table.loc[name], planted(cohort, number)
        reads = [read for read in pysam.AlignmentFile(str(bam)) if not read.is_supplementary]
        mapped = [read for read in reads if read.is_mapped]
        depths = [
            int(line.split()[2]) for line in pysam.depth("-a", "-s", "-J", "-Q20", str(bam)).splitlines()
        ]
        snps = [ref + alt for _, _, ref, alt in truth if len(ref) == len(alt)]
        transitions = sum(change in ("AG", "GA", "CT", "TC") for change in snps)
        assert (row.reads, row.snps, row.indels) == (len(reads), len(snps), len(truth) - len(snps))
        assert row.mapping_rate == pytest.approx(len(mapped) / len(reads), rel=1e-4)
        assert row.duplicate_rate == pytest.approx(np.mean([read.is_duplicate for read in mapped]), rel=1e-4)
        assert row.mean_depth == pytest.approx(np.mean(depths), rel=0.005)
        assert row.ti_tv == pytest.approx(transitions / (len(snps) - transitions), rel=1e-4)
    assert {path.name for path in tmp_path.glob("*.png")} == {"depth.png", "quality.png"}
