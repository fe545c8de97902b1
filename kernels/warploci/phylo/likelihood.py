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
from warploci.phylo.parameters import set_up_parameters
from warploci.phylo.priors import SHORTEST, parse_priors
from warploci.phylo.problem import Models, Problem, read_problem
from warploci.phylo.spectrum import Process, new_process, set_spectrum
from warploci.phylo.tree import extend_plan, new_routes, outdate_all, tree_from_parents

# Below this share of variable sites, float32 leaves the ascertainment correction too few digits.
_LEAST_KEPT = 1e-3


@subroutine
def partition_log_likelihood(process: Process, work: Work, chain: int, partition: int) -> float:
    """Add up its groups of patterns, always in the same order."""
    total, kept = 0.0, 1.0
    for group in range(work.group_starts[partition], work.group_starts[partition + 1]):
        total += work.sums[chain, group, 0]
        kept -= work.sums[chain, group, 1]
    if kept == 1:
        return total
    return total - process.conditioned_sites[partition] * math.log(kept) if kept > _LEAST_KEPT else -math.inf


@kernel(_nrt=False)
def plan_afresh(
    process: Process, parameters: NDArray, tree: NDArray, root: int, route: NDArray, work: Work, chain: int
) -> None:
    """Plan a chain's whole likelihood."""
    for partition in range(len(parameters)):
        set_spectrum(process, partition, parameters[partition], work.spectra[chain, partition], True)
    outdate_all(tree)
    plan = work.plans[chain]
    plan[0, layout.TABLE_COUNT], plan[0, layout.STEP_COUNT], plan[0, layout.WANTS_ROOT] = 0, 0, 1
    extend_plan(tree, root, route, plan, 0)


def planned_engine(
    problem: Problem, parents: NDArray, lengths: NDArray, device: Device
) -> tuple[Engine, Process]:
    """An engine that is ready to evaluate a tree, given as `read_tree` returns it."""
    engine, process = make_engine(problem, 1, 1, [device]), new_process(problem)
    engine.work.lengths[0] = np.maximum(lengths, SHORTEST)
    parameters, (route,) = set_up_parameters(problem, parse_priors()).start, new_routes(1, len(problem.taxa))
    plan_afresh(process, parameters, tree_from_parents(parents), len(parents), route, engine.work, 0)
    return engine, process


def tree_log_likelihood(
    alignment_path: StrPath,
    tree_path: StrPath,
    model: Models,
    *,
    partitions: StrPath | None = None,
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
    partitions
        As for `infer_tree`. All have the same branch lengths.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads (all by default).
    """
    problem = read_problem(alignment_path, model, partitions, count_frequencies=True)
    for given in (part.model for part in problem.partitions):
        is_open = (
            given.rates is None or given.alpha is None or given.invariant is None or given.follows_matrix
        )
        if is_open or len(given.matrices) > 1 or "+FO" in given.text.upper():
            raise given.refuse("leaves values open", "Give them in braces, as in HKY{2.0}+I{0.2}+G4{0.8}.")
    parents, lengths = read_tree(tree_path, problem.taxa)
    seconds = len(parents) * message_seconds(problem)
    with use(device, threads, cpu_seconds=seconds) as chosen, ThreadPoolExecutor(chosen.threads) as pool:
        engine, process = planned_engine(problem, parents, lengths, chosen)
        engine.evaluate((0, 1), pool.map)
    total = float(
        sum(partition_log_likelihood(process, engine.work, 0, n) for n in range(len(problem.partitions)))
    )
    if total == -math.inf:
        problem_text = f"is so short that under {_LEAST_KEPT:.1%} of sites would vary, too few for +ASC"
        raise InputError(tree_path, problem_text, "Analyse the alignment with its constant sites instead.")
    return total
