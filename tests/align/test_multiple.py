import random
from itertools import product

import numpy as np
import pytest
from Bio import AlignIO
from hypothesis import given
from hypothesis import strategies as st

from align.accuracy import sp_and_tc
from align.references import read
from warploci import InputError, align_files, align_sequences
from warploci.align import posteriors
from warploci.align.scores import Subjects
from warploci.align.scoring import load_scoring
from warploci.align.statistics import match_odds

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"


def family(seed, count, letters=AMINO_ACIDS, length=120):
    """True rows of sequences that descend from one another by changes and deletions."""
    rng = random.Random(seed)
    rows = ["".join(rng.choices(letters, k=length))]
    while len(rows) < count:
        row = [rng.choice(letters) if old != "-" and rng.random() < 0.05 else old for old in rng.choice(rows)]
        start, size = rng.randrange(length - 4), rng.choice([0, 0, 1, 4])
        rows.append("".join(row[:start] + ["-"] * size + row[start + size :]))
    return {f"s{n}": row for n, row in enumerate(rows)}


def unaligned(rows):
    return [row.replace("-", "") for row in rows]


def test_posteriors_match_a_sum_over_all_alignments():
    scoring, texts = load_scoring("BLOSUM62"), ["WHEAG", "WHAG", "CEAGW", "H"]
    odds, sequences = (
        match_odds(scoring) * posteriors._MATCH_WEIGHT,
        [scoring.encode(text.encode()) for text in texts],
    )

    def gap(length):
        return 0.012 * 0.6 * 0.4 ** (length - 1) + 0.0076 * 0.1 * 0.9 ** (length - 1) if length else 1

    def paths(one, other, i, j):
        if i == len(one) - 1 or j == len(other) - 1:
            yield odds[one[i], other[j]], [(i, j)]
        for k, m in product(range(i + 1, len(one)), range(j + 1, len(other))):
            if k == i + 1 or m == j + 1:
                weight = odds[one[i], other[j]] * gap(k - i + m - j - 2)
                yield from ((weight * rest, [(i, j), *cells]) for rest, cells in paths(one, other, k, m))

    pairer = posteriors.Pairer(Subjects(np.concatenate(sequences), np.cumsum([0, *map(len, texts)]), scoring))
    pairings, bounds = pairer.pair(0, np.arange(1, 4))
    for number, other in enumerate(sequences[1:]):
        expected, found, total = *np.zeros((2, 5, len(other))), 0
        for i, j in (place for place in np.ndindex(expected.shape) if 0 in place):
            for weight, cells in paths(sequences[0], other, i, j):
                expected[tuple(np.transpose(cells))] += weight
                total += weight
        own = pairings[bounds[number] : bounds[number + 1]]
        found[own["first"], own["second"]] = own["probability"]
        np.testing.assert_allclose(found, expected / total * (expected / total > 0.02), atol=1e-5)


@pytest.mark.parametrize(
    ("letters", "count", "length"), [(AMINO_ACIDS, 20, 120), ("ACGT", 20, 1500), (AMINO_ACIDS, 400, 120)]
)
def test_a_known_alignment_is_found_whatever_the_order_or_threads(letters, count, length):
    truth = family(count, count, letters, length)
    rows = align_sequences(unaligned(truth.values()), threads=1)
    assert sp_and_tc(dict(zip(truth, rows, strict=True)), truth)[0] > 0.97
    assert align_sequences(unaligned(truth.values())[::-1], threads=2) == rows[::-1]


@given(st.lists(st.text("ACDWwXx*", max_size=30), max_size=90))
def test_any_sequences_keep_their_residues(sequences):
    rows = align_sequences(sequences)
    assert unaligned(rows) == sequences and len(set(map(len, rows))) <= 1
    assert all(set(column) != {"-"} for column in zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("size", "peer"), [(100, (0.857, 0.617)), (1000, (0.928, 0.615)), (10000, (0.830, 0.324))]
)
@pytest.mark.slow
def test_real_families_reach_the_better_peer(data, size, peer):
    scores = []
    for path in (data / "sequences/msa/in").glob(f"*.{size}.fasta"):
        sequences, reference = read(path), read(path.parent.parent / "ref" / path.name)
        scores.append(
            sp_and_tc(dict(zip(sequences, align_sequences(sequences.values()), strict=True)), reference)
        )
    assert (np.mean(scores, axis=0) >= peer).all()


def test_other_programs_read_each_format(tmp_path):
    names = [f"sp|P{n}|a_name_that_is_longer_than_thirty_letters_{n}" for n in range(5)]
    letters = unaligned(family(1, 5).values())
    (tmp_path / "in.fa").write_text(
        "".join(f">{name} note\n{row}\n" for name, row in zip(names, letters, strict=True))
    )
    formats = {"fasta": "fasta", "aln": "clustal", "phy": "phylip-relaxed", "sto": "stockholm"}
    align_files([tmp_path / "in.fa"], [tmp_path / f"out.{suffix}" for suffix in (*formats, "png")])
    for suffix, name in formats.items():
        found = [(record.id, str(record.seq)) for record in AlignIO.read(tmp_path / f"out.{suffix}", name)]
        assert found == list(zip(names, align_sequences(letters), strict=True))
    (tmp_path / "long.fa").write_text(">a\nMK\n>b\n" + "MK" * 3000)
    with pytest.raises(InputError, match="'b': has 6,000 residues"):
        align_files([tmp_path / "long.fa"], [tmp_path / "long.fasta"])


@pytest.mark.workflow
def test_from_a_query_to_the_tree_of_its_homologues(snakemake, tmp_path):
    rows = family(1, 6) | {f"other{n}": family(n + 2, 1)["s0"] for n in range(20)}
    (tmp_path / "db.fa").write_text("".join(f">{name}\n{row}\n" for name, row in rows.items()))
    (tmp_path / "q.fa").write_text(f">s3\n{rows['s3']}\n")
    config = {
        "searches": {"found": {"queries": "q.fa", "database": "db.fa", "max_evalue": 1e-6}},
        "alignments": {"family": {"search": "found", "formats": "stockholm"}},
        "trees": {
            "t": {"alignment": "results/alignments/family.fasta", "generations": 500},
            "u": {"sequences": "db.fa", "generations": 100},
        },
    }
    snakemake(tmp_path, config)
    assert list(read(tmp_path / "results/alignments/family.fasta")) == ["s3", "s0", "s1", "s2", "s4", "s5"]
    assert (tmp_path / "results/alignments/family.sto").exists()
    assert "ntax=6" in (tmp_path / "results/trees/t/consensus.nex").read_text()
    assert "ntax=26" in (tmp_path / "results/trees/u/consensus.nex").read_text()
