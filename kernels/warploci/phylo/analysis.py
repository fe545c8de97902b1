"""A whole Bayesian analysis: sample until the runs converge, then summarise."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

from warploci.device.pipeline import Progress
from warploci.device.select import Device, use
from warploci.formats.output import StrPath
from warploci.phylo.posterior import TreePosterior
from warploci.phylo.priors import DEFAULT_BRANCH_PRIOR, parse_branch_prior
from warploci.phylo.problem import Problem, read_problem
from warploci.phylo.sampler import Sampler, generation_seconds
from warploci.phylo.state import Samples

logger = logging.getLogger(__name__)

MAX_GENERATIONS = 10_000_000
FEWEST_GENERATIONS = 100
_FIXED_SAMPLES = 2000  # of each run, where the number of generations is given
# Otherwise every other sample is dropped whenever there are this many, and the interval doubles.
_MOST_SAMPLES, _FIRST_INTERVAL = 8000, 5
_CHECK_EVERY = 1000  # samples
_GPU_GENERATION_SECONDS = 1e-4  # launching and waiting, however small the data
_SECONDS_AT_ONCE = 0.5  # a kernel cannot be interrupted


def _describe(posterior: TreePosterior) -> str:
    return ", ".join(
        f"{check.name.replace('_', ' ')} {check.value:.4g}"
        + ("" if check.passed else f" (limit {check.limit})")
        for check in posterior.checks
    )


def _sample(problem: Problem, sampler: Sampler, limit: int, stops_early: bool, threads: int) -> TreePosterior:
    interval = _FIRST_INTERVAL if stops_early else -(-limit // _FIXED_SAMPLES)
    if not stops_early:  # end on a sample, if that takes no more than twice as many
        interval = next((n for n in range(interval, interval // 2, -1) if limit % n == 0), interval)
    samples = sampler.new_samples(min(limit // interval, _MOST_SAMPLES) + 1)
    stride = math.ceil(_SECONDS_AT_ONCE / (generation_seconds(problem, len(sampler.chains.trees)) + 1e-5))
    progress = Progress("Sampling trees", limit)
    with ThreadPoolExecutor(threads) as pool:
        while True:
            goal = min(limit, sampler.generation + _CHECK_EVERY * interval) if stops_early else limit
            while steps := min(stride, goal - sampler.generation):
                sampler.advance(sampler.generation + steps, samples, interval, pool)
                if not stops_early:
                    progress.advance(steps)
            count = goal // interval + 1
            posterior = TreePosterior(problem, Samples(*(array[:, :count] for array in samples)), interval)
            if goal == limit or posterior.converged:
                return posterior
            logger.info("Generation %d: %s", goal, _describe(posterior))
            if count > _MOST_SAMPLES:
                interval *= 2
                for array in samples:
                    array[:, : count // 2 + 1] = array[:, ::2]


def sample_posterior(
    problem: Problem,
    *,
    branch_prior: str = DEFAULT_BRANCH_PRIOR,
    generations: int | None = None,
    max_generations: int = MAX_GENERATIONS,
    runs: int = 2,
    chains: int = 4,
    seed: int = 1,
    device: str | Device = "auto",
    threads: int | None = None,
) -> TreePosterior:
    """`infer_tree` for data that is already in memory."""
    limit = max_generations if generations is None else generations
    if runs < 2 or chains < 1 or limit < FEWEST_GENERATIONS:
        raise ValueError(f"an analysis needs at least 2 runs, 1 chain and {FEWEST_GENERATIONS} generations")
    taxa = len(problem.patterns.taxa)
    lengths = parse_branch_prior(branch_prior, 2 * taxa - 3)
    expected = generations or min(limit, 2000 * taxa)
    saved = generation_seconds(problem, runs * chains) - _GPU_GENERATION_SECONDS * (threads or runs)
    with use(device, threads, cpu_seconds=expected * saved) as chosen:
        logger.info(
            "%d taxa, %d site patterns, %s: %d runs of %d chains on %s",
            taxa,
            len(problem.patterns.counts),
            "SNPs" if problem.note else problem.model.text,
            runs,
            chains,
            chosen.name,
        )
        sampler = Sampler(problem, lengths, runs, chains, seed, chosen)
        posterior = _sample(problem, sampler, limit, generations is None, chosen.threads)
    if posterior.converged:
        logger.info("Converged in %d generations: %s", sampler.generation, _describe(posterior))
    else:
        logger.warning(
            "The tree has not converged in %d generations: %s. Raise `%s` before relying on it.",
            limit, _describe(posterior), "max_generations" if generations is None else "generations",
        )  # fmt: skip
    return posterior


def infer_tree(
    alignment_path: StrPath,
    model: str | None = None,
    *,
    branch_prior: str = DEFAULT_BRANCH_PRIOR,
    generations: int | None = None,
    max_generations: int = MAX_GENERATIONS,
    runs: int = 2,
    chains: int = 4,
    seed: int = 1,
    device: str | Device = "auto",
    threads: int | None = None,
) -> TreePosterior:
    """Sample the posterior of unrooted trees by Metropolis-coupled MCMC.

    Parameters
    ----------
    alignment_path
        DNA, RNA or protein in FASTA, PHYLIP or NEXUS, plain or gzipped.
    model
        As in IQ-TREE. Values in braces are fixed and the others sampled. GTR+G4 or LG+G4 by default.
    branch_prior
        "gamma_dirichlet(SHAPE, RATE)" for the tree's length, or "exponential(RATE)" for each branch.
    generations, max_generations
        Run exactly `generations` or, without it, until converged but no longer than `max_generations`.
    runs, chains
        Independent runs, and the chains in each: one cold and the others heated.
    seed
        The same seed gives the same samples on one kind of device, with any number of threads.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads (all by default).

    Returns
    -------
    The samples, with `.splits`, `.parameters`, `.consensus()` and `.converged`.
    """
    return sample_posterior(
        read_problem(alignment_path, model),
        branch_prior=branch_prior,
        generations=generations,
        max_generations=max_generations,
        runs=runs,
        chains=chains,
        seed=seed,
        device=device,
        threads=threads,
    )
