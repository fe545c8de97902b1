import gzip
from pathlib import Path

import pysam
import pytest

from warploci.calling.api import call_variants
from warploci.calling.settings import caller_options, gvcf_options
from warploci.errors import InputError
from warploci.formats.bam import index_alignment
from warploci.formats.bed import read_bed
from warploci.formats.fastq import Reads, read_fastq
from warploci.formats.genome import Axis
from warploci.formats.reference import contig_lengths, copy_reference
from warploci.formats.sample_sheet import SampleFiles, read_sample_sheet
from warploci.simulate.reads import write_fasta

FASTQ = "@a note\nACGT\n+\n@III\n@b\nGG\n+b\nII\n"


def fastq(*names):
    return "".join(f"@{name}\nA\n+\nI\n" for name in names)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content=""):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.mark.parametrize("batch_reads", [1, 2, 100])
@pytest.mark.parametrize(
    "text",
    [FASTQ, FASTQ.rstrip(), FASTQ + "\n", FASTQ + "\n" * 9, FASTQ.replace("\n", "\r\n"), "\ufeff" + FASTQ],
)
def test_fastq_as_it_is_saved(write, text, batch_reads):
    batches = [
        reads for (reads,) in read_fastq([write("a.fq.gz", gzip.compress(text.encode()))], batch_reads)
    ]
    joined = Reads(*([item for batch in field for item in batch] for field in zip(*batches, strict=True)))
    assert joined == (["a", "b"], ["ACGT", "GG"], ["@III", "II"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no reads"),
        (FASTQ[:-6], "line 5: the last record is incomplete"),
        (FASTQ[:-2], "line 5: a record's bases and qualities differ in length"),
        (">a\nACGT\n>b\nACGT\n", "line 1: a record does not start with '@'"),
        (FASTQ + "\n" + fastq("c"), "line 9: a record does not start with '@'"),
        (FASTQ + "\n" + fastq(*"cdefg"), "line 9: a record does not start with '@'"),
        ("@a\nAC\nGT\n+\nII\nII\n", "line 1: a record's third line"),
        ("@a\nA\tGT\n+\nIIII\n", "no base or quality"),
        ("@a\nACGT\n+\nhhBa\n", "Phred\\+64"),
    ],
)
def test_bad_fastq(write, text, message):
    with pytest.raises(InputError, match=message):
        list(read_fastq([write("a.fq", text)]))


@pytest.mark.parametrize("names", [("x/1", "x/2"), ("x 1:N:0", "x 2:N:0"), ("x.1", "x.2")])
def test_mates_lose_their_suffixes(write, names):
    ((first, second),) = read_fastq([write("1.fq", fastq(names[0])), write("2.fq", fastq(names[1]))])
    assert first.names == second.names == ["x"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("abcd", "abdc", "1.fq, read 3: the mates are out of step: 'c' is paired with 'd' in 2.fq"),
        ("abc", "ab", "2.fq: the mates are out of step: it ends after 2 reads"),
        ("abc", "abcd", "1.fq: the mates are out of step: it ends after 3 reads"),
    ],
)
def test_mates_out_of_step(write, first, second, message):
    with pytest.raises(InputError, match=message):
        list(read_fastq([write("1.fq", fastq(*first)), write("2.fq", fastq(*second))], 2))


def test_sheet_with_lanes_and_paths_from_either_folder(write):
    for name in ("a1.fq", "sheets/a2.fq", "sheets/a3.fq", "b.bam"):
        write(name)
    text = "Sample,FASTQ1,fastq2,alignment,note\n007,a1.fq,a2.fq,,x\nNA,,,b.bam,\n007,a3.fq,NA,-,\n"
    assert read_sample_sheet(write("sheets/samples.csv", text)) == {
        "007": SampleFiles(lanes=[["a1.fq", "sheets/a2.fq"], ["sheets/a3.fq"]]),
        "NA": SampleFiles(alignments=["b.bam"]),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,fastq1\na,1.fq", "no column 'sample'"),
        ("sample,note\na,x", "no column 'fastq1' or 'alignment'"),
        ("sample,fastq1,fastq_2\na,1.fq,2.fq", "unknown column 'fastq_2'. Did you mean 'fastq2'"),
        ("sample,fastq1\na,3.fq", "line 2, column 'fastq1': there is no file '3.fq'"),
        ("sample,fastq1\na,{1}.fq", "cannot take the braces"),
        ("sample,fastq1\n../a,1.fq", "cannot be a sample's name"),
        ("sample,fastq1\na,1.fq\nb,./1.fq", "line 3.*already listed on line 2"),
        ("sample,fastq1,fastq2\na,,2.fq", "'a' has fastq2"),
        ("sample,fastq1,alignment\na,1.fq,2.fq", "'a' has fastq1 and alignment"),
        ("sample,fastq1\na,1.fq\nb,NA", "'b' has no file"),
        ("sample,fastq1,ploidy\na,1.fq,two", "column 'ploidy': 'two' is not a ploidy"),
        ("sample,fastq1,ploidy\na,1.fq,2\na,2.fq,4", "line 3.*has 4 here, but 2 above"),
    ],
)
def test_bad_sheet(write, text, message):
    write("1.fq"), write("2.fq")
    with pytest.raises(InputError, match=message):
        read_sample_sheet(write("samples.csv", text))


def test_a_ragged_compressed_reference_is_tidied(write):
    copy_reference(write("in.fa.gz", gzip.compress(b"\r\n>a x\r\nacg\r\nTNRAC \r\n\r\n>b\r\nGG")), "out.fa")
    assert Path("out.fa").read_text() == ">a\nACGTNRAC\n>b\nGG\n"
    assert contig_lengths("out.fa") == {"a": 8, "b": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("ACGT\n", "does not start with a '>' line"),
        (">a\nAC\n>a\nAC\n", "two contigs named 'a'"),
        (">a\n>b\nAC\n", "'a' has 0 bases"),
        (">a\nAC\n>b,c\nAC\n", "line 3: 'b,c' cannot name a contig"),
        (">a\nAC\nMKLE\n", "line 3: 'L' is not a base"),
    ],
)
def test_bad_reference(write, text, message):
    with pytest.raises(InputError, match=message):
        copy_reference(write("in.fa", text), "out.fa")
    assert [path.name for path in Path().iterdir()] == ["in.fa"]


def test_bad_alignments(cohort, write):
    bam = cohort.alignments["s0"][0]
    pysam.sort("-n", "-o", "named.bam", str(bam))
    write_fasta("other.fa", cohort.genome | {"two": "ACGT"})
    for path, reference, message in [
        (write("cut.bam", bam.read_bytes()[:-5000]), cohort.reference, "cannot be read.*truncated"),
        ("named.bam", cohort.reference, "not sorted"),
        (cohort.lanes["s0"][0], cohort.reference, "BAM or CRAM"),
        (bam, "other.fa", "the contig 'two' has 3,000 bases, but 4 in the reference"),
    ]:
        with pytest.raises(InputError, match=message):
            index_alignment(path, reference, "index")
    assert not Path("index").exists()


def test_a_cram_of_another_reference_is_refused(cohort, write):
    pysam.view(
        "-C", "-T", str(cohort.reference), "-o", "a.cram", str(cohort.alignments["s0"][0]), catch_stdout=False
    )
    write_fasta("other.fa", {name: bases[::-1] for name, bases in cohort.genome.items()})
    with pytest.raises(InputError, match=r"'one' has other bases.*the very reference"):
        index_alignment("a.cram", "other.fa", "index")
    index_alignment("a.cram", cohort.reference, "index")
    with pytest.raises(InputError, match="the very reference"):
        call_variants("other.fa", {"a": [("a.cram", "index")]}, "calls.vcf.gz")
    assert not list(Path().glob("*calls*"))


@pytest.mark.parametrize(
    "text",
    [
        "a\t0\t10\na\t5\t20\nb\t90\t100\n",
        "\ufefftrack name=x\r\n#note\r\nb\t90\t100\tgene one\t0\t+\r\n\r\na\t0\t20",
        'Panel 2\n"chrom","start","end"\n"a",0,20\n,,\n"b",90,100\n',
        "a  0 20\nb;90;100\n",
    ],
)
def test_bed_as_it_is_saved(write, text):
    axis = Axis({"a": 50, "b": 100})
    spans = read_bed(write("t.bed", text), axis)
    assert (spans - axis.contigs[:, :1]).tolist() == [[0, 20], [90, 100]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no targets"),
        ("a\t0\t5\nchra\t0\t5", "line 2: the reference has no contig 'chra'"),
        ("a\t0\t51", "line 1: 51 is past the 50 bases"),
        ("a\t7\t7", "holds no base"),
        ("a:1-20", "no start and end"),
        ("a\t1e1\t20", "no start and end"),
        ("a\t1 020\t1 040", "no start and end"),
    ],
)
def test_bad_bed(write, text, message):
    with pytest.raises(InputError, match=message):
        read_bed(write("t.bed", text), Axis({"a": 50}))


def test_ploidy_and_sex_from_the_sheet(write):
    rows = [
        f"{name},{write(f'{n}.fq')},{rest}"
        for n, (name, rest) in enumerate([("a", "4x,M"), ("a", ",m"), ("b", "NA,Female"), ("c", "3.0,")])
    ]
    samples = read_sample_sheet(write("s.csv", "\n".join(["sample,fastq1,Ploidy,Sex", *rows])))
    reads = {"samples": "s.csv", "ploidy": 2, "mark_duplicates": True}

    def options(by_contig):
        return caller_options(
            reads | {"contig_ploidy": by_contig}, 1, samples, Axis({"X": 9, "M": 9}), "config"
        )

    found = options({"X": {"male": 1, "c": 2}, "M": 1})
    assert found["ploidy"] == {"a": 4, "b": 2, "c": 3}
    assert found["contig_ploidy"] == {"X": {"a": 1, "c": 2}, "M": 1}
    assert gvcf_options(found, "b")["contig_ploidy"] == {"M": 1}
    for by_contig, message in [
        ({"X": {"male": 1}}, "s.csv: `contig_ploidy` needs the sex of 'c'"),
        ({"chrX": 1}, "no contig 'chrX'"),
        ({"X:5-10": 1}, "Positions run from 1 to 9"),
        ({"X": {"d": 1}}, "there is no sample 'd'"),
    ]:
        with pytest.raises(InputError, match=message):
            options(by_contig)
