import random
import re

import numpy as np
import pytest
from Bio.Align import substitution_matrices
from hypothesis import given
from hypothesis import strategies as st

from align.references import check_scores
from align.textbook import best_score, rescored
from warploci import InputError, local_scores
from warploci.align import pair, sweep
from warploci.align.scoring import load_scoring
from warploci.device import simd

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"


def mutated(rng, sequence, rate):
    changes = (
        rng.choice(["", rng.choice(AMINO_ACIDS), letter + "GSG"]) if rng.random() < rate else letter
        for letter in sequence
    )
    return "".join(changes)


def test_every_reference_score(data, device):
    assert check_scores(data, device) == 178_965


@pytest.mark.parametrize("name", simd.supported()[:-1])
def test_every_reference_score_on_narrower_vectors(data, with_simd, name):
    assert (
        int(with_simd(name, f"from align.references import check_scores; print(check_scores({str(data)!r}))"))
        == 178_965
    )


@pytest.mark.parametrize(
    ("matrix", "gap_open", "gap_extend"), [("BLOSUM62", 11, 1), ("PAM30", 0, 3), ("BLOSUM45", 100, 27)]
)
def test_scores_on_both_sides_of_8_bits_match_biopython(matrix, gap_open, gap_extend, device):
    rng = random.Random(gap_open)
    queries = ["".join(rng.choices(AMINO_ACIDS + "BZX*", k=length)) for length in (0, 1, 17, 130)]
    targets = [mutated(rng, queries[-1][: rng.randrange(131)], rng.random() / 2) for _ in range(150)] + [
        "",
        "W" * 900,
    ]
    expected = np.array(
        [[best_score(query, target, matrix, gap_open, gap_extend) for target in targets] for query in queries]
    )
    assert (expected[-1] > 255).any()
    np.testing.assert_array_equal(
        local_scores(queries, targets, matrix, gap_open, gap_extend, device=device, threads=2), expected
    )


@pytest.mark.parametrize("limit", [2048, 65536])
def test_scores_on_both_sides_of_a_narrow_type(device, limit):
    lengths = limit // 11 + np.arange(-40, 30)  # W scores 11 against itself
    scores = local_scores(["W" * (lengths[-1] + 9)], ["W" * n for n in lengths], device=device, threads=2)
    np.testing.assert_array_equal(scores[0], 11 * lengths)


def test_an_alignment_with_long_gaps_is_found_wherever_a_subject_is_cut(device):
    rng = random.Random(0)
    query = "".join(rng.choices("WCHY", k=60))
    copy = ("P" * 100).join([query[:20], query[20:40], query[40:]])
    targets = ["P" * before + copy + "P" * (9000 - before) for before in range(0, 9000, 97)]
    scores = local_scores([query], targets, device=device, threads=2)
    assert (
        set(scores[0])
        == {best_score(query, copy, "BLOSUM62", 11, 1)}
        != {best_score(query, query[:20], "BLOSUM62", 11, 1)}
    )


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["NARROW", "HALVES_ONLY", "WIDE"])
def test_each_variant_on_the_card_gives_the_scores_of_the_cpu(monkeypatch, variant):
    monkeypatch.setattr(sweep, "NARROW", getattr(sweep, variant))
    rng = random.Random(1)
    family = "".join(rng.choices(AMINO_ACIDS, k=1500))
    relatives = [mutated(rng, family[rng.randrange(1500) :][: rng.randrange(1500)], 0.6) for _ in range(1001)]
    for queries in [
        *([family[:n]] for n in (1, 32, 33, 144, 350, 540, 1024, 1500)),
        relatives[:3],
        ["", *relatives[:90]],
    ]:
        on_cpu, on_card = (
            local_scores(queries, relatives, device=each, threads=2) for each in ("cpu", "gpu")
        )
        np.testing.assert_array_equal(on_card, on_cpu)


@given(st.integers(0, 10**6), st.sampled_from([(11, 1), (0, 2), (3, 1)]), st.sampled_from([1, 1 << 18]))
def test_a_path_has_the_best_score(seed, costs, kept_cells):
    rng, scoring, matrix = (
        random.Random(seed),
        load_scoring("BLOSUM62", *costs),
        substitution_matrices.load("BLOSUM62"),
    )
    query = "".join(rng.choices(AMINO_ACIDS[: rng.choice([2, 20])], k=rng.randrange(1, 150)))
    subject = "P" * rng.randrange(300) + mutated(rng, query, 0.3) + query[0]
    best, codes = (
        best_score(query, subject, "BLOSUM62", *costs),
        (scoring.encode(each.encode()) for each in (query, subject)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pair, "_KEPT_CELLS", kept_cells)
        spans = np.array([[0], [len(query)], [0], [len(subject)]])
        (path,), (steps,) = pair.best_paths(*codes, spans, np.array([best], np.int32), scoring, True)
    sides = (
        (iter(query[path["query_start"] :]), pair.DELETED),
        (iter(subject[path["subject_start"] :]), pair.INSERTED),
    )
    rows = [
        "".join("-" if step == lacking else next(letters) for step in steps) for letters, lacking in sides
    ]
    assert rescored(*rows, lambda a, b: matrix[a, b], *costs) == best
    assert path["same"] == sum(a == b for a, b in zip(*rows, strict=True))
    assert path["gaps"] == sum(len(re.findall("-+", row)) for row in rows)


def test_odd_letters():
    assert local_scores(["mk-U o\nJ1w"], ["MKCKXW"]) == local_scores(["MKCKXW"], ["MKCKXW"])
    assert local_scores(["ACGUNACG"], ["acgtnacg"], "dna") == 2 * 7 - 2
    with pytest.raises(ValueError, match="target 1: '!' is no residue"):
        local_scores(["A"], ["A", "A!"])


def test_a_matrix_file(tmp_path):
    (tmp_path / "m.txt").write_text(
        "# rows are the query's\n  A C G T\nA 5 2 -4 -4\nC -4 5 -4 -4\nG -4 -4 5 -4\nT -4 -4 -4 5\n"
    )
    assert local_scores(["A", "C"], ["A", "C"], tmp_path / "m.txt", 10, 6).tolist() == [[5, 2], [0, 5]]
    with pytest.raises(InputError, match="has no usual gap costs"):
        local_scores(["A"], ["A"], tmp_path / "m.txt")
    (tmp_path / "m.txt").write_text("A C\nA 0.5 1\nC 1 1\n")
    with pytest.raises(InputError, match="whole scores"):
        local_scores(["A"], ["A"], tmp_path / "m.txt", 1, 1)
    with pytest.raises(InputError, match="Did you mean 'BLOSUM62'"):
        local_scores(["A"], ["A"], "BLOSSUM62")
