"""Time one whole likelihood, and generations a second beside MrBayes if `mb` is on PATH.

Rates are for four chains. The sampler's, with MrBayes's mix of moves and with its own, leave out reading and
compiling. So does MrBayes's, which is the difference between a long run and a short one; on a card it needs
to be built with BEAGLE. Those of `infer_tree` and the workflow are of a whole analysis in a fresh process:
start-up, two runs with default stopping, the files and the pictures. Real alignments join in where the
reference data is present.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import SNAKEFILE
from warploci.device.select import use
from warploci.device.simd import INSTRUCTION_SET
from warploci.formats.alignments import read_alignment
from warploci.formats.trees import read_trace
from warploci.phylo import state
from warploci.phylo.likelihood import planned_engine
from warploci.phylo.priors import parse_priors
from warploci.phylo.problem import read_problem
from warploci.phylo.sampler import Sampler
from warploci.simulate.sequences import evolve, random_tree, write_phylip

DATA = Path(os.environ.get("WARPLOCI_DATA", Path(__file__).parents[2] / "shared/data")) / "phylo/alignments"
REAL = {"moc.phy": "LG+G4", "avian_ovomucoids.nex": "LG+G4", "DS1.fasta": "GTR+G4", "primates.nex": "GTR+G4"}
MRBAYES_MODELS = {
    "LG+G4": ("protein", "prset aamodelpr=fixed(lg); lset rates=gamma;"),
    "GTR+G4": ("dna", "lset nst=6 rates=gamma;"),
}
ON_A_CARD = (
    "set usebeagle=yes beagledevice=gpu beagleresource=1 beagleprecision=single beaglescaling=dynamic;"
)
INFER_TREE = """
import json, sys, warploci
config = json.load(open("config.json"))
tree = config["trees"]["t"]
path, device, threads = tree.pop("alignment"), config["device"], int(sys.argv[1])
warploci.write_posterior(warploci.infer_tree(path, **tree, device=device, threads=threads), "results/trees/t")
"""
# MrBayes's default proportions. Its parsimony-guided TBR counts here as the SPR.
TREE_MOVES = {
    state.BRANCH: 20, state.SLIDE: 7, state.NNI: 3, state.SPR: 5, state.TBR: 5, state.GUIDED_SPR: 6,
    state.TREE_LENGTH: 3, state.SHAPE: 1,
}  # fmt: skip
LIKE_MRBAYES = {"LG+G4": TREE_MOVES, "GTR+G4": TREE_MOVES | {state.RATE: 1, state.FREQUENCY: 1}}


def is_one_core(device):
    return device.threads == 1 and not device.is_gpu


def seconds_of(command, folder, is_cpu_time):
    def clock():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if is_cpu_time else time.perf_counter()

    start = clock()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return clock() - start


def seconds_each(work, device, seconds, fewest=1):
    """Call `work(count)` with doubling counts until one call takes long enough."""
    clock = time.process_time if is_one_core(device) else time.perf_counter
    work(fewest)  # compiles, and touches the memory
    for count in (fewest * 2**power for power in range(40)):
        start = clock()
        work(count)
        if (elapsed := clock() - start) > seconds / 2:
            return elapsed / count
    raise RuntimeError("the work takes no time")


def simulate(folder, taxa):
    tree = random_tree(taxa, seed=1)
    write_phylip(folder / f"{taxa}x10000.phy", evolve(tree, "LG+G4{0.8}", 10_000, seed=1))
    return folder / f"{taxa}x10000.phy"


def time_likelihood(folder, device, pool, seconds):
    tree = random_tree(64, 0.3, seed=1)
    write_phylip(folder / "64.phy", evolve(tree, "LG+G4{3}", 10_000, seed=1))
    problem = read_problem(folder / "64.phy", "LG+G4{0.8}")
    engine, _ = planned_engine(problem, tree.parents, tree.lengths, device)
    each = seconds_each(
        lambda count: [engine.evaluate((0, 1), pool.map) for _ in range(count)], device, seconds
    )
    print(f"One likelihood, 64 taxa x {problem.pattern_count} patterns, LG+G4: {1000 * each:.3f} ms")


def sampler_rate(path, model, weights, device, pool, seconds):
    problem = read_problem(path, model)
    sampler = Sampler(problem, parse_priors(), 1, 4, 1, [device], weights=weights)
    sampler.start(pool)
    samples = sampler.new_samples(251)
    if weights is None:  # some of its own moves need an atlas
        sampler.advance(1250, samples, 5, pool)
        sampler.learn(samples.chosen(slice(60, None)), 20_000)

    def advance(count):
        sampler.advance(sampler.generation + count, samples, 2**62, pool)

    return 1 / seconds_each(advance, device, seconds, fewest=300)  # enough for the mix of moves


def whole_rates(path, model, most_generations, device, folder):
    """The generations that the runs took, and the rates of `infer_tree` and the workflow."""
    tree = {
        "alignment": str(path.resolve()),
        "model": model,
        "chains": 4,
        "max_generations": most_generations,
    }
    config = {"device": "gpu" if device.is_gpu else "cpu", "trees": {"t": tree}}
    workflow = ["-m", "snakemake", "-s", SNAKEFILE, "--configfile", "config.json", "--scheduler=greedy", "-c"]
    seconds = []
    for arguments in (["-c", INFER_TREE], workflow):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            Path(own, "config.json").write_text(json.dumps(config))
            command = [sys.executable, *arguments, str(device.threads)]
            seconds.append(seconds_of(command, own, is_one_core(device)))
            generations = int(read_trace(Path(own, "results/trees/t/run1.p"))["Gen"][-1])
    return generations, *(2 * generations / each for each in seconds)


def run_mrbayes(path, kind, commands, folder, seed=1, on_card=False):
    """Its CPU seconds, or on a card the elapsed ones."""
    characters = read_alignment(path).characters
    rows = "\n".join(f"t{n} {row.tobytes().decode()}" for n, row in enumerate(characters))
    (folder / "run.nex").write_text(
        f"#NEXUS\nbegin data; dimensions ntax={len(characters)} nchar={characters.shape[1]};\n"
        f"format datatype={kind} gap=- missing=?;\nmatrix\n{rows}\n;\nend;\n"
        f"begin mrbayes; set autoclose=yes nowarn=yes seed={seed} swapseed={seed};\n"
        f"{ON_A_CARD * on_card} {commands} quit; end;\n"
    )
    return seconds_of(["mb", "run.nex"], folder, not on_card)


def mrbayes_rate(path, model, generations, folder, on_card):
    kind, settings = MRBAYES_MODELS[model]
    long, short = (
        run_mrbayes(
            path,
            kind,
            f"{settings} mcmc nruns=1 ngen={n} samplefreq={n} printfreq={n};",
            folder,
            on_card=on_card,
        )
        for n in (generations + 10, 10)
    )
    return generations / (long - short)


def time_case(path, model, folder, options):
    # The card is let go before the whole analyses, which would wait for it.
    with use(options.device, options.threads) as device, ThreadPoolExecutor(options.threads) as pool:
        like, own = (
            sampler_rate(path, model, mix, device, pool, options.seconds)
            for mix in (LIKE_MRBAYES[model], None)
        )
    rates = {"sampler, MrBayes's moves": like, "sampler, its own moves": own}
    if options.run_seconds:
        most = max(100, int(own * options.run_seconds / 2))
        generations, *whole = whole_rates(path, model, most, device, folder)
        rates |= dict(zip([f"infer_tree, {generations:,} generations", "workflow"], whole, strict=True))
    peer = None
    if shutil.which("mb"):
        generations = max(100, int(like * options.seconds / 5))
        peer = rates["MrBayes"] = mrbayes_rate(path, model, generations, folder, device.is_gpu)
    print(f"{path.name}, {model}")
    for label, rate in rates.items():
        print(f"  {label:<36}{rate:10.1f} generations/s", f"{rate / peer:5.1f}x" if peer else "", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="of each timing")
    parser.add_argument(
        "--run-seconds", type=float, default=20, help="of sampling, at most; 0 for no whole runs"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with use(options.device, options.threads) as device, ThreadPoolExecutor(options.threads) as pool:
            print(f"{device.name}, {INSTRUCTION_SET}, {device.threads} thread(s)")
            time_likelihood(folder, device, pool, options.seconds)
        cases = {simulate(folder, 100): "LG+G4"}
        cases |= {DATA / file: model for file, model in REAL.items() if (DATA / file).exists()}
        for path, model in cases.items():
            time_case(path, model, folder, options)


if __name__ == "__main__":
    main()
