import gzip

import pysam
import pytest

from warploci.calling import mapping
from warploci.calling.mapping import map_reads
from warploci.formats.fastq import read_fastq
from warploci.simulate.reads import write_reads


def reverse_complement(bases):
    return bases.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def write_fastq(path, reads):
    path.write_text("".join(f"@r{n}\n{bases}\n+\n{'I' * len(bases)}\n" for n, bases in enumerate(reads)))
    return path


def test_mate_fields_are_those_of_samtools_fixmate(cohort, tmp_path):
    one, two = cohort.genome.values()
    pairs = [
        (one[100:200], reverse_complement(one[300:400])),
        (reverse_complement("T" * 20 + one[1300:1380]), one[1100:1200]),
        (one[2000:2100], two[500:600]),
        (reverse_complement(one[3000:3100]), "N" * 100),
        ("", one[4000:4100]),
        ("N" * 50, ""),
    ]
    lane = [write_fastq(tmp_path / f"{n}.fq", mates) for n, mates in enumerate(zip(*pairs, strict=True))]
    map_reads(cohort.index, [lane], tmp_path / "a.bam", sample="a")
    pysam.sort("-n", "-o", str(tmp_path / "named.bam"), str(tmp_path / "a.bam"))
    pysam.fixmate("-m", str(tmp_path / "named.bam"), str(tmp_path / "fixed.bam"))

    ours, fixed = (list(pysam.AlignmentFile(str(tmp_path / name))) for name in ("named.bam", "fixed.bam"))

    assert [read.get_forward_sequence() or "" for read in ours] == [bases for pair in pairs for bases in pair]
    assert [read.is_mapped for read in ours] == [True] * 7 + [False, False, True, False, False]
    for read, expected in zip(ours, fixed, strict=True):
        assert read.to_string().split("\t")[:11] == expected.to_string().split("\t")[:11]
        assert read.get_tag("ms") == expected.get_tag("ms")
        assert read.mate_is_unmapped or read.get_tag("MC") == expected.get_tag("MC")
    assert ours[0].is_proper_pair and ours[2].cigartuples[0][0] == pysam.CSOFT_CLIP


def test_a_split_read_has_one_primary_record(cohort, tmp_path):
    chimera = cohort.genome["one"][500:580] + reverse_complement(cohort.genome["two"][700:760])
    map_reads(cohort.index, [[write_fastq(tmp_path / "1.fq", [chimera])]], tmp_path / "a.bam", sample="a")
    reads = pysam.AlignmentFile(str(tmp_path / "a.bam"))
    assert [(read.reference_name, read.flag) for read in reads] == [("one", 0), ("two", 2064)]


def test_lanes_are_read_groups_and_duplicates_are_found_across_them(cohort, tmp_path):
    map_reads(cohort.index, [cohort.lanes["s0"]] * 2, tmp_path / "a.bam", sample="a")
    with pysam.AlignmentFile(str(tmp_path / "a.bam")) as bam:
        reads = list(bam.fetch("two"))
    assert {read.get_tag("RG") for read in reads} == {"a.1", "a.2"}
    assert 0.5 <= sum(read.is_duplicate for read in reads) / len(reads) < 0.51
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.bam", "a.bam.bai"]


def test_the_bam_does_not_depend_on_threads(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "read_fastq", lambda paths: read_fastq(paths, 100))
    for threads in (1, 2):
        map_reads(
            cohort.index, [cohort.lanes["s0"]], tmp_path / f"{threads}.bam", sample="a", threads=threads
        )
    assert gzip.decompress((tmp_path / "1.bam").read_bytes()) == gzip.decompress(
        (tmp_path / "2.bam").read_bytes()
    )


@pytest.mark.parametrize("paired", [True, False])
def test_simulated_reads_have_the_depth_asked_for_and_reproducible_bytes(cohort, tmp_path, paired):
    for name in "ab":
        mates = tmp_path / f"{name}2.fq.gz" if paired else None
        write_reads([cohort.genome] * 2, tmp_path / f"{name}.fq.gz", mates, depth=4, seed=5)
    assert (tmp_path / "a.fq.gz").read_bytes() == (tmp_path / "b.fq.gz").read_bytes()
    ((reads,),) = read_fastq([tmp_path / "a.fq.gz"])
    assert sum(map(len, reads.bases)) * (1 + paired) == 4 * 12_000


def test_an_index_is_built_in_a_new_folder(cohort, tmp_path):
    mapping.build_index(cohort.reference, tmp_path / "new/index")
    assert (tmp_path / "new/index.mbw").exists()
