"""The files of an analysis, and reading samples back from them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from warploci.errors import InputError, suggest
from warploci.formats.nexus import quoted
from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.formats.trees import (
    read_note,
    read_sampled_trees,
    read_trace,
    taxon_numbers,
    write_trace,
    write_trees,
)
from warploci.phylo.posterior import Check, TreePosterior
from warploci.phylo.splits import Branch
from warploci.phylo.state import Trees
from warploci.phylo.tree import list_in_preorder, new_routes, tree_from_parents

_MOST_TOPOLOGIES = 1000


def outgroup_numbers(outgroup: str | Sequence[str], taxa: Sequence[str]) -> list[int]:
    names = [str(name) for name in ([outgroup] if isinstance(outgroup, str | int) else outgroup)]
    found = taxon_numbers(names, taxa)
    if -1 in found:
        stranger = names[found.index(-1)]
        raise InputError("outgroup", f"there is no taxon {stranger!r}", suggest(stranger, taxa))
    if len(set(found)) == len(taxa):
        raise InputError("outgroup", "has all the taxa", "Name only those outside the group of interest.")
    return found


def _topologies(posterior: TreePosterior) -> Iterator[tuple[str, str]]:
    total = 0.0
    for number, (probability, newick) in enumerate(islice(posterior.topologies(), _MOST_TOPOLOGIES), 1):
        total += probability
        yield f"tree_{number} [p = {probability:.4f}, P = {total:.4f}]", f"[&W {probability:.6f}] {newick}"


def _write_tables(posterior: TreePosterior, folder: Path) -> None:
    sides = [",".join(quoted(name) if "," in name else name for name in side) for side in posterior.splits]
    figures = np.reshape([branch[1:] for branch in posterior.branches], (-1, len(Branch._fields) - 1))
    splits = dict(zip(Branch._fields[1:], figures.T, strict=True))
    write_table(folder / "splits.tsv", {"taxa": np.array(sides, object)} | splits)
    write_table(folder / "parameters.tsv", posterior.parameters)
    write_table(
        folder / "convergence.tsv", dict(zip(Check._fields, zip(*posterior.checks, strict=True), strict=True))
    )


def write_posterior(
    posterior: TreePosterior, folder: StrPath, *, outgroup: str | Sequence[str] = (), plots: bool = True
) -> None:
    """Write the samples of each run, the tables, the summary trees and the pictures into a folder.

    The taxa of `outgroup` root the picture of the tree.
    """
    folder, note, taxa = Path(folder), posterior.note, posterior.taxa
    outside = outgroup_numbers(outgroup, taxa)
    for run in range(len(posterior.samples.nodes)):
        names = (f"gen.{generation}" for generation in posterior.generations)
        write_trees(folder / f"run{run + 1}.t", taxa, zip(names, posterior.trees(run), strict=True), note)
        traces = {name: trace[run] for name, trace in posterior.traces.items()}
        write_trace(folder / f"run{run + 1}.p", run + 1, posterior.generations, traces)
    _write_tables(posterior, folder)
    notes = [note] * bool(note) + ["The runs have not converged: see convergence.tsv"] * (
        not posterior.converged
    )
    if plots:
        from warploci.report.tree_plots import plot_agreement, plot_traces, plot_tree  # slow to import

        plot_tree(folder / "tree.png", taxa, posterior.majority, outside, notes)
        plot_traces(folder / "traces.png", posterior)
        plot_agreement(folder / "agreement.png", posterior)
    write_trees(folder / "topologies.nex", taxa, _topologies(posterior), ". ".join(notes))
    write_trees(
        folder / "most_credible.nex", taxa, [("most_credible", posterior.most_credible())], ". ".join(notes)
    )
    name = "similarity_tree" if note else "con_50_majrule"
    write_trees(folder / "consensus.nex", taxa, [(name, posterior.consensus())], ". ".join(notes))


def read_posterior(tree_files: Sequence[StrPath]) -> TreePosterior:
    """The samples of two or more runs, of warploci or MrBayes. Each `.t` file has its `.p` file beside it."""
    if isinstance(tree_files, str | Path) or len(tree_files) < 2:
        raise ValueError("give a list of the .t files of at least 2 runs")
    traces = [read_trace(Path(path).with_suffix(".p")) for path in tree_files]
    taxa, runs = None, []
    for path, trace in zip(tree_files, traces, strict=True):
        taxa, sampled = read_sampled_trees(path, taxa)
        if list(trace) != list(traces[0]) or not len(sampled) == len(trace["Gen"]) == len(traces[0]["Gen"]):
            problem = f"has {len(sampled)} trees, or a .p file, that do not match the first run's"
            raise InputError(path, problem, "Give whole runs of one analysis.")
        runs.append(sampled)
    assert taxa is not None
    shape, (route,) = (len(runs), len(runs[0]), 2 * len(taxa) - 3), new_routes(1, len(taxa))
    trees = Trees(np.zeros(shape, np.uint16), np.zeros(shape, np.uint16), np.zeros(shape, np.float32))
    for run, sample in np.ndindex(shape[:2]):
        parents, lengths = runs[run][sample]
        list_in_preorder(tree_from_parents(parents), lengths, route, *(array[run, sample] for array in trees))
    columns = {name: np.array([trace[name] for trace in traces]) for name in traces[0]}
    return TreePosterior(
        taxa, columns.pop("Gen")[0].astype(np.int64), trees, columns, read_note(tree_files[0])
    )
