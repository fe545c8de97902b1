import gzip
import random

import numpy as np
import pandas as pd
import pytest
from Bio.Align import substitution_matrices
from Bio.Seq import reverse_complement

from align.references import read
from align.textbook import rescored
from warploci import InputError, prepare_database, search_database
from warploci.align import statistics
from warploci.align.scoring import load_scoring
from warploci.device import sharing
from warploci.formats import fasta

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
COLUMNS = "qseqid sseqid pident length mismatch gapopen qstart qend sstart send evalue bitscore".split()  # noqa: SIM905


@pytest.fixture
def write(tmp_path):
    def save(name, sequences):
        (tmp_path / name).write_text("".join(f">{key}\n{letters}\n" for key, letters in sequences.items()))
        return tmp_path / name

    return save


def random_letters(seed, length, letters=AMINO_ACIDS):
    return "".join(random.Random(seed).choices(letters, k=length))


def test_real_hits_agree_with_opal_and_blast(data, tmp_path, device):
    folder, matrix = data / "sequences/protein", substitution_matrices.load("BLOSUM62")
    files = folder / "queries.fasta", folder / "db.fasta.gz"
    options = {"max_hits": 20, "max_evalue": np.inf, "filter_low_complexity": False, "device": device}
    hits = search_database(*files, tmp_path / "hits.tsv", **options, pairwise=tmp_path / "hits.txt")

    top, (queries, subjects) = pd.read_table(folder / "top_hits.tsv"), map(read, files)
    assert [(hit.qseqid, hit.sseqid, hit.score) for hit in hits] == list(
        zip(top["query"], top["target"], top["score"], strict=True)
    )
    for hit in hits:
        assert rescored(hit.query_row, hit.subject_row, lambda a, b: matrix[a, b], 11, 1) == hit.score
        assert hit.query_row.replace("-", "") == queries[hit.qseqid][hit.qstart - 1 : hit.qend]
        assert hit.subject_row.replace("-", "") == subjects[hit.sseqid][hit.sstart - 1 : hit.send]
    ours, theirs = (
        pd.read_table(path, names=COLUMNS) for path in (tmp_path / "hits.tsv", folder / "blastp_outfmt6.tsv")
    )
    both = (
        ours.assign(score=[hit.score for hit in hits])
        .merge(theirs, on=COLUMNS[:2])
        .merge(top, left_on=COLUMNS[:2], right_on=["query", "target"])
    )
    both = both[(both["score_x"] == both["blastp_score"]) & (both["evalue_y"] > 0)]
    assert len(both) > 200 and (both["evalue_x"] / both["evalue_y"]).between(0.5, 2).all()
    same_ends = both[np.all([both[f"{name}_x"] == both[f"{name}_y"] for name in COLUMNS[6:10]], axis=0)]
    # Equally good alignments may place their gaps otherwise.
    assert (
        np.all([same_ends[f"{name}_x"] == same_ends[f"{name}_y"] for name in COLUMNS[2:6]], axis=0).mean()
        > 0.8
    )


@pytest.mark.parametrize(
    "scheme", [("BLOSUM62", 11, 1), ("BLOSUM62", 9, 2), ("PAM30", 9, 1), ("BLOSUM45", 15, 2), ("DNA", 5, 2)]
)
def test_estimated_statistics_agree_with_the_published_ones(monkeypatch, scheme):
    published = statistics.statistics_of(load_scoring(*scheme))._replace(is_blastn=False)
    monkeypatch.setattr(statistics, "_PUBLISHED", {})
    scores, lengths = np.array([18, 22, 26]) / published.decay, np.full(3, 400)
    ratios = statistics.statistics_of(load_scoring(*scheme)).evalues(
        scores, lengths, lengths, 1, 1
    ) / published.evalues(scores, lengths, lengths, 1, 1)
    assert (ratios > 0.5).all() and (ratios < 2).all()


def test_dna_e_values_are_those_of_blastn():
    """BLAST+ 2.12 with `-task blastn`, on 90 sequences of 1,731,028 bases."""
    lengths, scores, theirs = np.array([(40, 75, 1.22e-13), (1000, 34, 0.41), (150, 174, 5.39e-40)]).T
    ours = statistics.statistics_of(load_scoring("DNA")).evalues(scores, lengths, lengths, 1_731_028, 90)
    np.testing.assert_allclose(ours, theirs, rtol=0.02)  # it prints two digits


@pytest.mark.parametrize("costs", [(0, 1), (4, 1), (6, 1)])
def test_gap_costs_without_statistics_are_refused(costs):
    with pytest.raises(InputError, match="E-values cannot be found"):
        statistics.statistics_of(load_scoring("BLOSUM62", *costs))


def test_dna_is_found_on_both_strands(write, tmp_path, device):
    gene, flank = random_letters(1, 80, "ACGT"), random_letters(2, 30_000, "ACGT")
    subjects = {
        "plus": "N" * 7 + gene[10:],
        "minus": flank + reverse_complement(gene[:30] + gene[32:70]) + "N",
    }
    files = write("q.fa", {"gene": gene.lower()}), write("db.fa", subjects)
    plus, minus = search_database(*files, pairwise=tmp_path / "hits.txt", max_evalue=1e-5, device=device)
    assert plus[1:10] == ("plus", 100, 70, 0, 0, 11, 80, 8, 77)
    assert (minus.sseqid, minus.gapopen, minus.qstart, minus.sstart) == (
        "minus",
        1,
        1,
        30_068,
    ) and minus.send <= 30_001
    assert f"Query 1          {gene[:60]} 60\n" in (tmp_path / "hits.txt").read_text()
    assert " 30011\n" in (tmp_path / "hits.txt").read_text()


def test_low_complexity_does_not_flood_the_hits(write, device):
    domain = random_letters(0, 80)
    subjects = {
        f"rich{n}": random_letters(n + 1, 50) + random_letters(n, 120, "QQQP") for n in range(200)
    } | {"true": domain[:40]}
    files = write("q.fa", {"q": domain + random_letters(999, 120, "QQQP")}), write("db.fa", subjects)
    assert [hit.sseqid for hit in search_database(*files, max_hits=20, max_evalue=0.01, device=device)] == [
        "true"
    ]
    assert "true" not in [
        hit.sseqid for hit in search_database(*files, max_hits=20, filter_low_complexity=False)
    ]


@pytest.mark.parametrize("repeat", ["CAG" * 20, "TTAGGG" * 10, "GGAAT" * 12, "GSA" * 12])
def test_tandem_repeats_do_not_flood_the_hits(write, repeat, device):
    letters = AMINO_ACIDS if "S" in repeat else "ACGT"
    query, *others = (
        random_letters(n, 100, letters) + repeat + random_letters(-n - 99, 100, letters) for n in range(1, 51)
    )
    files = write("q.fa", {"q": query}), write("db.fa", dict(enumerate(others)) | {"true": query[50:200]})
    assert [hit.sseqid for hit in search_database(*files, max_evalue=1e-3, device=device)] == ["true"]


@pytest.mark.parametrize("length", [5, 8, 40])
def test_no_hit_within_the_e_value_is_lost_among_short_subjects(write, length):
    queries = {n: random_letters(n, length) for n in range(20)}
    files = (
        write("q.fa", queries),
        write("db.fa", {n: random_letters(n + 99, 1 + n % 40) for n in range(2000)}),
    )
    every = search_database(*files, max_evalue=np.inf, max_hits=2e3)
    assert search_database(*files) == [hit for hit in every if hit.evalue <= 10] != []


def test_a_primer_is_searched_as_dna(write):
    genome = random_letters(0, 5000, "ACGT")
    files = write("q.fa", {"primer": reverse_complement(genome[100:120])}), write("db.fa", {"genome": genome})
    assert search_database(*files)[0][6:10] == (1, 20, 120, 101)
    with pytest.raises(InputError, match="is an input"):
        search_database(*files, fasta=files[1])
    with pytest.raises(InputError, match="'protein': has 'L', but the search is for DNA"):
        search_database(write("q.fa", {"gene": genome, "protein": "MKVLA"}), files[1])


def test_hits_do_not_depend_on_who_takes_what(data, monkeypatch, device):
    files = data / "sequences/protein/queries.fasta", data / "sequences/protein/db.fasta.gz"
    alone = search_database(*files, max_hits=30, device="cpu", threads=1)
    monkeypatch.setattr(sharing, "_LONGEST_TURN", 0.01)
    assert search_database(*files, max_hits=30, device=device, threads=6) == alone


@pytest.mark.parametrize("batch_letters", [4, 11, 1000])
def test_fasta_as_it_is_saved(tmp_path, monkeypatch, caplog, batch_letters):
    monkeypatch.setattr(fasta, "BATCH_LETTERS", batch_letters)
    text = "\ufeff\r\n>a first > one\r\nmk v\r\n\r\nL-A*\r\n>empty\r\n> b\r\n  1 WW\r\n>a\r\nC"
    (tmp_path / "in.fa.gz").write_bytes(gzip.compress(text.encode()))
    prepare_database(tmp_path / "in.fa.gz", tmp_path / "db.arrow")
    for name in ("in.fa.gz", "db.arrow"):
        batches = [batch.read() for batch in fasta.stream_batches(tmp_path / name)]
        found = [(batch.name(n), batch.text(n)) for batch in batches for n in range(len(batch.headers))]
        assert found == [("a", "MKVLA*"), ("b", "WW"), ("a", "C")]
    assert "1 records are empty, and are left out: 'empty'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("db.fa", b"", "is empty"),
        ("db.fa", b"MKVL\n", "is not FASTA"),
        ("db.fa", b">a\n>b\n", "has no residues"),
        ("db.fa", b">a\nMK\n>\nMK\n", "record 2: has no name"),
        ("db.fa", b">a\nMKVL>b\nMK\n", "record 1, 'a': '>' is no residue"),
        ("db.fa", b">a\n" + b"ACGT" * 20, "looks like DNA, but the search is for protein"),
        ("db.fa.gz", gzip.compress(b">a\n" + b"MKVL" * 20)[:-9], "truncated"),
        ("db.arrow", b"ARROW1", "is no prepared database"),
    ],
)
def test_bad_databases(write, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        search_database(write("q.fa", {"q": "MKVLE"}), tmp_path / name, tmp_path / "hits.tsv")
    assert not list(tmp_path.glob("*hits*"))


@pytest.mark.workflow
def test_shards_give_the_hits_of_one_job(write, snakemake, tmp_path, device):
    queries = {f"q{n}": random_letters(n, 60) + "S" * 20 * n for n in range(2)}
    block = {f"s{n}": random_letters(n + 9, 5000) + queries[f"q{n % 2}"][: n % 50] for n in range(100)}
    subjects = {f"{name}.{copy} note": letters for copy in range(19) for name, letters in block.items()}
    search = {
        "queries": str(write("q.fa", queries)),
        "database": str(write("db.fa", subjects)),
        "max_hits": 50,
    }

    printed = snakemake(
        tmp_path,
        {"device": device, "searches": {"whole": search, "cut": search | {"shards": 2, "pairwise": True}}},
    )

    hits = search_database(
        search["queries"], search["database"], tmp_path / "plain.tsv", max_hits=50, device="cpu", threads=1
    )
    folder = tmp_path / "results/searches"
    assert len(hits) == 100 and printed.count("rule prepare_database:") == 1
    assert (
        (folder / "cut.tsv").read_text()
        == (folder / "whole.tsv").read_text()
        == (tmp_path / "plain.tsv").read_text()
    )
    assert read(folder / "cut.fasta") == {hit.sseqid: subjects[f"{hit.sseqid} note"] for hit in hits}
    assert (folder / "cut.txt").read_text().count("Score ") == 100
