"""The workflow's job for one tree."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from warploci.formats.output import StrPath
from warploci.phylo.analysis import sample_posterior
from warploci.phylo.outputs import write_posterior
from warploci.phylo.problem import read_problem


def run_tree(
    data: StrPath, tree: Mapping[str, Any], folder: StrPath, *, seed: int, device: str, threads: int
) -> None:
    """Infer the tree that one entry of the config describes, from an alignment or the prepared cohort."""
    options = dict(tree)
    if options.pop("alignment") == "genotypes":
        from warploci.formats.cohort import load_cohort  # pandas is slow to import
        from warploci.phylo.similarity import similarity_problem

        problem = similarity_problem(load_cohort(data), threads)
    else:
        problem = read_problem(data, options.pop("model", None))
    posterior = sample_posterior(problem, seed=seed, device=device, threads=threads, **options)
    # The workflow knows of the first two runs only, so it would leave an earlier analysis's others.
    for stale in Path(folder).glob("run[0-9]*.[pt]"):
        stale.unlink()
    write_posterior(posterior, folder)
