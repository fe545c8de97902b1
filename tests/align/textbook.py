"""Biopython's aligner, and the score of two aligned rows."""

import re

from Bio.Align import PairwiseAligner, substitution_matrices


def best_score(query, target, matrix, gap_open, gap_extend):
    scores = substitution_matrices.load(matrix)
    aligner = PairwiseAligner(mode="local", substitution_matrix=scores)
    aligner.open_gap_score, aligner.extend_gap_score = -gap_open - gap_extend, -gap_extend
    return int(aligner.score(query, target)) if query and target else 0


def rescored(one, other, score_of, gap_open, gap_extend):
    gaps = [len(gap) for row in (one, other) for gap in re.findall("-+", row)]
    matched = sum(score_of(a, b) for a, b in zip(one, other, strict=True) if "-" not in (a, b))
    return matched - gap_open * len(gaps) - gap_extend * sum(gaps)
