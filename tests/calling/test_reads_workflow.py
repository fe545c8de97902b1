import gzip
import shutil
from statistics import mean

import pandas as pd
import pysam
import pytest

from calling.cohorts import records
from calling.scoring import compare, read_calls, read_genome, snps_and_indels, within
from warploci.calling.api import call_variants
from warploci.simulate.reads import write_fasta

pytestmark = pytest.mark.workflow
CALLS = "results/variants/cohort.vcf.gz"


def configure(folder, reference, rows, device="cpu", **options):
    """A row is (sample, fastq1, fastq2, alignment)."""
    lines = ["sample\tfastq1\tfastq2\talignment", *("\t".join(map(str, row)) for row in rows)]
    (folder / "samples.tsv").write_text("\n".join(lines) + "\n")
    return {"device": device, "reads": {"reference": str(reference), "samples": "samples.tsv", **options}}


def paired(folder, sample):
    return sample, folder / f"{sample}_R1.fastq.gz", folder / f"{sample}_R2.fastq.gz", ""


def test_na12878_from_fastq(data, snakemake, tmp_path, device):
    folder = data / "reads/na12878"
    snakemake(tmp_path, configure(tmp_path, folder / "ref.fa", [paired(folder, "NA12878")], device))

    genome = read_genome(folder / "ref.fa")
    truth = read_calls(folder / "truth.vcf", genome, least_quality=0)
    missed, false = compare(read_calls(tmp_path / CALLS, genome), truth, genome)
    assert snps_and_indels(within(truth, folder / "confident.bed")) == (45, 4)
    assert within(missed + false, folder / "confident.bed") == []
    # Over the whole window, GATK misses no SNP and 3 indels, and has 35 calls that the truth lacks.
    missed_snps, missed_indels = snps_and_indels(missed)
    assert missed_snps == 0 and missed_indels <= 3 and len(false) <= 35
    assert pysam.AlignmentFile(str(tmp_path / "results/reads/NA12878.bam")).mapped > 51_000


def test_three_shallow_people_agree_with_bcftools(data, snakemake, tmp_path, device):
    folder = data / "reads/1000g"
    rows = [paired(folder, sample) for sample in ("HG00100", "HG00101", "HG00102")]
    snakemake(tmp_path, configure(tmp_path, folder / "ref.fa", rows, device))

    ours = {record.pos: record.samples for record in pysam.VariantFile(str(tmp_path / CALLS)).fetch("17")}
    theirs = [record for record in pysam.VariantFile(str(folder / "bcftools.vcf")) if record.qual >= 20]
    assert len(theirs) == 10 and len(ours) <= 11
    for record in theirs:
        for sample, call in ours[record.pos].items():
            # One read cannot tell 0/1 from 1/1, so there the two priors decide.
            assert call["GT"] == record.samples[sample]["GT"] or call["DP"] == 1


def test_na12878_in_shards_with_targets_ploidies_and_gvcfs(data, snakemake, tmp_path, device):
    """The same reads stand for a woman and a man, and two stretches for X and Y."""
    folder, x, y = data / "reads/na12878", range(60_000, 80_000), range(80_000, 90_000)
    bam, bed = folder / "NA12878.bam", tmp_path / "targets.bed"
    shutil.copy(bam, tmp_path / "him.bam")
    (tmp_path / "samples.tsv").write_text(f"sample\talignment\tsex\nher\t{bam}\tF\nhim\thim.bam\tM\n")
    spans = [(5000, 30_000), (30_500, 31_000), (50_000, 105_000)]
    bed.write_text("".join(f"chr20s\t{start}\t{stop}\n" for start, stop in spans))
    ploidies = {"chr20s:60001-80000": {"male": 1}, "chr20s:80001-90000": {"male": 1, "female": 0}}
    reads = {"reference": str(folder / "ref.fa"), "samples": "samples.tsv", "targets": bed.name}
    reads |= {"gvcf": True, "shards": 3, "contig_ploidy": ploidies}

    snakemake(tmp_path, {"device": device, "reads": reads})

    genome, gvcf = read_genome(folder / "ref.fa"), tmp_path / "results/variants/gvcf/her.g.vcf.gz"
    truth = read_calls(folder / "truth.vcf", genome, least_quality=0)
    hers = {key: truth[key] for key in within(truth, bed) if key[1] not in y}
    for vcf in (tmp_path / CALLS, gvcf):
        calls = read_calls(vcf, genome, "her")
        missed, false = compare(calls, hers, genome)
        assert missed == within(false, folder / "confident.bed") == [] and within(calls, bed) == list(calls)
    his = read_calls(tmp_path / CALLS, genome, "him")
    haploid = [key for key in truth if truth[key] == 2 and len(key[2] + key[3]) == 2 and key[1] in (*x, *y)]
    assert len(haploid) > 5 and {his.get(key) for key in haploid} == {1}
    for record in pysam.VariantFile(str(tmp_path / CALLS)):
        assert len(record.samples["him"]["GT"]) == (1 if x.start <= record.start < y.stop else 2)
        assert (record.samples["her"]["GT"] == (None,)) == (record.start in y)
    places = {place for start, stop in spans for place in range(start, stop)}
    covered = {place for record in pysam.VariantFile(str(gvcf)) for place in range(record.start, record.stop)}
    assert covered == places - set(y)
    depths = [int(line.split()[2]) for line in pysam.depth("-aa", "-sJ", "-Q20", str(bam)).splitlines()]
    summary = pd.read_table(tmp_path / "results/variants/summary.tsv", index_col="sample")
    for sample, own in (("her", covered), ("him", places)):
        assert summary.loc[sample, "mean_depth"] == pytest.approx(mean(depths[n] for n in own), rel=0.02)
        assert summary.loc[sample, "covered_1x"] == pytest.approx(mean(depths[n] > 0 for n in own), abs=0.002)


def test_sparse_single_end_yeast(data, snakemake, tmp_path):
    folder = data / "reads/yeast"
    rows = [(sample, folder / f"{sample}.fastq.gz", "", "") for sample in "AB"]
    snakemake(tmp_path, configure(tmp_path, folder / "genome.fa", rows))

    reads = pysam.AlignmentFile(str(tmp_path / "results/reads/A.bam"))
    assert sum(not read.is_supplementary for read in reads) == 25_000
    ours = list(pysam.VariantFile(str(tmp_path / CALLS)))
    theirs = {record.pos for record in pysam.VariantFile(str(folder / "bcftools.vcf"))}
    assert len(ours) > 50 and sum(record.pos in theirs for record in ours) > 0.9 * len(ours)
    without_reads = [call["GT"] for record in ours for call in record.samples.values() if not call["DP"]]
    assert set(without_reads) == {(None, None)}


def test_lanes_bam_and_cram_give_the_same_calls_and_inputs_are_left_alone(cohort, snakemake, tmp_path):
    given = tmp_path / "Ann's reads (1)"
    given.mkdir()
    (given / "genome.fa.gz").write_bytes(gzip.compress(cohort.reference.read_bytes().lower()))
    for mate, path in enumerate(cohort.lanes["s0"], 1):
        lines = path.read_text().splitlines(keepends=True)
        (given / f"a{mate}.fq").write_text("".join(lines[:4000]))
        (given / f"b{mate}.fq").write_text("".join(lines[4000:]))
    shutil.copy(cohort.alignments["s1"][0], given / "s1.bam")
    as_cram = ["-C", "-T", cohort.reference, "-o", given / "s2.cram", cohort.alignments["s2"][0]]
    pysam.view(*map(str, as_cram), catch_stdout=False)
    before = sorted(given.iterdir())
    rows = [("s0", given / f"{lane}1.fq", given / f"{lane}2.fq", "") for lane in "ab"]
    rows += [("s1", "", "", given / "s1.bam"), ("s2", "", "", given / "s2.cram")]
    config = configure(tmp_path, given / "genome.fa.gz", rows)

    snakemake(tmp_path, config)

    call_variants(cohort.reference, cohort.alignments, tmp_path / "plain.vcf.gz", device="cpu")
    assert (tmp_path / CALLS).read_bytes() == (tmp_path / "plain.vcf.gz").read_bytes()
    assert sorted(given.iterdir()) == before
    assert "Nothing to be done" in snakemake(tmp_path, config, "--dry-run")
    for listed, ploidy in [(rows, 1), (rows[:-1], 2)]:
        planned = snakemake(
            tmp_path, configure(tmp_path, given / "genome.fa.gz", listed, ploidy=ploidy), "--dry-run"
        )
        assert "rule call_variants" in planned and "rule map_reads" not in planned


def test_samples_come_and_go_as_in_a_fresh_run(cohort, snakemake, tmp_path):
    rows = [(name, *cohort.lanes[name], "") for name in ("s0", "s1")] + [
        ("s2", "", "", *cohort.alignments["s2"])
    ]
    (tmp_path / "targets.bed").write_text("one\t500\t8000\ntwo\t0\t3000\n")
    options = {"gvcf": True, "shards": 2, "targets": "targets.bed", "contig_ploidy": {"two": 4}}
    snakemake(tmp_path, configure(tmp_path, cohort.reference, [rows[0], rows[2]], **options))
    (tmp_path / "results/reads/mine.bam").write_bytes(cohort.alignments["s1"][0].read_bytes())

    printed = snakemake(tmp_path, configure(tmp_path, cohort.reference, rows[:2], **options))

    assert printed.count("rule map_reads:") == printed.count("rule write_gvcf:") == 1
    pair = {name: cohort.alignments[name] for name in ("s0", "s1")}
    targets, plain = tmp_path / "targets.bed", tmp_path / "plain/calls.vcf.gz"
    call_variants(
        cohort.reference, pair, plain, targets=targets, contig_ploidy={"two": 4}, summary=plain.parent
    )
    assert records(tmp_path / CALLS) == records(plain)
    assert (tmp_path / "results/variants/summary.tsv").read_text() == (
        tmp_path / "plain/summary.tsv"
    ).read_text()

    snakemake(tmp_path, configure(tmp_path, cohort.reference, rows[1:2], **options))

    assert list(pysam.VariantFile(str(tmp_path / CALLS)).header.samples) == ["s1"]
    left = [path for folder in ("reads", "variants") for path in (tmp_path / "results" / folder).rglob("*.*")]
    assert sorted(path.name for path in left) == [
        *("cohort.vcf.gz", "cohort.vcf.gz.tbi", "depth.png", "mine.bam", "quality.png"),
        *("s1.bam", "s1.bam.bai", "s1.g.vcf.gz", "s1.g.vcf.gz.tbi", "summary.tsv"),
    ]
    assert not list((tmp_path / "logs").rglob("s[02].*"))


def test_the_sheets_sexes_reach_quality_control(cohort, snakemake, tmp_path):
    rows = [
        f"{name},{files[0]},{sex}"
        for (name, files), sex in zip(cohort.alignments.items(), "MMF", strict=True)
    ]
    (tmp_path / "samples.csv").write_text("\n".join(["sample,alignment,sex", *rows]))
    reads = {
        "reference": str(cohort.reference),
        "samples": "samples.csv",
        "contig_ploidy": {"two": {"male": 1, "female": 0}},
    }
    snakemake(
        tmp_path,
        {"device": "cpu", "reads": reads, "genotypes": {"inheritance": {"two": "y"}, "components": 0}},
    )
    markers = pd.read_table(tmp_path / "results/genotypes/variants.tsv.gz").query("chromosome == 'two'")
    assert len(markers) > 3 and not markers["missing_rate"].any()


def test_bad_reads_stop_the_run_and_leave_no_output(cohort, snakemake, tmp_path):
    first, second = (path.read_bytes() for path in cohort.lanes["s0"])
    (tmp_path / "cut.fq.gz").write_bytes(gzip.compress(first)[:-3000])
    (tmp_path / "late.fq").write_bytes(second.split(b"\n", 4)[4])
    write_fasta(tmp_path / "renamed.fa", {f"chr_{name}": bases for name, bases in cohort.genome.items()})
    rows = [
        ("cut", "cut.fq.gz", "", ""),
        ("late", cohort.lanes["s0"][0], "late.fq", ""),
        ("elsewhere", "", "", cohort.alignments["s0"][0]),
    ]

    printed = snakemake(tmp_path, configure(tmp_path, "renamed.fa", rows), "--keep-going", succeeds=False)

    assert "cut.fq.gz: is truncated or damaged" in printed
    assert "read 1: the mates are out of step" in printed
    assert "contig names 'one', 'two' are not in the reference, which has 'chr_one', 'chr_two'" in printed
    assert not [path for path in (tmp_path / "results/reads").rglob("*") if path.is_file()]
    assert not (tmp_path / CALLS).exists()


def test_a_bad_sheet_stops_the_run_before_any_job(cohort, snakemake, tmp_path):
    printed = snakemake(
        tmp_path, configure(tmp_path, cohort.reference, [("a", "gone.fq", "", "")]), succeeds=False
    )
    assert "samples.tsv, line 2, column 'fastq1': there is no file 'gone.fq'" in printed
    assert "Traceback" not in printed and not (tmp_path / "results").exists()
