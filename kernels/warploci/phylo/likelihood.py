"""The likelihood of one given tree."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel, subroutine
from warploci.device.select import Device, use
from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.trees import read_tree
from warploci.phylo import layout
from warploci.phylo.engines import Engine, make_engine, message_seconds
from warploci.phylo.layout import Work
from warploci.phylo.problem import Problem, read_problem
from warploci.phylo.spectrum import Process, set_eigenvectors, set_rates
from warploci.phylo.tree import ENDS, SHORTEST, extend_plan, new_routes, new_trees, outdate_all

# Below this share of variable sites, float32 leaves the ascertainment correction too few digits.
_LEAST_KEPT = 1e-3


@subroutine
def total_log_likelihood(sums: NDArray, conditioned_sites: float) -> float:
    """Add up a chain's groups of patterns, always in the same order."""
    total, kept = 0.0, 1.0
    for group in range(len(sums)):
        total += sums[group, 0]
        kept -= sums[group, 1]
    return total - conditioned_sites * math.log(kept) if kept > _LEAST_KEPT else -math.inf


@kernel(_nrt=False)
def plan_afresh(
    process: Process, parameters: NDArray, tree: NDArray, route: NDArray, work: Work, chain: int
) -> None:
    """Plan a chain's whole likelihood, at the last node."""
    set_eigenvectors(process, parameters, work.spectra[chain])
    set_rates(process, parameters, work.spectra[chain])
    outdate_all(tree)
    plan = work.plans[chain]
    plan[0, layout.TABLE_COUNT], plan[0, layout.STEP_COUNT], plan[0, layout.WANTS_ROOT] = 0, 0, 1
    extend_plan(tree, tree.shape[1] - 1, route, plan, 0)


def planned_engine(problem: Problem, parents: NDArray, lengths: NDArray, device: Device) -> Engine:
    """An engine that is ready to evaluate a tree, given as `read_tree` returns it."""
    (tree,) = new_trees(1, len(problem.patterns.taxa))
    filled = np.zeros(tree.shape[1], int)
    for branch, parent in enumerate(parents):
        tree[ENDS, branch] = branch ^ parent
        for node in (branch, parent):
            tree[filled[node], node] = branch
            filled[node] += 1
    engine = make_engine(problem.patterns, problem.model.categories, 1, 1, device)
    engine.work.lengths[0] = np.maximum(lengths, SHORTEST)
    (route,) = new_routes(1, len(problem.patterns.taxa))
    plan_afresh(problem.process(), problem.parameters(), tree, route, engine.work, 0)
    return engine


def tree_log_likelihood(
    alignment_path: StrPath,
    tree_path: StrPath,
    model: str,
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> float:
    """The natural log of the probability of an alignment, given a tree and a model.

    Parameters
    ----------
    alignment_path
        DNA, RNA or protein in FASTA, PHYLIP or NEXUS, plain or gzipped.
    tree_path
        One tree with branch lengths, in Newick or NEXUS. It may be rooted or have polytomies.
    model
        As in IQ-TREE, with every value given, such as "LG+I{0.2}+G4{0.8}" or "HKY{2.0}". Nothing is
        optimised. Frequencies that the model leaves open are counted from the alignment.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads (all by default).
    """
    problem = read_problem(alignment_path, model, count_frequencies=True)
    given = problem.model
    if given.rates is None or given.alpha is None or given.invariant is None or "+FO" in model.upper():
        raise given.refuse("leaves values open", "Give them in braces, as in HKY{2.0}+I{0.2}+G4{0.8}.")
    parents, lengths = read_tree(tree_path, problem.patterns.taxa)
    seconds = len(parents) * message_seconds(problem.patterns, given.categories)
    with use(device, threads, cpu_seconds=seconds) as chosen, ThreadPoolExecutor(chosen.threads) as pool:
        engine = planned_engine(problem, parents, lengths, chosen)
        engine.evaluate(pool.map)
    total = float(total_log_likelihood(engine.work.sums[0], problem.conditioned_sites))
    if total == -math.inf:
        problem_text = f"is so short that under {_LEAST_KEPT:.1%} of sites would vary, too few for +ASC"
        raise InputError(tree_path, problem_text, "Analyse the alignment with its constant sites instead.")
    return total
