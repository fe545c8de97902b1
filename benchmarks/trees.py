"""Time one whole likelihood, and the sampler's generations a second beside MrBayes where it is given.

The sampler's figure is for one run of four chains, and leaves out reading and compiling. MrBayes's is the
difference between a long run and a short one. Real alignments join in where the reference data is present.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warploci.device.select import use
from warploci.device.simd import INSTRUCTION_SET
from warploci.formats.alignments import read_alignment
from warploci.phylo.likelihood import planned_engine
from warploci.phylo.priors import LengthPrior
from warploci.phylo.problem import read_problem
from warploci.phylo.sampler import Sampler
from warploci.simulate.sequences import evolve, random_tree, write_phylip

DATA = Path(os.environ.get("WARPLOCI_DATA", Path(__file__).parents[2] / "shared/data")) / "phylo/alignments"
REAL = {"moc.phy": "LG+G4", "avian_ovomucoids.nex": "LG+G4", "DS1.fasta": "GTR+G4", "primates.nex": "GTR+G4"}
MRBAYES_MODELS = {
    "LG+G4": ("protein", "prset aamodelpr=fixed(lg); lset rates=gamma;"),
    "GTR+G4": ("dna", "lset nst=6 rates=gamma;"),
}


def seconds_each(work, device, seconds, fewest=1):
    """Call `work(count)` with doubling counts until one call takes long enough."""
    clock = time.process_time if device.threads == 1 and not device.is_gpu else time.perf_counter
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
    return tree, folder / f"{taxa}x10000.phy"


def time_likelihood(folder, device, pool, seconds):
    tree, path = simulate(folder, 64)
    problem = read_problem(path, "LG+G4{0.8}")
    engine = planned_engine(problem, tree.parents, tree.lengths, device)
    each = seconds_each(lambda count: [engine.evaluate(pool.map) for _ in range(count)], device, seconds)
    print(f"One likelihood, 64 taxa x {len(problem.patterns.counts)} patterns, LG+G4: {1000 * each:.3f} ms")


def sampler_rate(path, model, device, pool, seconds):
    sampler = Sampler(read_problem(path, model), LengthPrior(1, 0.1), 1, 4, 1, device)
    samples = sampler.new_samples(1)

    def advance(count):
        sampler.advance(sampler.generation + count, samples, 2**62, pool)

    return 1 / seconds_each(advance, device, seconds, fewest=300)  # enough for the mix of moves


def mrbayes_rate(program, path, model, generations, folder):
    alignment, (kind, settings) = read_alignment(path), MRBAYES_MODELS[model]
    taxa, sites = alignment.characters.shape
    rows = "\n".join(f"t{n} {row.tobytes().decode()}" for n, row in enumerate(alignment.characters))

    def seconds(count):
        (folder / "run.nex").write_text(
            f"#NEXUS\nbegin data; dimensions ntax={taxa} nchar={sites};\n"
            f"format datatype={kind} gap=- missing=?;\nmatrix\n{rows}\n;\nend;\n"
            f"begin mrbayes; set autoclose=yes nowarn=yes seed=1 swapseed=1; {settings}\n"
            f"mcmc nruns=1 nchains=4 ngen={count} samplefreq={count} printfreq={count}; quit; end;\n"
        )
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        subprocess.run([program, "run.nex"], cwd=folder, check=True, capture_output=True)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    return generations / (seconds(generations + 10) - seconds(10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="of each timing")
    parser.add_argument("--mrbayes", help="the mb program, built with SIMD")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        use(options.device, options.threads) as device,
        ThreadPoolExecutor(options.threads) as pool,
    ):
        folder = Path(name)
        print(f"{device.name}, {INSTRUCTION_SET}, {device.threads} thread(s)")
        time_likelihood(folder, device, pool, options.seconds)
        cases = {simulate(folder, 100)[1]: "LG+G4"}
        cases |= {DATA / file: model for file, model in REAL.items() if (DATA / file).exists()}
        for path, model in cases.items():
            rate = sampler_rate(path, model, device, pool, options.seconds)
            line = f"{path.name:<22}{model:<8}{rate:10.1f} generations/s"
            if options.mrbayes:
                generations = max(100, int(rate * options.seconds / 20))
                peer = mrbayes_rate(options.mrbayes, path, model, generations, folder)
                line += f"   MrBayes {peer:9.1f}  ({rate / peer:.1f}x)"
            print(line, flush=True)


if __name__ == "__main__":
    main()
