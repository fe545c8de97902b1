"""The workflow's job for one tree."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from warploci.formats.output import StrPath
from warploci.phylo.analysis import Options, sample_posterior
from warploci.phylo.outputs import outgroup_numbers, write_posterior
from warploci.phylo.problem import read_problem


def run_tree(
    inputs: Mapping[str, Any],
    tree: Mapping[str, Any],
    folder: StrPath,
    *,
    sample_file: StrPath | None,
    seed: int,
    memory_gb: float,
    device: str,
    threads: int,
) -> None:
    """Infer the tree that one entry of the config describes, from an alignment or the prepared cohort."""
    settings = {key: value for key, value in tree.items() if key != "sequences"}
    if settings.pop("alignment") == "genotypes":
        from warploci.genotypes.stage import with_rare_markers  # pandas is slow to import
        from warploci.phylo.similarity import similarity_problem

        genotypes = with_rare_markers(inputs["data"], inputs["parts"], inputs["variants"], sample_file)
        problem = similarity_problem(genotypes, threads)
    else:
        problem = read_problem(inputs["data"], settings.pop("model", None), settings.pop("partitions", None))
    outgroup = settings.pop("outgroup")
    outgroup_numbers(outgroup, problem.taxa)
    options = Options(**settings, seed=seed, checkpoint=Path(folder, "checkpoint.npz"), memory_gb=memory_gb)
    posterior = sample_posterior(problem, options, device, threads)
    # The workflow knows of the first two runs only, so it would leave an earlier analysis's others.
    for stale in Path(folder).glob("run[0-9]*.[pt]"):
        stale.unlink()
    write_posterior(posterior, folder, outgroup=outgroup)
