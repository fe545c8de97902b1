import random

import numpy as np
import pytest
from Bio.Align import substitution_matrices
from hypothesis import given
from hypothesis import strategies as st

from align.references import check_scores
from align.textbook import best_score, rescored
from warploci import InputError, local_scores
from warploci.align import pair
from warploci.align.scoring import load_scoring
from warploci.device import simd

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"


def mutated(rng, sequence, rate):
    changes = (
        rng.choice(["", rng.choice(AMINO_ACIDS), letter + "GSG"]) if rng.random() < rate else letter
        for letter in sequence
    )
    return "".join(changes)


def test_every_reference_score(data):
    assert check_scores(data) == 178_965


@pytest.mark.parametrize("name", simd.supported()[:-1])
@pytest.mark.slow
def test_every_reference_score_on_narrower_vectors(data, with_simd, name):
    assert (
        int(with_simd(name, f"from align.references import check_scores; print(check_scores({str(data)!r}))"))
        == 178_965
    )


@pytest.mark.parametrize(
    ("matrix", "gap_open", "gap_extend"), [("BLOSUM62", 11, 1), ("PAM30", 0, 3), ("BLOSUM45", 100, 27)]
)
def test_scores_on_both_sides_of_8_bits_match_biopython(matrix, gap_open, gap_extend):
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
        local_scores(queries, targets, matrix, gap_open, gap_extend, threads=2), expected
    )


def test_scores_on_both_sides_of_16_bits():
    lengths = np.arange(5920, 5990)  # W scores 11 against itself
    np.testing.assert_array_equal(local_scores(["W" * 6000], ["W" * n for n in lengths])[0], 11 * lengths)


@given(st.integers(0, 10**6), st.sampled_from([(11, 1), (0, 2), (3, 1)]), st.sampled_from([1, 1 << 18]))
def test_a_path_has_the_best_score(seed, costs, kept_cells):
    rng, scoring, matrix = (
        random.Random(seed),
        load_scoring("BLOSUM62", *costs),
        substitution_matrices.load("BLOSUM62"),
    )
    query = "".join(rng.choices(AMINO_ACIDS[: rng.choice([2, 20])], k=rng.randrange(1, 150)))
    subject = "P" * rng.randrange(300) + mutated(rng, query, 0.3) + query[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pair, "_KEPT_CELLS", kept_cells)
        path = pair.best_path(
            pair.profile_of(scoring.encode(query.encode()), scoring), scoring.encode(subject.encode())
        )
    sides = (
        (iter(query[path.query_start :]), pair.DELETED),
        (iter(subject[path.subject_start :]), pair.INSERTED),
    )
    rows = [
        "".join("-" if step == lacking else next(letters) for step in path.steps)
        for letters, lacking in sides
    ]
    assert (
        rescored(*rows, lambda a, b: matrix[a, b], *costs)
        == path.score
        == best_score(query, subject, "BLOSUM62", *costs)
    )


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
