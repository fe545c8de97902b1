"""Which analysis a checkpoint is of."""

import hashlib
import json
from typing import Any

from warploci.phylo.problem import Problem


def analysis_key(problem: Problem, *settings: Any) -> str:
    """Changes with the data, the models and the `settings`. Not with the code, so runs outlive upgrades."""
    digest = hashlib.sha256(json.dumps([problem.taxa, settings]).encode())
    for patterns, model, sites, _ in problem.partitions:
        digest.update(json.dumps([model.text.upper(), sites, sorted(patterns.left_out)]).encode())
        for array in (
            patterns.codes,
            patterns.counts,
            *(matrix.exchangeabilities for matrix in model.matrices),
        ):
            digest.update(array.tobytes())
        for matrix in model.matrices:
            digest.update(matrix.frequencies.round(10).tobytes())
    return digest.hexdigest()
