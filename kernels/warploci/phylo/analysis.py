"""A whole Bayesian analysis: sample until the runs converge, then summarise."""

import logging
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field

from warploci.device.pipeline import Progress
from warploci.device.select import Device, card_properties, use, with_more_cards
from warploci.formats.checkpoints import Checkpoint
from warploci.formats.output import StrPath
from warploci.phylo.checkpoint import analysis_key
from warploci.phylo.costs import USUAL_CHAINS
from warploci.phylo.history import History
from warploci.phylo.posterior import GENERATIONS_A_TAXON, TreePosterior
from warploci.phylo.priors import DEFAULT_BRANCH_PRIOR, parse_priors
from warploci.phylo.problem import Models, Problem, read_problem
from warploci.phylo.sampler import Sampler, generation_seconds

logger = logging.getLogger(__name__)

FEWEST_GENERATIONS = 100
_GPU_GENERATION_SECONDS = 1e-4  # launching and waiting, however small the data
_MOST_CHAINS = 32
_PATTERNS_A_PROCESSOR = 128  # so many take a GPU's multiprocessor no longer than one does
_TAXA_WITHIN_A_LAUNCH = 1500  # the host proposes for so many, over all chains, in the time of a launch
_OTHER_GB = 1.5  # what a job needs beside the messages


@dataclass(frozen=True)
class Options:
    """`infer_tree` explains each."""

    branch_prior: str = DEFAULT_BRANCH_PRIOR
    priors: Mapping[str, str] = field(default_factory=dict)
    generations: int | None = None
    max_generations: int = 10_000_000
    runs: int = 2
    chains: int | None = None
    seed: int = 1
    checkpoint: StrPath | None = None
    memory_gb: float = 8
    gpus: int = 1


def _describe(posterior: TreePosterior) -> str:
    return ", ".join(
        f"{check.name.replace('_', ' ')} {check.value:.4g}"
        + ("" if check.passed else f" (limit {check.limit})")
        for check in posterior.checks
    )


def _chains_for(problem: Problem, runs: int, device: Device) -> int:
    """More than usual where a GPU would sit idle."""
    if device.card is None:
        return USUAL_CHAINS
    fit = (
        card_properties(device.card)["multiProcessorCount"]
        * _PATTERNS_A_PROCESSOR
        // (problem.pattern_count + 1)
    )
    return int(
        max(USUAL_CHAINS, min(fit // runs, _TAXA_WITHIN_A_LAUNCH // len(problem.taxa) // runs, _MOST_CHAINS))
    )


def _sample(
    history: History, limit: int, stops_early: bool, checkpoint: Checkpoint, pool: Executor
) -> TreePosterior:
    sampler = history.sampler
    progress = Progress("Sampling trees", limit - sampler.generation)
    while True:
        while steps := min(sampler.stride, min(limit, history.stage_end) - sampler.generation):
            with checkpoint.step():
                history.advance(sampler.generation + steps, pool)
            if not stops_early:
                progress.advance(steps)
        posterior = history.posterior()
        may_stop = stops_early and sampler.generation >= posterior.least_generations
        if sampler.generation == limit or (may_stop and posterior.converged):
            return posterior
        if stops_early:
            logger.info("Generation %d: %s", sampler.generation, _describe(posterior))
        with checkpoint.step():
            history.begin_stage()


def sample_posterior(
    problem: Problem, options: Options, device: str | Device = "auto", threads: int | None = None
) -> TreePosterior:
    """`infer_tree` for data that is already in memory."""
    runs, is_open = options.runs, options.generations is None
    limit = int(options.max_generations if options.generations is None else options.generations)  # or 1e6
    if runs < 2 or (options.chains is not None and options.chains < 1) or limit < FEWEST_GENERATIONS:
        raise ValueError(f"an analysis needs at least 2 runs, 1 chain and {FEWEST_GENERATIONS} generations")
    priors, taxa = parse_priors(options.branch_prior, options.priors), len(problem.taxa)
    checkpoint = Checkpoint(
        options.checkpoint, analysis_key(problem, priors, runs, options.chains, options.seed)
    )
    if (saved := checkpoint.load()) and saved.about["counters"]["generation"] > limit:
        logger.info("%s is past generation %d, so the analysis starts afresh", options.checkpoint, limit)
        saved = None
    gain = generation_seconds(problem, runs * (options.chains or USUAL_CHAINS)) - _GPU_GENERATION_SECONDS * (
        threads or runs
    )
    fewest = min(limit, GENERATIONS_A_TAXON * taxa) if is_open else limit
    with (
        use(device, threads, cpu_seconds=gain * fewest) as chosen,
        with_more_cards(chosen, options.gpus) as devices,
        ThreadPoolExecutor(chosen.threads) as pool,
    ):
        chains = saved.about["counters"]["chains"] if saved else options.chains
        chains = chains or _chains_for(problem, runs, chosen)
        logger.info(
            "%d taxa, %d site patterns, %s: %d runs of %d chains on %s",
            taxa, problem.pattern_count, problem.description, runs, chains, chosen.name,
        )  # fmt: skip
        sampler = Sampler(
            problem, priors, runs, chains, options.seed, devices, 1e9 * (options.memory_gb - _OTHER_GB)
        )
        history = History(problem, sampler, limit)
        if saved:
            history.restore(saved)
            logger.info("Going on from generation %d", sampler.generation)
        else:
            sampler.start(pool)
        with checkpoint.keeping(history.saved, at_end=True):
            posterior = _sample(history, limit, is_open, checkpoint, pool)
    if posterior.converged:
        logger.info("Converged in %d generations: %s", sampler.generation, _describe(posterior))
    else:
        logger.warning(
            "The tree has not converged in %d generations: %s. Raise `%s` before relying on it%s.",
            limit, _describe(posterior), "max_generations" if is_open else "generations",
            "; the runs then go on from here" if options.checkpoint else "",
        )  # fmt: skip
    return posterior


def infer_tree(
    alignment_path: StrPath,
    model: Models = None,
    *,
    partitions: StrPath | None = None,
    branch_prior: str = DEFAULT_BRANCH_PRIOR,
    priors: Mapping[str, str] | None = None,
    generations: int | None = None,
    max_generations: int = Options.max_generations,
    runs: int = Options.runs,
    chains: int | None = None,
    seed: int = Options.seed,
    checkpoint: StrPath | None = None,
    memory_gb: float = Options.memory_gb,
    gpus: int = 1,
    device: str | Device = "auto",
    threads: int | None = None,
) -> TreePosterior:
    """Sample the posterior of unrooted trees by Metropolis-coupled MCMC.

    Parameters
    ----------
    alignment_path
        DNA, RNA or protein in FASTA, PHYLIP or NEXUS, plain or gzipped.
    model
        As in IQ-TREE, for all partitions or for each by name. Values in braces are fixed and the others
        sampled. By default that in the file of partitions, or else GTR+G4 or LG+G4.
    partitions
        A file of NEXUS charsets, or in RAxML's format. Each partition has its own parameters and rate.
    branch_prior, priors
        Such as "exponential(10)" for each branch, and {"alpha": "uniform(0.1, 50)"}.
    generations, max_generations
        Run exactly `generations` or, without it, until converged but no longer than `max_generations`.
    runs, chains
        Independent runs, and the chains in each: one cold and the others heated. By default 4, or as many as
        keep a GPU busy.
    seed
        The same seed gives the same samples on one kind of device, with any number of threads.
    checkpoint
        A file to save the state in, and to go on from if it is of the same analysis.
    memory_gb
        A large analysis on the CPU saves memory, at some cost in time, to stay within this.
    gpus
        The most cards to share the site patterns among.
    device, threads
        "auto", "cpu" or "gpu", and the CPU threads (all by default).

    Returns
    -------
    The samples, with `.splits`, `.parameters`, `.consensus()` and `.converged`.
    """
    options = Options(
        branch_prior,
        priors or {},
        generations,
        max_generations,
        runs,
        chains,
        seed,
        checkpoint,
        memory_gb,
        gpus,
    )
    return sample_posterior(read_problem(alignment_path, model, partitions), options, device, threads)
