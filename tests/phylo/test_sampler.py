import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dendropy
import numpy as np
import pytest
from scipy import signal, stats

from phylo import textbook
from phylo.pedigrees import sibships
from warploci.device.select import Device, use
from warploci.formats.genotypes import Genotypes
from warploci.phylo import sampler as sampler_module
from warploci.phylo import state
from warploci.phylo.analysis import infer_tree, sample_posterior
from warploci.phylo.diagnostics import effective_size, scale_reduction
from warploci.phylo.outputs import write_posterior
from warploci.phylo.posterior import TreePosterior
from warploci.phylo.priors import LengthPrior
from warploci.phylo.problem import read_problem
from warploci.phylo.sampler import Sampler
from warploci.phylo.similarity import similarity_problem
from warploci.simulate.sequences import evolve, random_tree, write_phylip

# Samples are thinned until nearly independent, and the seeds are fixed, so a true law rarely scores lower.
SIGNIFICANT = 1e-3


@pytest.fixture
def simulated(tmp_path):
    def write(taxa, sites, model="HKY{4}+G4{0.5}"):
        sequences = evolve(random_tree(taxa, seed=taxa), model, sites, seed=1)
        write_phylip(tmp_path / "data.phy", sequences)
        return tmp_path / "data.phy", sequences

    return write


def sampled(problem, sampler, count, interval):
    samples = sampler.new_samples(count + 1)
    with ThreadPoolExecutor(sampler.engine.device.threads) as pool:
        sampler.advance(count * interval, samples, interval, pool)
    return TreePosterior(problem, samples, interval)


def numbered_tree(newick):
    return dendropy.Tree.get(data=newick + ";", schema="newick")


def topologies(posterior):
    """How often each topology occurs, as the set of its splits' taxa."""
    found, taxa = Counter(), len(posterior.taxa)
    for nodes, sizes in zip(posterior.samples.nodes[0, 50:], posterior.samples.sizes[0, 50:], strict=True):
        clades = (nodes[start : start + size] for start, size in enumerate(sizes))
        found[frozenset(frozenset(clade[clade < taxa].tolist()) for clade in clades)] += 1
    return found


def assert_follows(draws, law):
    assert stats.kstest(draws[..., 50:].ravel(), law.cdf).pvalue > SIGNIFICANT


@pytest.mark.parametrize(
    "weights",
    [
        {state.NNI: 1},
        {state.SPR: 1},
        {state.TBR: 1},
        {state.GUIDED_SPR: 4, state.BRANCH: 1},
        {state.SLIDE: 4, state.NNI: 1},
        {state.TREE_LENGTH: 1, state.NNI: 2},
    ],
    ids=["NNI", "SPR", "TBR", "guided SPR", "slide", "tree length"],
)
def test_each_move_keeps_the_prior(simulated, weights):
    """The likelihood is raised to the power 0, but the data still guide the parsimony move."""
    problem = read_problem(simulated(6, 25)[0], "JC")
    sampler = Sampler(problem, LengthPrior(9, 10), 1, 1, 1, Device(), weights)
    sampler.chains.ladders["power"] = 0

    posterior = sampled(problem, sampler, 4000, 400)

    counts = topologies(posterior)
    assert len(counts) == 105
    assert stats.chisquare(list(counts.values())).pvalue > SIGNIFICANT
    with_three_cherries = sum(n for splits, n in counts.items() if all(len(side) != 3 for side in splits))
    assert stats.binomtest(with_three_cherries, counts.total(), 15 / 105).pvalue > SIGNIFICANT
    assert_follows(posterior.traces["TL"], stats.gamma(9, scale=0.1))
    lengths, is_tip = posterior.samples.lengths[0], posterior.samples.nodes[0] < 6
    assert_follows(lengths[is_tip], stats.expon(scale=0.1))
    assert_follows(lengths[~is_tip], stats.expon(scale=0.1))


def test_no_data_gives_the_default_priors(tmp_path):
    write_phylip(tmp_path / "empty.phy", dict.fromkeys("abcde", "??--"))

    posterior = infer_tree(tmp_path / "empty.phy", "GTR+I+G2", generations=600_000, chains=1, device="cpu")

    traces = {name: trace[:, ::6] for name, trace in posterior.traces.items()}
    assert_follows(traces["TL"], stats.expon(scale=10))
    assert_follows(traces["alpha"], stats.expon())
    assert_follows(traces["pinvar"], stats.uniform())
    assert_follows(traces["r(A<->G)"], stats.beta(1, 5))
    assert_follows(traces["pi(T)"], stats.beta(1, 3))
    assert_follows(posterior.samples.lengths[:, ::6, 0] / traces["TL"], stats.beta(1, 6))
    assert list(posterior.splits.values()) == pytest.approx([0.2] * 10, abs=0.03)


def test_heated_chains_sample_a_posterior_that_is_known_exactly(tmp_path):
    """With two sites and independent branches, each quartet's evidence is a product of small matrices."""
    sequences = {"a": "AC", "b": "AC", "c": "GC", "d": "GT"}
    write_phylip(tmp_path / "data.phy", sequences)
    nodes, weights = np.polynomial.laguerre.laggauss(30)
    change = 0.25 + (np.eye(4) - 0.25) * np.exp(-4 / 3 * nodes / 2)[:, None, None]
    both_sites = np.einsum("n,nij,nkl->ikjl", weights, change, change).reshape(16, 16)
    a, b, c, d = (both_sites["ACGT".index(x) * 4 + "ACGT".index(y)] for x, y in sequences.values())
    evidence = np.array(
        [(a * b) @ both_sites @ (c * d), (a * c) @ both_sites @ (b * d), (a * d) @ both_sites @ (b * c)]
    )

    posterior = infer_tree(tmp_path / "data.phy", "JC", branch_prior="exponential(2)", device="cpu")

    assert posterior.converged
    found = [posterior.splits[tuple(side)] for side in ("cd", "bd", "bc")]
    assert found == pytest.approx(evidence / evidence.sum(), abs=0.03)  # three of the errors that it stops at


def test_kept_likelihoods_are_those_of_the_sampled_states(simulated, device):
    """A stale message, or a rejection that is not fully undone, would show here."""
    path, sequences = simulated(11, 70)
    problem = read_problem(path, "GTR+I+G3")
    with use(device, 1) as chosen:
        posterior = sampled(problem, Sampler(problem, LengthPrior(1, 0.1), 1, 2, 3, chosen), 12, 40)

    numbered = {str(number): row for number, row in enumerate(sequences.values(), 1)}
    for sample, newick in enumerate(posterior.trees(0)):
        kept, _, _, *values, alpha, invariant = (trace[0, sample] for trace in posterior.traces.values())
        exchange, frequencies = textbook.symmetric(values[:6]), values[6:]
        logs = textbook.site_logs(numbered_tree(newick), numbered, exchange, frequencies, alpha, 3, invariant)
        assert kept == pytest.approx(logs.sum(), rel=1e-6)


def test_samples_depend_on_the_seed_and_not_on_threads(simulated, monkeypatch):
    path, _ = simulated(16, 900)

    def samples(threads, seed=5):
        return infer_tree(path, "HKY+G4", generations=300, seed=seed, device="cpu", threads=threads).samples

    alone, by_runs = samples(1), samples(2)
    monkeypatch.setattr(sampler_module, "_WAKING_SECONDS", 0)
    for other in (by_runs, samples(3)):  # with more threads than runs, the patterns are split
        assert all(map(np.array_equal, alone, other))
    assert not np.array_equal(alone.values, samples(1, seed=6).values)


def test_reaching_the_limit_is_reported(simulated, caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        posterior = infer_tree(simulated(20, 50)[0], max_generations=200, device="cpu")
    write_posterior(posterior, tmp_path)

    assert not posterior.converged
    assert "has not converged in 200 generations" in caplog.text
    assert "have not converged" in (tmp_path / "consensus.nex").read_text()


def test_summaries_agree_with_dendropy_on_the_written_samples(tmp_path):
    names = ["O'Brien", "Homo sapiens", "x(1):[2];", "7", "under_score", "été", "g"]
    rows = evolve(random_tree(7, seed=2), "JC", 40, seed=2).values()
    matrix = dendropy.DnaCharacterMatrix.from_dict(dict(zip(names, rows, strict=True)))
    matrix.write(path=tmp_path / "data.nex", schema="nexus", preserve_spaces=True)
    posterior = infer_tree(tmp_path / "data.nex", "JC", generations=399, device="cpu")
    write_posterior(posterior, tmp_path)

    options = {"schema": "nexus", "preserve_underscores": True}
    trees = dendropy.TreeList()
    for run in (1, 2):
        trees.read(path=tmp_path / f"run{run}.t", tree_offset=100, **options)
    taxa, frequencies = trees.taxon_namespace, trees.split_distribution()
    assert [taxon.label for taxon in taxa] == names
    for side, probability in posterior.splits.items():
        assert frequencies[taxa.taxa_bitmask(labels=side)] == pytest.approx(probability)
    assert posterior.parameters["mean"][0] == pytest.approx(
        np.mean([tree.length() for tree in trees]), rel=1e-5
    )
    consensus = dendropy.Tree.get(path=tmp_path / "consensus.nex", taxon_namespace=taxa, **options)
    assert (
        dendropy.calculate.treecompare.symmetric_difference(consensus, trees.consensus(min_freq=0.501)) == 0
    )


def test_diagnostics_of_an_autoregression():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(4, 20_000, 1)), axis=1)
    assert effective_size(draws)[0] == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert scale_reduction(draws)[0] < 1.002
    draws[0] += 2
    assert effective_size(draws)[0] < 50
    assert scale_reduction(draws)[0] > 1.1


def test_genotype_likelihood_is_that_of_two_alleles_given_both_homozygotes():
    dosages = np.array([[0, 2, 1, 1], [2, 0, 0, 2], [1, 1, 0, 0], [1, 1, 2, 0], [1, np.nan, 1, 1]])
    problem = similarity_problem(Genotypes.from_array(dosages))
    posterior = sample_posterior(problem, generations=100, device="cpu")

    every = np.indices([3] * 4).reshape(4, -1)
    columns = {str(n + 1): "".join("AST"[call] for call in calls) for n, calls in enumerate(every)}
    tree = numbered_tree(list(posterior.trees(0))[-1])
    logs = textbook.site_logs(tree, columns, textbook.symmetric([1, 1, 0, 0, 1, 1]), [0.25] * 4)
    observable = np.exp(logs[(every == 0).any(axis=0) & (every == 2).any(axis=0)]).sum()
    calls = np.select([problem.patterns.codes == 0, problem.patterns.codes == 3], [0, 2], 1)
    assert 1 <= calls.shape[1] <= 3
    expected = (logs[np.ravel_multi_index(calls, [3] * 4)] - np.log(observable)).sum()
    assert posterior.traces["lnLike"][0, -1] == pytest.approx(expected, abs=1e-4)


def test_three_samples_make_a_tree(tmp_path):
    problem = similarity_problem(Genotypes.from_array([[0, 2, 1], [2, 1, 0]]))
    posterior = sample_posterior(problem, generations=1000, device="cpu")
    assert np.isfinite(posterior.traces["lnLike"]).all()
    write_posterior(posterior, tmp_path)
    assert (tmp_path / "splits.tsv").read_text() == "taxa\tprobability\n"


def test_families_are_clades():
    names, dosages = sibships(12, 5, 600, seed=1)
    problem = similarity_problem(Genotypes.from_array(dosages, names))
    posterior = sample_posterior(problem, generations=10_000, device="cpu")
    for start in range(5, 60, 5):
        assert posterior.splits[tuple(names[start : start + 5])] > 0.9
