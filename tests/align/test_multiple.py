import random
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
import pytest
from Bio import AlignIO
from hypothesis import given
from hypothesis import strategies as st

from align.accuracy import simulated_sp_and_tc, sp_and_tc
from align.references import read
from warploci import InputError, align_files, align_sequences
from warploci.align.joins import Joiner, Library
from warploci.align.pairings import best_columns, likely_pairings
from warploci.align.posteriors import PAIRING, Pairs
from warploci.align.profiles import (
    CLOSE,
    EXTEND,
    INSERT,
    INSERT_MORE,
    LONG,
    LONG_MORE,
    OPEN,
    STAY,
    model_of,
    neighbourhood_profiles,
    single_profiles,
)
from warploci.align.scoring import PADDING, load_scoring
from warploci.align.statistics import match_odds
from warploci.device.select import Device, use
from warploci.device.simd import supported
from warploci.formats.alphabets import reverse_complement
from warploci.simulate.families import Member, simulate_family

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


def aligned(members, **options):
    rows = align_sequences([each.letters for each in members], **options)
    assert unaligned(rows) == [each.letters for each in members] and len(set(map(len, rows))) == 1
    return rows


def all_alignments(odds, moves, residues, i, j):
    """The weight and the matches of each way on from a match."""
    if i == len(odds) - 1 or j == len(residues) - 1:
        yield odds[i, residues[j]], [(i, j)]
    for k, m in product(range(i + 1, len(odds)), range(j + 1, len(residues))):
        own, size = moves[i], k - i + m - j - 2
        if not size:
            gap = own[STAY]
        elif m == j + 1:
            gap = own[OPEN] * moves[i + 1 : k - 1, EXTEND].prod() * moves[k - 1, CLOSE]
        elif k == i + 1:
            gap = own[INSERT] * own[INSERT_MORE] ** (size - 1)
        else:
            continue
        weight = odds[i, residues[j]] * (gap + (own[LONG] * own[LONG_MORE] ** (size - 1) if size else 0))
        yield from (
            (weight * rest, [(i, j), *cells]) for rest, cells in all_alignments(odds, moves, residues, k, m)
        )


def test_posteriors_match_a_sum_over_all_alignments(device):
    scoring, texts = load_scoring("BLOSUM62"), ["WHEAG", "WHAG", "CEAGW", "H", "WHKKEAG"]
    model, rows = model_of(match_odds(scoring), (0.02, 0.4), (0.01, 0.9)), ["WHE-AG", "W--KAG", "-HEKSG"]
    table = np.array(
        [
            [PADDING if x == "-" else scoring.codes[ord(x)] for x in column]
            for column in zip(*rows, strict=True)
        ],
        np.uint8,
    )
    profiles = neighbourhood_profiles(model, table, 0.3 + 0.7 * np.eye(3), np.zeros(3))
    np.testing.assert_allclose(
        profiles.odds[4], 0.9 * ((1.3 * model.odds[0] + 0.3 * model.odds[15]) / 1.6) ** 1.5, rtol=1e-4
    )
    odds, moves = profiles.odds[: profiles.starts[1]], profiles.moves[: profiles.starts[1], 0]
    pairs = Pairs(
        np.zeros(5, int),
        np.arange(5),
        scoring.encode("".join(texts).encode()),
        np.cumsum([0, *map(len, texts)]),
    )
    with use(device) as chosen:
        (pairings, bounds), columns = (
            likely_pairings(profiles, pairs, chosen),
            best_columns(profiles, pairs, chosen),
        )
    for number, (first, stop) in enumerate(pairwise(pairs.starts)):
        expected, found, total = *np.zeros((2, len(odds), stop - first)), 0
        for i, j in (place for place in np.ndindex(expected.shape) if 0 in place):
            for weight, cells in all_alignments(odds, moves, pairs.codes[first:stop], i, j):
                expected[tuple(np.transpose(cells))] += weight
                total += weight
        expected, own = expected / total, pairings[bounds[number] : bounds[number + 1]]
        found[own["position"], own["residue"]] = own["probability"]
        np.testing.assert_allclose(found, expected * (expected > 1 / 32), atol=1e-5)
        best = max(
            expected[list(positions), list(residues)].sum()
            for size in range(1, min(expected.shape) + 1)
            for positions, residues in product(*(combinations(range(n), size) for n in expected.shape))
        )
        assert sum(expected[i, j] for j, i in enumerate(columns[first:stop]) if i >= 0) == pytest.approx(best)


def test_a_witness_joins_residues_that_no_pair_does():
    """The first residue of 0 and the last of 1 pair with the same of 2, which outweighs a direct pairing."""
    pairings = np.array([(1, 0, 0.2), (0, 0, 0.9), (1, 0, 0.9)], PAIRING)
    bounds = np.zeros((3, 3, 2), int)
    bounds[0, 1], bounds[0, 2], bounds[1, 2] = (0, 1), (1, 2), (2, 3)
    for witnesses, expected in ([], [0, 1, 1, 2]), ([2], [1, 2, 0, 1]):
        library = Library(
            pairings,
            bounds,
            np.array([0, 2, 4, 5]),
            np.ones(3, "f4"),
            np.array(witnesses, int),
            np.float32(1),
        )
        joiner = Joiner(library, np.array([0, 1, 0, 1, 0], np.int32))
        joiner.join(np.array([0]), np.array([1]))
        assert joiner.columns[:4].tolist() == expected


@pytest.mark.parametrize(
    ("count", "length", "depth", "is_dna"),
    [(20, 120, 0.4, False), (20, 700, 0.2, True), (500, 120, 0.4, False), (5, 7000, 0.4, False)],
)
def test_a_known_alignment_is_found_whatever_the_order_threads_or_device(
    count, length, depth, is_dna, device
):
    members = simulate_family(count, length, depth, is_dna, seed=count)
    rows = aligned(members, threads=1, device="cpu")
    assert simulated_sp_and_tc(rows, members)[0] > 0.95
    assert aligned(members[::-1], threads=2, device=device) == rows[::-1]


@pytest.mark.gpu
def test_the_card_gives_the_same_bits_in_small_batches_too(monkeypatch):
    scoring, members = load_scoring("BLOSUM62"), simulate_family(40, 200, 1.0, seed=1)
    texts = [each.letters[: 1 + 7 * number] for number, each in enumerate(members)]
    codes, starts = scoring.encode("".join(texts).encode()), np.cumsum([0, *map(len, texts)])
    profiles = single_profiles(model_of(match_odds(scoring), (0.02, 0.4), (0.01, 0.9)), codes, starts)
    pairs = Pairs(*np.mgrid[:40, :40].reshape(2, -1), codes, starts)
    monkeypatch.setattr("warploci.align.posteriors_gpu._MOST_BYTES", 30_000_000)
    with use("gpu") as card:
        for found, expected in zip(
            likely_pairings(profiles, pairs, card), likely_pairings(profiles, pairs, Device()), strict=True
        ):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("simd", supported()[:-1])
def test_each_vector_width_finds_a_known_alignment(with_simd, simd):
    code = "from align.test_multiple import *; m = simulate_family(300, 100, 0.4, seed=1)"
    assert float(with_simd(simd, f"{code}; print(simulated_sp_and_tc(aligned(m), m)[0])")) > 0.95


def test_genomes_may_be_partial_or_have_large_indels_and_unknown_runs():
    members = simulate_family(8, 9000, 0.03, True, seed=1)
    extra = simulate_family(3, 2500, 0.03, True, seed=2)

    def spliced(number, first, stop, insert=None):
        letters, origins = members[number]
        added = insert or Member("", origins[:0])
        members[number] = Member(
            letters[:first] + added.letters + letters[stop:],
            np.r_[origins[:first], added.origins, origins[stop:]],
        )

    shared = [int(np.flatnonzero(members[number].origins == 4000)[0]) for number in (0, 1)]
    for number, at in enumerate(shared):
        spliced(number, at, at, Member(extra[number].letters, extra[number].origins + 10**6))
    spliced(2, 7000, 7000, Member(extra[2].letters[:1500][::-1], np.arange(1500) + 2 * 10**6))
    spliced(3, 1000, 3500)
    spliced(4, 0, 8000)
    spliced(5, 2000, 2300, Member("N" * 300, members[5].origins[2000:2300]))
    rows = aligned(members)
    assert min(simulated_sp_and_tc(rows, members)) > 0.98


def test_a_genome_on_the_other_strand_is_warned_of(caplog):
    one, other, _ = (each.letters for each in simulate_family(3, 6000, 0.03, True, seed=1))
    align_sequences([one, other])
    assert not caplog.text
    align_sequences([one, reverse_complement(other.encode()).decode()])
    assert "Check their strand" in caplog.text


def test_flanks_that_few_have_are_aligned_too():
    members = simulate_family(600, 160, 0.3, seed=3)
    cut = [
        Member(letters[: (size := (origins < 100).nonzero()[0][-1])], origins[:size])
        for letters, origins in members[60:]
    ]
    assert simulated_sp_and_tc(aligned(members[:60] + cut)[:60], members[:60])[0] > 0.95


def test_a_few_giants_do_not_cut_up_a_family():
    members, flanks = simulate_family(12, 150, 0.4, seed=1), simulate_family(3, 6000, 0.3, seed=2)
    giants = [flanks[0].letters + members[0].letters, members[1].letters + flanks[1].letters[::-1]]
    rows = align_sequences([*giants, *(each.letters for each in members[2:])])
    for number, flank in enumerate(flanks[:2]):
        own = np.arange(len(flank.origins)) + (number + 1) * 10**6
        members[number] = Member(
            giants[number], np.concatenate([own, members[number].origins][:: 1 - 2 * number])
        )
    assert simulated_sp_and_tc(rows, members)[0] > 0.95


@given(st.lists(st.text("ACDWwXx*", max_size=30), max_size=200))
def test_any_sequences_keep_their_residues(sequences):
    rows = align_sequences(sequences)
    assert unaligned(rows) == sequences and len(set(map(len, rows))) <= 1
    assert all(set(column) != {"-"} for column in zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("size", "peer"), [(100, (0.857, 0.617)), (1000, (0.928, 0.615)), (10000, (0.830, 0.324))]
)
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
    (tmp_path / "long.fa").write_text(">a\nMK\n>b\n" + "MK" * 500_001)
    with pytest.raises(InputError, match="'b': has 1,000,002 residues"):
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


@pytest.mark.workflow
def test_real_search_and_family_from_the_config(data, snakemake, tmp_path):
    proteins, family = data / "sequences/protein", min((data / "sequences/msa/in").glob("*.1000.fasta"))
    search = {
        "queries": str(proteins / "queries.fasta"),
        "database": str(proteins / "db.fasta.gz"),
        "max_hits": 20,
    }
    search |= {"max_evalue": 1e30, "filter_low_complexity": False}

    snakemake(tmp_path, {"searches": {"s": search}, "alignments": {"a": {"sequences": str(family)}}})

    found, top = (
        pd.read_table(tmp_path / "results/searches/s.tsv", header=None),
        pd.read_table(proteins / "top_hits.tsv"),
    )
    assert found[[0, 1]].values.tolist() == top[["query", "target"]].values.tolist()
    rows, sequences = read(tmp_path / "results/alignments/a.fasta"), read(family)
    assert rows == dict(zip(sequences, align_sequences(sequences.values()), strict=True))
