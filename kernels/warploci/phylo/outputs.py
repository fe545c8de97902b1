"""The files of an analysis."""

from pathlib import Path

import numpy as np

from warploci.formats.nexus import quoted
from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.formats.trees import write_trace, write_trees
from warploci.phylo.posterior import Check, TreePosterior


def write_posterior(posterior: TreePosterior, folder: StrPath) -> None:
    """Write the samples of each run, the tables and the consensus tree into a folder."""
    folder, note = Path(folder), posterior.problem.note
    for run in range(len(posterior.samples.nodes)):
        names = (f"gen.{generation}" for generation in posterior.generations)
        write_trees(
            folder / f"run{run + 1}.t", posterior.taxa, zip(names, posterior.trees(run), strict=True), note
        )
        traces = {name: trace[run] for name, trace in posterior.traces.items()}
        write_trace(folder / f"run{run + 1}.p", run + 1, posterior.generations, traces)
    sides = [",".join(quoted(name) if "," in name else name for name in side) for side in posterior.splits]
    splits = {"taxa": np.array(sides, object), "probability": np.array(list(posterior.splits.values()))}
    write_table(folder / "splits.tsv", splits)
    write_table(folder / "parameters.tsv", posterior.parameters)
    write_table(
        folder / "convergence.tsv", dict(zip(Check._fields, zip(*posterior.checks, strict=True), strict=True))
    )
    notes = [note] * bool(note) + ["The runs have not converged: see convergence.tsv"] * (
        not posterior.converged
    )
    name = "similarity_tree" if note else "con_50_majrule"
    write_trees(folder / "consensus.nex", posterior.taxa, [(name, posterior.consensus())], ". ".join(notes))
