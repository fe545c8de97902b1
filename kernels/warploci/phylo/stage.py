"""The workflow's jobs for trees."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warploci.formats.output import StrPath, atomic_path
from warploci.phylo.analysis import Options, sample_posterior
from warploci.phylo.outputs import outgroup_numbers, write_posterior
from warploci.phylo.problem import read_problem


def run_marker_choice(
    cohort: StrPath,
    parts: Sequence[StrPath],
    variants: StrPath,
    output: StrPath,
    *,
    sample_file: StrPath | None,
    threads: int,
) -> None:
    """Write the calls of a similarity tree. Like an alignment, the file has a byte for each."""
    from warploci.genotypes.stage import with_rare_markers  # pandas is slow to import
    from warploci.phylo.similarity import chosen_calls

    genotypes = with_rare_markers(cohort, parts, variants, sample_file)
    with atomic_path(output) as partial:
        np.savez(partial, samples=list(genotypes.samples), calls=chosen_calls(genotypes, threads))


def run_tree(
    data: StrPath,
    tree: Mapping[str, Any],
    folder: StrPath,
    *,
    seed: int,
    memory_gb: float,
    device: str,
    threads: int,
) -> None:
    """Infer the tree that one entry of the config describes, from an alignment or the chosen calls."""
    settings = {key: value for key, value in tree.items() if key != "sequences"}
    if settings.pop("alignment") == "genotypes":
        from warploci.phylo.similarity import similarity_problem

        with np.load(data) as chosen:
            problem = similarity_problem(chosen["samples"].tolist(), chosen["calls"])
    else:
        problem = read_problem(data, settings.pop("model", None), settings.pop("partitions", None))
    outgroup = settings.pop("outgroup")
    outgroup_numbers(outgroup, problem.taxa)
    options = Options(**settings, seed=seed, checkpoint=Path(folder, "checkpoint.npz"), memory_gb=memory_gb)
    posterior = sample_posterior(problem, options, device, threads)
    # The workflow knows of the first two runs only, so it would leave an earlier analysis's others.
    for stale in Path(folder).glob("run[0-9]*.[pt]"):
        stale.unlink()
    write_posterior(posterior, folder, outgroup=outgroup)
